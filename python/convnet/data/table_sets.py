"""A folder of images whose labels are in a table."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from convnet._common.arguments import Array
from convnet.data import cells
from convnet.data.cases import Request
from convnet.data.class_names import as_number
from convnet.data.file_index import FileIndex
from convnet.data.folder_tree import Folder, counted, some_of, warn_of_other_files
from convnet.data.listing import Files, Listing, split
from convnet.data.split_names import TESTING, TRAINING, part_named, words_of
from convnet.data.table_labels import Labels, Targets
from convnet.data.tables import Row, Table, read_table
from convnet.data.tasks import MULTILABEL, SEGMENT, Task
from convnet.errors import ConfigError, DataError

_LABEL_WORDS = {"label", "labels", "class", "classes", "target", "targets", "category", "tags"}
_SPLIT_TITLE = re.compile(rf"(data )?split|subset|partition|(is )?({'|'.join((*TRAINING, *TESTING))})")


@lru_cache(maxsize=1024)
def _part_among(folders: str) -> str | None:
    return next(filter(None, map(part_named, folders.split("/"))), None)


def _part_of(name: str) -> str | None:
    """That a file's folders put it in."""
    return _part_among(name.rpartition("/")[0])


def _files_of(table: Table, index: FileIndex) -> dict[int, str]:
    """By the place of the row. Rows without a file are reported."""
    files, lost = {}, []
    own_part = part_named(table.path.stem) or TRAINING[0]
    for place, row in enumerate(table.rows):
        cell = row.cells[table.file_column]
        found = index.find(cell)
        if len(found) > 1:  # as where train/ and test/ both count from 1
            alike = TRAINING if own_part in TRAINING else (own_part,)
            found = [name for name in found if _part_of(name) in alike] or found
        if len(found) > 1:
            raise DataError(f"{table.where(row)}: '{cell}' may be {some_of(found)}; give its folder and its suffix")
        if found:
            files[place] = found[0]
        else:
            lost.append(f"'{cell}' (line {row.line})")
    # A number in any column may happen to be the name of a file.
    cells_used = (table.rows[place].cells[table.file_column] for place in files)
    if len(lost) > len(files) < len(index.names) / 2 and all(as_number(cell) is not None for cell in cells_used):
        raise DataError(f"no column of {table.path} names the files in {index.root}, such as {index.names[0]}")
    if lost:
        warnings.warn(f"{table.path} has {counted(len(lost), 'row')} with no file: {some_of(lost)}", stacklevel=1)
    if unlisted := len(index.names) - len(used := set(files.values())):
        names = [name for name in index.names if name not in used]
        warnings.warn(f"{index.root} has {counted(unlisted, 'file')} with no row: {some_of(names)}", stacklevel=1)
    return files


def _is_split(parts: Sequence[str | None]) -> bool:
    """Whether they name a part for training and one for tests, and place most of the cases."""
    named = set(parts)
    return not named.isdisjoint(TRAINING) and not named.isdisjoint(TESTING) and 2 * parts.count(None) < len(parts)


def _column_of_parts(table: Table, rows: Sequence[Row], taken: Sequence[int]) -> int | None:
    for place in range(len(table.header)):
        values = {row.cells[place] for row in rows}
        if place not in taken and len(values) <= len(TESTING):
            part_of = {value: part_named(value) for value in values}
            parts = set(part_of.values())
            if (None not in parts and len(parts) > 1) or _is_split([part_of[row.cells[place]] for row in rows]):
                return place
    return None


def _warn_of_unused_split(table: Table, taken: Sequence[int]) -> None:
    for place, title in enumerate(table.header):
        if place not in taken and _SPLIT_TITLE.fullmatch(" ".join(words_of(title))):
            values = sorted({row.cells[place] for row in table.rows})
            if len(values) > 1:
                warnings.warn(
                    f"{table.path}: '{title}' is not taken for the split, since it holds "
                    f"{some_of([repr(value) for value in values])}; for that, write train or val in each row",
                    stacklevel=1,
                )


def _target_columns(table: Table, rows: Sequence[Row], request: Request) -> list[int]:
    if request.targets:
        whole = ",".join(request.targets)  # a name may itself hold a comma
        names = [title for title in table.header if title.replace(", ", ",") == whole][:1] or request.targets
        if len(set(places := [table.column(name) for name in names])) < len(places):
            raise ConfigError("--target names a column twice")
        return places
    taken = (table.file_column, _column_of_parts(table, rows, [table.file_column]))
    others = [n for n in range(len(table.header)) if n not in taken and any(row.cells[n] for row in rows)]
    named = [n for n in others if "".join(words_of(table.header[n])) in _LABEL_WORDS]
    are_flags = all(not row.cells[n] or cells.as_flag(row.cells[n]) is not None for n in others for row in rows)
    if len(named) == 1 or len(others) == 1 or (others and are_flags):
        return named if len(named) == 1 else others
    if not others:
        raise DataError(f"{table.path} has no column of labels beside its files")
    choices = ", ".join(table.header[place] for place in others)
    raise DataError(f"{table.path} has the columns {choices}; name those to learn with --target")


