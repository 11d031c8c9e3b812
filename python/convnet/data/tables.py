"""A CSV or TSV file as spreadsheets save it, with each row joined to its image file."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from convnet import _core
from convnet.data.file_index import FileIndex
from convnet.data.folder_tree import counted, some_of
from convnet.data.split_names import words_of
from convnet.errors import DataError

MOST_TABLE_BYTES = 1 << 30
_DELIMITERS = ",;\t| "
_ROWS_TRIED = 1000
_FILE_WORDS = ("file", "filename", "filepath", "fname", "path", "image", "img", "photo", "picture", "name", "id")
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    path: Path
    delimiter: str
    header: list[str]  # a column without a name has its number, from 1
    rows: list[Row]  # each as wide as the header
    file_column: int

    def where(self, row: Row) -> str:
        return f"{self.path}:{row.line}"

    def column(self, name: str) -> int:
        for same in (str, loosely):
            places = [place for place, title in enumerate(self.header) if same(title) == same(name)]
            if len(places) > 1:
                raise DataError(f"{self.path} has {len(places)} columns named '{name}'; rename all but one")
            if places:
                return places[0]
        raise DataError(f"{self.path} has no column '{name}'; it has {', '.join(self.header)}")


def loosely(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            size = path.stat().st_size
            content = file.read(MOST_TABLE_BYTES + 1) if size <= MOST_TABLE_BYTES else b""
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from None
    if max(size, len(content)) > MOST_TABLE_BYTES:
        raise DataError(f"{path}: a table can have at most {MOST_TABLE_BYTES >> 20:,} MiB")
    if content.startswith(_WORKBOOKS):
        raise DataError(f"{path} is a workbook or an archive; save its sheet as CSV UTF-8")
    text = _core.decode_text(content)
    if odd := re.search("[\0\x80-\x9f]", text):
        line = 1 + text.count("\n", 0, odd.start())
        raise DataError(f"{path}:{line}: this is not text in UTF-8, or holds a NUL; save the table as CSV UTF-8")
    return unicodedata.normalize("NFC", text.removesuffix("\x1a"))


def _rows(text: str, delimiter: str, path: Path) -> Iterator[Row]:
    """Also the empty ones, which have no cells."""
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), 1
    has_odd_quotes = text.count('"') % 2 == 1
    try:
        for cells in reader:
            if reader.line_num > line and has_odd_quotes:
                raise csv.Error("a quote is not closed")
            cells = list(map(str.strip, cells))
            while cells and not cells[-1]:
                cells.pop()
            yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{path}:{line}: {error}") from None


def _matches(rows: Sequence[Row], index: FileIndex) -> list[set[str]]:
    """For each column, the files that it names."""
    found: list[set[str]] = [set() for _ in range(max((len(row.cells) for row in rows), default=0))]
    for row in rows:
        for files, cell in zip(found, row.cells, strict=False):
            files.update(index.find(cell)[:1])
    return found


def _first_with_a_file(rows: Sequence[Row], index: FileIndex) -> int | None:
    """A number in a title or a header may happen to name a file too, so only columns that name many count."""
    start = next((n for n, row in enumerate(rows) if any(map(index.find, row.cells))), None)
    if start is None:
        return None
    counts = [len(files) for files in _matches(rows[start : start + _ROWS_TRIED], index)]
    columns = [n for n, count in enumerate(counts) if count == max(counts)]
    return next(
        n for n in range(start, len(rows)) if any(index.find("".join(rows[n].cells[c : c + 1])) for c in columns)
    )


def _header_before(rows: Sequence[Row], first: int, targets: Sequence[str]) -> int | None:
    """The place of the header among the rows before the first that names a file. Titles and notes may be above it."""
    wanted = set(map(loosely, targets))
    if wanted and (named := [n for n in range(first) if wanted <= set(map(loosely, rows[n].cells))]):
        return named[0]
    filled = [sum(map(bool, row.cells)) for row in rows[:first]]
    if max(filled, default=0) < 2:
        return None
    # One name may be missing, as over an index. Of rows that are as wide, notes end with an empty row.
    wide = [n for n in range(first) if filled[n] >= 2 and len(rows[n].cells) == max(len(r.cells) for r in rows[:first])]
    wide = wide or [filled.index(max(filled))]
    gaps = [n for n in range(wide[0], wide[-1]) if not filled[n]]
    return next(n for n in wide if not gaps or n > gaps[-1])


def _file_column(table: Table, rows: Sequence[Row], index: FileIndex, targets: Sequence[str]) -> int:
    counts = [len(files) for files in _matches(rows, index)]
    taken = set(map(loosely, targets))
    places = [n for n, count in enumerate(counts) if count and loosely(table.header[n]) not in taken]
    if not places:
        raise DataError(f"{table.path}: --target names the column of the files")

    def rank(place: int) -> tuple[bool, int]:
        """Numbers in an index or a column of labels may happen to be names of files."""
        words = words_of(table.header[place])
        hint = next((n for n, word in enumerate(_FILE_WORDS) if word in words), len(_FILE_WORDS))
        return not any(index.has_suffix(row.cells[place]) for row in rows), hint

    places = sorted((n for n in places if 2 * counts[n] >= max(counts[n] for n in places)), key=rank)
    best = sorted((n for n in places if rank(n) == rank(places[0])), key=lambda n: -counts[n])
    if (
        len(best) > 1
        and counts[best[0]] == counts[best[1]]
        and any(index.find(row.cells[best[0]]) != index.find(row.cells[best[1]]) for row in rows)
    ):
        names = some_of([table.header[place] for place in best])
        raise DataError(f"{table.path}: the columns {names} all name image files; call the right one 'file'")
    return best[0]


def read_table(path: Path, index: FileIndex, targets: Sequence[str] = ()) -> Table:
    """The delimiter, the header and the column of the files are those by which rows name files of `index`."""
    text = _text_of(path)

    def files_named(delimiter: str) -> tuple[int, bool]:
        rows = list(islice(_rows(text, delimiter, path), _ROWS_TRIED))
        most = max(map(len, _matches(rows, index)), default=0)
        return most, delimiter != " "

    delimiter = max(_DELIMITERS, key=files_named)
    rows = [row for row in _rows(text, delimiter, path) if not row.cells or not row.cells[0].startswith("sep=")]
    first = _first_with_a_file(rows, index)
    if first is None:
        example = next((f", such as {some_of(row.cells)} on line {row.line}" for row in rows[1:] if row.cells), "")
        raise DataError(f"no row of {path} names a file in {index.root}; it has {counted(len(rows), 'row')}{example}")
    place = _header_before(rows, first, targets)
    titles = [] if place is None else rows[place].cells
    rows = [row for row in rows[first if place is None else place + 1 :] if row.cells and row.cells != titles]
    width = len(titles) or len(rows[0].cells)
    for row in rows:
        if len(row.cells) > width and titles:
            raise DataError(
                f"{path}:{row.line}: this row has {len(row.cells)} cells, and the header {width}; "
                f"a cell that holds '{delimiter}' needs quotes"
            )
    width = max(width, *(len(row.cells) for row in rows))
    for row in rows:
        row.cells.extend([""] * (width - len(row.cells)))
    header = [title or str(n + 1) for n, title in enumerate([*titles, *[""] * (width - len(titles))])]
    table = Table(path, delimiter, header, rows, 0)
    start = _first_with_a_file(rows, index) or 0
    return Table(path, delimiter, header, rows, _file_column(table, rows[start : start + _ROWS_TRIED], index, targets))
