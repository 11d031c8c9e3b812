"""From the target columns of a table to a task and each row's labels."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convnet._common.arguments import Array
from convnet.data import cells
from convnet.data.cases import Request
from convnet.data.class_names import as_number, numbering, warn_of_lookalikes
from convnet.data.tables import Row, Table, loosely
from convnet.data.tasks import CLASSIFY, MULTILABEL, REGRESS
from convnet.errors import DataError


@dataclass(frozen=True)
class Labels:
    kind: str
    names: list[str]  # of the classes or the targets
    values: Array  # for each row
    is_blank: Array  # rows without a label
    is_refused: Array  # rows whose fault has been reported


class Targets:
    """Those columns of the rows that have a file."""

    def __init__(
        self, table: Table, rows: Sequence[Row], places: Sequence[int], request: Request, repeats_files: bool
    ) -> None:
        self._repeats_files = repeats_files
        self._table, self._rows, self._request = table, rows, request
        self._titles = [table.header[place] for place in places]
        self._columns = [[row.cells[place] for row in rows] for place in places]
        self._known = list(request.classes) if isinstance(request.classes, Sequence) else None
        self._is_blank, self._is_refused = np.zeros(len(rows), bool), np.zeros(len(rows), bool)

    def read(self) -> Labels:
        kind = self._request.task.kind if self._request.task else self._usual_kind()
        if kind == REGRESS:
            names, values = self._titles, self._numbers()[:, self._in_the_nets_order()]
        elif len(self._columns) > 1 or (kind == MULTILABEL and self._are_flags()):
            names, values = self._flags(as_classes=kind == CLASSIFY)
        else:
            names, values = self._classes() if kind == CLASSIFY else self._lists()
        return Labels(kind, self._known or names, values, self._is_blank, self._is_refused)

    def _ask(self, reason: str, *kinds: str) -> DataError:
        choices = " or ".join(f"--task {kind}" for kind in kinds)
        return DataError(f"{self._table.path}: {reason}; pass {choices}")

    def _refuse(self, row: int, fault: str) -> None:
        self._request.reject(f"{self._table.where(self._rows[row])}: {fault}")
        self._is_refused[row] = True

    def _are_flags(self) -> bool:
        return all(
            cells.is_missing_number(cell) or cells.as_flag(cell) is not None for c in self._columns for cell in set(c)
        )

    def _usual_kind(self) -> str:
        if len(self._columns) > 1:
            if not self._are_flags():
                return REGRESS
            is_one_hot = all(
                sum(bool(cells.as_flag(cell)) for cell in row) == 1 for row in zip(*self._columns, strict=True)
            )
            return CLASSIFY if is_one_hot else MULTILABEL
        title, given = self._titles[0], [cell for cell in self._columns[0] if not cells.is_blank(cell)]
        distinct = sorted(set(given))
        numeric = [cell for cell in distinct if not cells.is_missing_number(cell)]
        reals = [value for value in cells.as_reals(numeric, self._table.delimiter)[0] if value is not None]
        if self._table.delimiter != ";" and cells.may_be_numbered_labels(numeric):
            example = next(cell for cell in numeric if "," in cell)
            raise self._ask(f"'{title}' holds '{example}': an amount, or several labels?", REGRESS, MULTILABEL)
        if any(value % 1 for value in reals) and 2 * len(reals) > len(numeric):
            return REGRESS
        if reals and len(reals) == len(numeric):
            is_numbering = min(reals) in (0, 1) and len(set(reals)) == max(reals) - min(reals) + 1
            if len(set(reals)) > 2 and not (is_numbering and len(given) >= 2 * len(set(reals))):
                reason = f"'{title}' holds whole numbers from {min(reals):g} to {max(reals):g}: classes, or amounts?"
                raise self._ask(reason, CLASSIFY, REGRESS)
            return CLASSIFY
        separator = cells.list_separator(distinct)
        lists = [cells.as_names(cell, separator) for cell in distinct]
        recurs = max(Counter(name for names in lists for name in names).values(), default=0) > 1
        if any(map(cells.is_python_list, distinct)) or (separator in ("|", ";") and recurs):
            return MULTILABEL
        alone = {names[0] for names in lists if len(names) == 1}
        for cell, names in zip(distinct, lists, strict=True):
            if len(names) > 1 and (set(names) <= alone or len(set().union(*lists)) < len(distinct)):
                if separator is not None and alone & set(names):
                    return MULTILABEL
                raise self._ask(f"'{title}' holds '{cell}': one class, or several labels?", CLASSIFY, MULTILABEL)
        if len(distinct) > max(10, len(given) // 2):
            reason = f"'{title}' has {len(distinct):,} different values in {len(given):,} rows, such as '{distinct[0]}'"
            raise self._ask(f"{reason}; if those are the classes", CLASSIFY)
        return CLASSIFY

    def _in_the_nets_order(self) -> list[int]:
        """The column for each of its targets: that of its name, or else the next that is left."""
        if self._known is None:
            return list(range(len(self._titles)))
        if len(self._known) != len(self._titles):
            raise DataError(f"the net has {len(self._known)} targets, but --target names {len(self._titles)}")
        named = [name for name in self._known if as_number(name) is None]  # arrays and bare tables only count them
        left, found = dict(enumerate(self._titles)), dict[str, int]()
        for same in (str, loosely):
            for name in named:
                if name not in found and (places := [n for n, title in left.items() if same(title) == same(name)]):
                    found[name] = places[0]
                    del left[places[0]]
        spare = iter(left)
        order = [found[name] if name in found else next(spare) for name in self._known]
        for name, place in zip(self._known, order, strict=True):
            if name in named and name not in found:
                change = f"{self._table.path}: the net's target '{name}' is taken from the column '{left[place]}'"
                if loosely(name) in map(loosely, self._table.header) and not self._request.only_tests:
                    raise DataError(f"{change}; to learn another target, start a new run with --init-from")
                warnings.warn(change, stacklevel=1)
        return order

    def _numbers(self) -> Array:
        values = np.zeros((len(self._rows), len(self._columns)))
        for place, (title, column) in enumerate(zip(self._titles, self._columns, strict=True)):
            reals, doubt = cells.as_reals(column, self._table.delimiter)
            if doubt is not None:
                raise DataError(
                    f"{self._table.where(self._rows[doubt])}: '{column[doubt]}' in '{title}' may have a decimal mark "
                    "or one of thousands; save the column with no thousands marks, or with other than three decimals"
                )
            for row, (cell, value) in enumerate(zip(column, reals, strict=True)):
                if value is not None:
                    values[row, place] = value
                elif cells.is_missing_number(cell):
                    self._is_blank[row] = True
                elif not self._is_refused[row]:
                    self._refuse(row, f"'{title}' holds '{cell}', which is not a number")
        return values

    def _flags(self, as_classes: bool) -> tuple[list[str], Array]:
        """A column for each label. An empty cell means no, unless its column spells that out."""
        names = self._known or self._titles
        label_of = numbering(self._titles, names)
        if len(label_of) != len(self._titles) or len(names) != len(label_of):
            raise DataError(f"the net has the labels {', '.join(names)}, but --target names {', '.join(self._titles)}")
        values = np.zeros((len(self._rows), len(names)), np.uint8)
        for title, column in zip(self._titles, self._columns, strict=True):
            flag_of = {cell: cells.as_flag(cell) for cell in set(column)}
            has_noes = False in flag_of.values()
            for row, cell in enumerate(column):
                values[row, label_of[title]] = bool(flag_of[cell])
                if flag_of[cell] is None and cells.is_missing_number(cell):
                    self._is_blank[row] |= has_noes or bool(cell)
                elif flag_of[cell] is None and not self._is_refused[row]:
                    self._refuse(row, f"'{title}' holds '{cell}', where 0 or 1 belongs")
        if not as_classes:
            return names, values
        for row in np.flatnonzero((values.sum(axis=1) != 1) & ~self._is_blank & ~self._is_refused).tolist():
            self._refuse(row, f"this row is in {values[row].sum()} classes, which needs --task multilabel")
        return names, values.argmax(axis=1).astype(np.int32)

    def _numbered(self, found: set[str]) -> tuple[list[str], dict[str, int]]:
        """In the order of their names, as folders are; numbers in their own order, as arrays have them."""
        names = self._known
        numbers = [number for name in found if (number := as_number(name)) is not None]
        if names is None and len(numbers) == len(found):
            names = [str(number) for number in sorted(set(numbers))]
        elif names is None:
            warn_of_lookalikes(names := sorted(found))
        return names, numbering(found, names)

    def _classes(self) -> tuple[list[str], Array]:
        column = self._columns[0]
        found = {cell for cell in set(column) if not cells.is_blank(cell)}
        if all(as_number(cell) is not None or cells.is_missing_number(cell) for cell in found):
            found = {cell for cell in found if not cells.is_missing_number(cell)}
        names, label_of = self._numbered(found)
        labels = np.array([label_of.get(cell, -1) for cell in column], np.int32)
        for row in np.flatnonzero(labels < 0).tolist():
            if column[row] in found:
                self._refuse(row, f"the net has no class '{column[row]}'")
            else:
                self._is_blank[row] = True
        return names, labels

    def _lists(self) -> tuple[list[str], Array]:
        """An empty cell is an image with none of the labels."""
        column = self._columns[0]
        if cells.are_vectors(given := sorted({cell for cell in column if not cells.is_blank(cell)})):
            raise DataError(
                f"{self._table.path}: '{self._titles[0]}' holds rows of numbers, such as {given[0]}; "
                "give each number a column of its own, and name those in --target"
            )
        separator = cells.list_separator(column)
        # Names with blanks in them are whole, if the net has them or rows give one each.
        is_whole = self._repeats_files or (self._known is not None and any(" " in name for name in self._known))
        lists = {cell: cells.as_names(cell, separator or ("|" if is_whole else None)) for cell in set(column)}
        names, label_of = self._numbered(
            {name for cell, own in lists.items() if not cells.is_blank(cell) for name in own}
        )
        values = np.zeros((len(column), len(names)), np.uint8)
        for row, cell in enumerate(column):
            if cells.is_blank(cell):
                self._is_blank[row] = bool(cell)
            elif strangers := [name for name in lists[cell] if name not in label_of]:
                self._refuse(row, f"the net has no label '{strangers[0]}'")
            else:
                values[row, [label_of[name] for name in lists[cell]]] = 1
        return names, values
