"""A folder of images for each class, there or within parts such as train/ and val/."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from convnet.data.cases import Contents, Request
from convnet.data.class_names import numbering, warn_of_lookalikes
from convnet.data.decoded import decode_listing
from convnet.data.folder_tree import Folder, walk
from convnet.data.layouts import ClassFolders, Layout, account_for, find_layout
from convnet.data.listing import Files, Listing, split
from convnet.data.tasks import CLASSIFY
from convnet.errors import DataError

Classes = dict[str, list[Path]]
# For each class, each of its folders with the names within that.
_Names = dict[str, list[tuple[Path, list[str]]]]


def _names_in(classes: ClassFolders, follow_links: bool = True) -> _Names:
    return {name: [(f.path, f.all_images(follow_links)) for f in folders] for name, folders in classes.items()}


def _account_for(tree: Folder, layout: Layout) -> list[str]:
    used = [folder for part in (layout.training, layout.validation) for folders in part.values() for folder in folders]
    return account_for(tree, used, layout.spare) if used else []


def _labelled(root: Path, classes: _Names, class_names: list[str], request: Request) -> tuple[Files, list[str]]:
    """And each file's name within its class."""
    label_of = numbering(classes, class_names)
    names: list[str] = []
    keys: list[str] = []
    labels: list[int] = []
    for name, folders in classes.items():
        for folder, images in folders:
            if name not in label_of:
                request.reject(f"{folder}: the net has no class '{name}'", len(images))
                continue
            start = folder.relative_to(root) if folder.is_relative_to(root) else folder.absolute()
            prefix = f"{start}/"
            names += [prefix + image for image in images]
            keys += images
            labels += [label_of[name]] * len(images)
    return Files(root, names, np.array(labels, np.int32)), keys


def _listing(root: Path, training: _Names, validation: _Names, request: Request, notes: Sequence[str] = ()) -> Listing:
    if isinstance(request.classes, Sequence):
        class_names = list(request.classes)
    else:
        warn_of_lookalikes(class_names := list(training))
    train, keys = _labelled(root, training, class_names, request)
    if validation:
        tests = _labelled(root, validation, class_names, request)[0]
    else:
        train, tests = split(train, keys, class_names, request)
    return Listing(train, tests, class_names, not validation, passed_over=notes)


def list_classes(tree: Folder, request: Request) -> Listing | None:
    """None if it has no folder of images."""
    layout = find_layout(tree, request.classes if isinstance(request.classes, Sequence) else (), request.by_position)
    if not layout.training:
        return None
    if request.task is not None and request.task.kind != CLASSIFY:
        raise DataError(f"{tree.path} has one class for each image; the task {request.task.kind} needs --labels")
    tables = [name for name in tree.others if name.lower().endswith((".csv", ".tsv"))]
    if tables and len(layout.training) == 1 and not isinstance(request.classes, Sequence):
        warnings.warn(
            f"{tree.path} has only one folder of images; if {tables[0]} has their labels, pass it as --labels",
            stacklevel=1,
        )
    training, validation = (_names_in(part, not request.by_position) for part in (layout.training, layout.validation))
    return _listing(tree.path, training, validation, request, _account_for(tree, layout))


def find_classes(folder: Path) -> tuple[Classes, Classes]:
    """The files of each class, for training and for validation."""
    layout = find_layout(tree := walk(folder))
    _account_for(tree, layout)
    training, validation = (
        {name: [path / image for path, images in folders for image in images] for name, folders in part.items()}
        for part in map(_names_in, (layout.training, layout.validation))
    )
    return training, validation


def read(folder: Path, training: Classes, validation: Classes, request: Request) -> Contents:
    """What find_classes() gave."""

    def as_names(classes: Classes) -> _Names:
        return {name: [(file.parent, [file.name]) for file in files] for name, files in classes.items()}

    return decode_listing(_listing(folder, as_names(training), as_names(validation), request), request)
