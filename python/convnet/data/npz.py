"""Arrays under the names that people give them, in an .npz file or a dict."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from convnet._common.arguments import Array
from convnet.data.arrays import Part, from_parts
from convnet.data.cases import Contents, Request
from convnet.data.pickles import text
from convnet.data.split_names import TESTING, TRAINING
from convnet.data.storage import read_array
from convnet.errors import DataError

_IMAGES = ("x", "images", "image", "imgs", "data")
_LABELS = ("y", "labels", "label", "targets", "target", "masks", "mask")
_CLASS_NAMES = ("class_names", "classes", "label_names")
_UNNAMED = ("arr_0", "arr_1")


def from_named(keys: Iterable[str], load: Callable[[str], Array], source: str, request: Request) -> Contents:
    """Takes x_train, train_images, trainX and the like. Only the arrays that are needed are loaded."""
    keys = list(keys)
    plain = {re.sub(r"[^a-z0-9]", "", key.lower()): key for key in keys}
    unused = list(keys)

    def take(key: str) -> Array:
        unused.remove(key)
        return load(key)

    def find(kinds: tuple[str, ...], split: str) -> str | None:
        return next((plain[name] for kind in kinds for name in (kind + split, split + kind) if name in plain), None)

    def first_of(splits: tuple[str, ...], needs_labels: bool) -> list[Part]:
        unlabelled = []
        for split in splits:
            if (images := find(_IMAGES, split)) and (labels := find(_LABELS, split)):
                return [Part(f"'{images}' in {source}", take(images), take(labels))]
            unlabelled += [images] if images else []
        if unlabelled and needs_labels:
            raise DataError(f"{source} has '{unlabelled[0]}' but no labels for it; it has {', '.join(keys)}")
        if unlabelled:
            warnings.warn(f"'{unlabelled[0]}' in {source} has no labels, so it is passed over", stacklevel=1)
        return []

    train = first_of((*TRAINING, ""), needs_labels=True)
    # The first release knew no other parts than these, and its runs keep their tests.
    tests = first_of(("val", "valid", "validation", "test", *TESTING), needs_labels=not train)
    if sorted(keys) == list(_UNNAMED):
        train = [Part(source, *map(take, _UNNAMED))]
    if not train and not tests:
        raise DataError(
            f"{source} needs arrays named x and y, or x_train, y_train, x_test and y_test; it has {', '.join(keys)}"
        )
    names = next(([text(name) for name in take(key).ravel().tolist()] for key in _CLASS_NAMES if key in keys), None)
    contents = from_parts(train or tests, tests if train else [], names, request)
    return replace(contents, passed_over=[f"the arrays {', '.join(unused)}"] if unused else [])


def _read_member(archive: zipfile.ZipFile, key: str) -> Array:
    # numpy.load would need all of it in memory.
    name = f"'{key}' in {archive.filename}"
    with archive.open(f"{key}.npy") as member:
        is_first_version = np.lib.format.read_magic(member) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, is_fortran, dtype = read_header(member)
        if dtype.hasobject:
            raise DataError(f"{name} holds pickled objects, which are never loaded; save it as numbers or text")
        return read_array(member, shape[::-1], dtype, name).T if is_fortran else read_array(member, shape, dtype, name)


def read(file: Path, request: Request) -> Contents:
    try:
        with zipfile.ZipFile(file) as archive:
            keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
            if not keys:
                raise DataError(f"{file} is a zip file with no arrays in it; unpack it, and name its folder")
            return from_named(keys, lambda key: _read_member(archive, key), str(file), request)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError) as error:
        raise DataError(f"cannot read {file} as an .npz file: {error}") from None
