"""From a path or a name to the reader of its format."""

import os
import zipfile
from pathlib import Path

from convnet._common.config import PathLike
from convnet.data import cifar, idx, npz
from convnet.data.cases import Contents, Request
from convnet.data.downloads import NAMED, fetch
from convnet.errors import DataError

# Where the official archives, and torchvision, put the files.
_INNER_FOLDERS = ("cifar-10-batches-py", "cifar-10-batches-bin", "cifar-100-python", "cifar-100-binary", "raw")
_FORMATS = "a folder of images for each class, CIFAR's files, IDX files or an .npz file"


def _read_path(path: Path, request: Request) -> Contents:
    for place in filter(Path.exists, (path, *(path / inner for inner in _INNER_FOLDERS))):
        if cifar.is_at(place):
            return cifar.read(place, request)
        if idx.is_at(place):
            return idx.read(place, request)
    if not path.is_dir():
        if path.suffix.lower() == ".npz" or zipfile.is_zipfile(path):
            return npz.read(path, request)
        raise DataError(f"{path} is in no known format: expected {_FORMATS}; an archive must be unpacked first")
    if (path / "batches.meta").exists():
        raise DataError(f"{path} holds numbered batches, which need --data-provider, --train-range and --test-range")

    from convnet.data import folders  # Pillow is slow to import

    training, validation = folders.find_classes(path)
    if not training:
        raise DataError(f"{path} holds no data: expected {_FORMATS}")
    return folders.read(path, training, validation, request)


def read_source(source: PathLike, request: Request) -> Contents:
    path, name = Path(source).expanduser(), os.fspath(source).lower().replace("_", "-").replace("cifar-", "cifar")
    try:
        if path.exists():
            return _read_path(path, request)
        if name not in NAMED:
            raise DataError(
                f"there is no folder {path} and no such file; the sets known by name are {', '.join(NAMED)}"
            )
        return _read_path(fetch(name), request)
    except OSError as error:
        raise DataError(f"cannot open {error.filename or path}: {error.strerror or error}") from None
