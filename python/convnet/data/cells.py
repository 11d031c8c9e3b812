"""What the cells of a table's column mean: numbers, yes or no, or lists of names."""

import re
import unicodedata
from collections.abc import Sequence

_MISSING = {"", "na", "n/a", "nan", "null", "-", "?", "\N{EN DASH}", "\N{EM DASH}"}
_YES = {"1", "1.0", "1,0", "true", "yes", "y", "x", "wahr", "vrai", "verdadero"}
_NO = {"0", "0.0", "0,0", "false", "no", "n", "falsch", "faux", "falso"}
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NV|[A-Z/0]+[!?])")
_GROUPING = re.compile("(?<=\\d)[\\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\\d{3})")
_QUOTED = re.compile("'[^']*'|\"[^\"]*\"")
_COUNT = re.compile(r"0|[1-9]\d{0,5}", re.ASCII)
_NARROW = {0xFF00 + code: 0x20 + code for code in range(1, 0x5F)}  # full-width digits and signs
_NUMBERS = {
    point: re.compile(
        rf"[-+]?(([1-9]\d{{0,2}}(\{comma}\d{{3}})+|\d+)(\{point}\d*)?|\{point}\d+)([eE][-+]?\d{{1,3}})?", re.ASCII
    )
    for point, comma in (".,", ",.")
}


def is_blank(cell: str) -> bool:
    """In any column. NA or None may well be a class."""
    return not cell or bool(_SPREADSHEET_ERROR.fullmatch(cell))


def is_missing_number(cell: str) -> bool:
    return is_blank(cell) or cell.lower() in _MISSING


def as_flag(cell: str) -> bool | None:
    return True if cell.lower() in _YES else False if cell.lower() in _NO else None


def as_real(cell: str, point: str) -> float | None:
    """As a spreadsheet shows a number, with this decimal point: -1,234.5, 1 234.5, $5, (5) or 12%."""
    text = cell if cell.isascii() else "".join(c for c in cell if unicodedata.category(c) != "Sc").translate(_NARROW)
    text = _GROUPING.sub("", text.replace("$", "")).strip()
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1].strip()}"
    number = text.removesuffix("%").strip()
    if not _NUMBERS[point].fullmatch(number):
        return None
    value = float(number.replace(",", "") if point == "." else number.replace(".", "").replace(",", "."))
    return None if abs(value) == float("inf") else value / 100 if number != text else value


def as_reals(cells: Sequence[str], delimiter: str) -> tuple[list[float | None], int | None]:
    """With the decimal point that suits more of them. Also the place of a cell that can be read in two ways, if any."""
    dots = [as_real(cell, ".") for cell in cells]
    if delimiter != ";" and not any("," in cell for cell in cells):
        return dots, None
    commas = [as_real(cell, ",") for cell in cells]
    if dots.count(None) != commas.count(None):
        return min(dots, commas, key=lambda values: values.count(None)), None
    doubts = (
        place for place, pair in enumerate(zip(dots, commas, strict=True)) if None not in pair and pair[0] != pair[1]
    )
    return dots, next(doubts, None)


def list_separator(cells: Sequence[str]) -> str | None:
    return next((mark for mark in "|;," if any(mark in cell for cell in cells)), None)


def is_python_list(cell: str) -> bool:
    """As pandas saves a column of lists, arrays, tuples or sets. A name may be in round brackets too."""
    ends = cell[:1] + cell[-1:]
    return ends == "[]" or cell in ("()", "set()") or (ends in ("()", "{}") and bool(_QUOTED.match(cell, 1)))


def _items_of(cell: str) -> list[str]:
    inner = cell.removeprefix("set")[1:-1].strip()
    if _QUOTED.match(inner.removeprefix("np.str_(")):
        return [quoted[1:-1].strip() for quoted in _QUOTED.findall(inner)]
    has_only_blanks = "," not in inner and all(as_real(item, ".") is not None for item in inner.split())
    return [item.strip().strip("'\"") for item in inner.split(None if has_only_blanks else ",")]


def are_vectors(cells: Sequence[str]) -> bool:
    """Lists of numbers that say something by their places, as boxes and one-hot rows do, and so name no labels."""
    if not all(map(is_python_list, cells)):
        return False
    rows = [[as_real(item, ".") for item in _items_of(cell)] for cell in cells]
    if len({len(row) for row in rows}) != 1 or len(rows[0]) < 2 or any(None in row for row in rows):
        return False
    has_repeats = any(len(set(row)) < len(row) for row in rows) or len({frozenset(row) for row in rows}) == 1 < len(
        rows
    )
    return has_repeats or any(value and value % 1 for row in rows for value in row)


def may_be_numbered_labels(cells: Sequence[str]) -> bool:
    """Whether 1,2 may be two labels as well as a number with a decimal comma."""
    rows = [cell.split(",") for cell in cells]
    if not all(len(set(row)) == len(row) and all(map(_COUNT.fullmatch, row)) for row in rows):
        return False
    numbers = {int(item) for row in rows for item in row}
    return any(len(row) > 1 for row in rows) and max(numbers) <= 2 * len(numbers)


def as_names(cell: str, separator: str | None) -> list[str]:
    """With no separator, blanks part them."""
    names = _items_of(cell) if is_python_list(cell) else [name.strip() for name in cell.split(separator)]
    return list(dict.fromkeys(filter(None, names)))
