"""Which folders of a set are its parts, and which its classes."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from convnet.data.class_names import numbering
from convnet.data.folder_tree import Folder, counted, some_of, warn_of_other_files
from convnet.data.split_names import TESTING, TRAINING, part_named, words_of
from convnet.errors import DataError

ClassFolders = dict[str, list[Folder]]  # several where a name is spelt in two ways

# Beside train/, these are not taken for classes.
_UNLABELLED = {"unlabeled", "unlabelled", "pred", "predict", "prediction", "inference", "sample", "samples", "extra"}


@dataclass
class Layout:
    training: ClassFolders
    validation: ClassFolders = field(default_factory=dict)
    spare: list[Folder] = field(default_factory=list)  # parts for tests beyond the one that is used


def _names(folders: Sequence[Folder]) -> set[str]:
    return {folder.name for folder in folders}


def _is_nested(folder: Folder) -> bool:
    """Whether its images are in folders, but for a few strays."""
    return folder.count > 2 * len(folder.images)


def unwrapped(folder: Folder, classes: Collection[str] = ()) -> Folder:
    """Without the lone folders that unpacking an archive leaves round a set."""
    while len(folder.filled) == 1 and _is_nested(inner := folder.filled[0]) and inner.name not in classes:
        folder = inner
    return folder


def training_parts(folders: Sequence[Folder]) -> list[Folder]:
    """Those with the plainest names."""
    named = [folder for folder in folders if part_named(folder.name) in TRAINING]
    return [folder for folder in named if folder.name.lower() in TRAINING][:1] or named


def testing_parts(folders: Sequence[Folder]) -> list[Folder]:
    """The preferred one first."""
    named = [(folder, part) for folder in folders if (part := part_named(folder.name)) in TESTING]
    named.sort(key=lambda pair: (pair[0].name.lower() not in TESTING, TESTING.index(pair[1])))
    return [folder for folder, _ in named]


def _classes_in(folder: Folder, known: Collection[str] = ()) -> ClassFolders:
    found: ClassFolders = {}
    for inner in unwrapped(folder, known).filled:
        found.setdefault(inner.name, []).append(inner)
    return dict(sorted(found.items()))


def _as_parts(top: Folder, known: Collection[str]) -> Layout | None:
    """None if its folders are classes."""
    nested = [folder for folder in top.filled if _is_nested(folder)]
    trains, tests = training_parts(nested), testing_parts(top.filled)
    if not trains:
        if len(tests) > 1 and len(testing_parts(nested)) == len(top.filled):
            return Layout(_classes_in(tests[0], known), spare=tests[1:])
        return None
    if len(trains) > 1:
        if not tests:
            return None
        raise DataError(f"{top.path} has several folders to train on: {some_of([f.name for f in trains])}; name one")
    training = _classes_in(trains[0], known)
    labelled = testing_parts(nested)
    others = [folder for folder in top.filled if folder not in trains + tests]
    rivals = [
        folder
        for folder in others
        if not _UNLABELLED & set(words_of(folder.name)) and not _classes_in(folder, training).keys() & training.keys()
    ]
    has_tests = any(folder.name.lower() in TESTING or _names(folder.filled) & training.keys() for folder in tests)
    if rivals and not has_tests and not (known and training.keys() <= set(known)):
        if trains[0].name.lower() not in TRAINING:
            return None
        raise DataError(
            f"{top.path} has {some_of([f.name for f in rivals])} beside '{trains[0].name}', which may be a class or "
            f"the training set; rename it if it is a class, and else name {trains[0].path} as the data"
        )
    return Layout(training, _classes_in(labelled[0], training) if labelled else {}, labelled[1:])


def _parts_within_classes(top: Folder) -> Layout | None:
    """As in cat/train and cat/test."""
    parts = [(folder.name, training_parts(folder.filled), testing_parts(folder.filled)) for folder in top.filled]
    if not parts or not all(len(trains) == 1 and tests for _, trains, tests in parts):
        return None
    parts.sort(key=lambda part: part[0])
    return Layout(
        {name: trains for name, trains, _ in parts},
        {name: tests[:1] for name, _, tests in parts},
        [folder for _, _, tests in parts for folder in tests[1:]],
    )


def find_layout(tree: Folder, known: Collection[str] = (), as_first_released: bool = False) -> Layout:
    """`known` has the names of the net's classes, if it has any."""
    top = unwrapped(tree, known)
    are_known = bool(top.filled) and _names(top.filled) <= set(known)
    layout = None if are_known else _as_parts(top, known)
    layout = layout or (None if as_first_released else _parts_within_classes(top)) or Layout(_classes_in(top, known))
    parts = [part_named(name) for name in layout.training]
    is_plain = all(name.lower() in TRAINING + TESTING for name in layout.training)
    if len(parts) > 1 and all(parts) and not are_known and (is_plain or len({part in TRAINING for part in parts}) == 2):
        first = next(iter(layout.training.values()))[0]
        raise DataError(
            f"the images in {first.path} have no labels; put them in a folder for each class, or pass --labels"
        )
    trained = list(layout.training)
    taught = numbering(layout.validation, trained) | numbering(layout.validation, list(known))
    if strangers := sorted(layout.validation.keys() - taught.keys()):
        raise DataError(f"the validation class '{strangers[0]}' has no training images; there are {some_of(trained)}")
    return layout


def account_for(tree: Folder, used: Sequence[Folder], spare: Sequence[Folder] = ()) -> list[str]:
    """Warns of what may have been meant as data and lies outside `used`. Returns notes of all else that is not read."""
    notes = [f"{folder.path} ({counted(folder.count, 'image')}), as tests take one part" for folder in spare]
    chosen, missed, empty = {*used, *spare}, [], []
    has_tests = any(part_named(part) in TESTING for folder in used for part in folder.path.parts[-2:])

    def visit(folder: Folder) -> None:
        if folder.images:
            missed.append((len(folder.images), f"those directly in {folder.path}"))
        for inner in (inner for inner in folder.folders if inner not in chosen):
            if not chosen.isdisjoint(inner.all_folders()):
                visit(inner)
            elif not inner.count:
                empty.append(inner)
            elif has_tests and part_named(inner.name) in TESTING and not inner.filled:
                notes.append(f"{inner.path} ({counted(inner.count, 'image')}), which has no labels")
            else:
                missed.append((inner.count, str(inner.path)))

    if tree not in chosen:
        visit(tree)
    if missed:
        warnings.warn(
            f"passed over {counted(sum(count for count, _ in missed), 'image')} with no label or no place in the "
            f"layout: {some_of([place for _, place in missed])}",
            stacklevel=1,
        )
    warn_of_other_files([inner for folder in (*used, *empty) for inner in folder.all_folders()])
    if bare := [folder.path for folder in empty if not folder.others and not folder.folders]:
        warnings.warn(f"passed over {counted(len(bare), 'empty folder')}: {some_of(bare)}", stacklevel=1)
    if empty:
        notes.append(f"{counted(len(empty), 'folder')} without images ({some_of([f.name for f in empty])})")
    for kind, field_name in (("other file", "others"), ("hidden or system item", "hidden")):
        if names := [name for folder in tree.all_folders() for name in getattr(folder, field_name)]:
            notes.append(f"{counted(len(names), kind)} ({some_of(names)})")
    return notes
