"""A folder of images for each class, there or under train/ and val/."""

import os
import statistics
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from tqdm import tqdm

from convnet import _core
from convnet._common.arguments import Array
from convnet.data.cases import Cases, Contents, Request
from convnet.data.image_files import Shape, decode_in_shares
from convnet.data.images import image_files, is_visible, opened
from convnet.data.storage import join
from convnet.distributed import joining
from convnet.errors import DataError

Classes = dict[str, list[Path]]

_TRAINING_FOLDERS = ("train", "training")
_VALIDATION_FOLDERS = ("val", "valid", "validation", "test", "testing")
_LARGEST_USUAL_SIDE = 256
_MEASURED_IMAGES = 50


def _classes_in(folder: Path) -> Classes:
    found: Classes = {}
    for entry in folder.iterdir():
        if entry.is_dir() and is_visible(entry.name):
            if not os.access(entry, os.R_OK | os.X_OK):
                raise DataError(f"cannot read {entry}: Permission denied")
            # macOS spells accents in another way, and a name need not be UTF-8 at all.
            name = unicodedata.normalize("NFC", os.fsencode(entry.name).decode(errors="backslashreplace"))
            found[name] = sorted(found.get(name, []) + image_files(entry))
    return {name: files for name, files in sorted(found.items()) if files}


def find_classes(folder: Path) -> tuple[Classes, Classes]:
    """The files of each class, for training and for validation."""
    parts = {entry.name.lower(): entry for entry in folder.iterdir() if entry.is_dir()}

    def first_of(names: Sequence[str]) -> Classes:
        return next(filter(None, (_classes_in(parts[name]) for name in names if name in parts)), {})

    if training := first_of(_TRAINING_FOLDERS):
        validation = first_of(_VALIDATION_FOLDERS)
        if strangers := sorted(set(validation) - set(training)):
            raise DataError(f"the validation class '{strangers[0]}' has no training images")
        return training, validation
    classes = _classes_in(folder)
    if len(classes) > 1 and {name.lower() for name in classes} <= {*_TRAINING_FOLDERS, *_VALIDATION_FOLDERS}:
        raise DataError(f"the images in {folder / min(classes)} have no labels; put them in a folder for each class")
    return classes, {}


def _usual_shape(files: Sequence[Path]) -> Shape:
    """Small images keep their size."""
    sides = []
    for file in files[:: max(1, len(files) // _MEASURED_IMAGES)]:
        with suppress(DataError), opened(file, str(file)) as image:  # decoding will report it
            sides.append(min(*image.size, _LARGEST_USUAL_SIDE))
    side = statistics.median_low(sides or [_LARGEST_USUAL_SIDE])
    return 3, side, side


def _cases(labelled: list[tuple[Path, int]], shape: Shape, request: Request, world: _core.ProcessGroup) -> Cases:
    labels: list[int] = []

    def pieces() -> Iterator[Array]:
        hidden = world.rank > 0 or None  # None leaves it to whether there is a terminal
        with tqdm(None, "reading", len(labelled), False, sys.stderr, disable=hidden, unit=" images") as bar:
            for places, pixels in decode_in_shares([file for file, _ in labelled], shape, request.reject, world):
                labels.extend(labelled[place][1] for place in places)
                bar.update(len(places))
                yield pixels

    return Cases(join(pieces(), len(labelled), shape, np.dtype(np.uint8), world), np.array(labels, np.int32))


def _listing(labelled: list[tuple[Path, int]], folder: Path) -> str:
    """The same on every machine, wherever the folder is."""
    return ascii([(file.parts[len(folder.parts) :], label) for file, label in labelled])


def _labelled(classes: Classes, names: list[str], request: Request) -> list[tuple[Path, int]]:
    labels = {name: label for label, name in enumerate(names)}
    for name in sorted(set(classes) - set(names)):
        request.reject(f"{classes[name][0].parent}: the net has no class '{name}'")
    return [(file, labels[name]) for name, files in classes.items() if name in labels for file in files]


def read(folder: Path, training: Classes, validation: Classes, request: Request) -> Contents:
    names = list(request.classes) if isinstance(request.classes, Sequence) else list(training)
    train, tests = _labelled(training, names, request), _labelled(validation, names, request)
    shape = request.image_shape or _usual_shape([file for file, _ in train])
    if not validation:
        held_out = request.validation_mask(np.array([label for _, label in train]))
        tests = [case for case, is_held in zip(train, held_out, strict=True) if is_held]
        train = [case for case, is_held in zip(train, held_out, strict=True) if not is_held]
    world = (joining.for_data() if request.parallel else None) or _core.ProcessGroup.alone()
    if world.size > 1:
        files, options = _listing(train, folder) + _listing(tests, folder), (request.skip_broken, request.only_tests)
        world.require_same([("image files", files), ("image size", str(shape)), ("data options", str(options))])
    tested = _cases(tests, shape, request, world)
    trained = tested if request.only_tests and tests else _cases(train, shape, request, world)
    if not len(trained.labels):
        raise DataError(f"{folder} has no image that can be used")
    return Contents(trained, tested if len(tested.labels) else None, names, is_held_out=not validation, readers=world)