def _one_row_a_file(table: Table, rows: Sequence[Row], names: list[str], labels: Labels, request: Request) -> Array:
    """Which rows are kept. For several labels, a file's rows add up."""
    is_kept = ~labels.is_blank & ~labels.is_refused
    first: dict[str, int] = {}
    for place in np.flatnonzero(is_kept).tolist():
        if (earlier := first.setdefault(names[place], place)) == place:
            continue
        is_kept[place] = False
        if labels.kind == MULTILABEL:
            labels.values[earlier] |= labels.values[place]
        elif is_kept[earlier] and not np.array_equal(labels.values[earlier], labels.values[place]):
            request.reject(
                f"{table.where(rows[place])}: {names[place]} has another label on line {rows[earlier].line} "
                "(for several labels, pass --task multilabel)"
            )
            is_kept[earlier] = False
    if blank := [f"line {rows[place].line}" for place in np.flatnonzero(labels.is_blank).tolist()]:
        warnings.warn(f"{table.path} has {counted(len(blank), 'row')} with no label: {some_of(blank)}", stacklevel=1)
    if not is_kept.any():
        raise DataError(f"no row of {table.path} has both a file and a label in every --target column")
    return np.asarray(is_kept)


def _own_split(files: Files, parts: Sequence[str | None], notes: list[str]) -> tuple[Files, Files] | None:
    """If the table or the folders name a part for training and one for tests."""
    if not _is_split(parts):
        return None
    tested, named = next(part for part in TESTING if part in parts), np.array([part or "" for part in parts])
    train, tests = files.where(np.isin(named, TRAINING)), files.where(named == tested)
    if strays := files.where(named == "").names:
        warnings.warn(
            f"passed over {counted(len(strays), 'image')} in no part, such as train or {tested}: {some_of(strays)}",
            stacklevel=1,
        )
    if spare := len(files) - len(train) - len(tests) - len(strays):
        notes.append(f"{counted(spare, 'image')} of other parts than '{tested}', as tests take one part")
    return train, tests


def list_table(tree: Folder, request: Request) -> Listing:
    if request.task is not None and request.task.kind == SEGMENT:
        raise ConfigError("--task segment takes the folders images/ and masks/, and no --labels")
    assert request.labels is not None
    if not tree.count:
        raise DataError(f"{tree.path} holds no images for the labels in {request.labels}")
    index = FileIndex(tree.path, tree.all_images())
    warn_of_other_files([folder for folder in tree.all_folders() if folder.images and folder is not tree])
    table = read_table(request.labels, index, request.targets)
    found = _files_of(table, index)
    rows, names = [table.rows[place] for place in found], list(found.values())
    columns = _target_columns(table, rows, request)
    labels = Targets(table, rows, columns, request, len(set(names)) < len(names)).read()
    is_kept = _one_row_a_file(table, rows, names, labels, request)
    # In the order of the files, so that sorting the table changes no run.
    order = sorted(np.flatnonzero(is_kept).tolist(), key=lambda place: names[place].replace("/", "\0"))
    files, rows = Files(tree.path, [names[place] for place in order], labels.values[order]), [rows[n] for n in order]
    column, notes = _column_of_parts(table, rows, [table.file_column, *columns]), list[str]()
    parts = [_part_of(name) for name in files.names] if column is None else [_part_among(r.cells[column]) for r in rows]
    own = _own_split(files, parts, notes)
    if own is None and request.held_out:
        _warn_of_unused_split(table, [table.file_column, *columns])
    depths = (1 + row.cells[table.file_column].replace("\\", "/").removeprefix("./").count("/") for row in rows)
    keys = ("/".join(name.split("/")[-depth:]) for name, depth in zip(files.names, depths, strict=True))
    train, tests = own or split(files, keys, labels.names, request)
    task = replace(request.task or Task(labels.kind), columns=tuple(table.header[place] for place in columns))
    task = task.fitted_to(train.labels if train else tests.labels)
    train, tests = (replace(part, labels=task.standardised(part.labels)) for part in (train, tests))
    return Listing(train, tests, labels.names, own is None, task, notes)
