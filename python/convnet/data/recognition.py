"""From a path or a name to the reader of its format."""

from __future__ import annotations

import os
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from convnet._common.config import PathLike
from convnet.data import cifar, idx, npz
from convnet.data.cases import Contents, Request
from convnet.data.downloads import NAMED, fetch
from convnet.errors import ConfigError, DataError

if TYPE_CHECKING:
    from convnet.data.listing import Listing

# Where the official archives, and torchvision, put the files.
_INNER_FOLDERS = ("cifar-10-batches-py", "cifar-10-batches-bin", "cifar-100-python", "cifar-100-binary", "raw")
_FORMATS = "a folder of images for each class, WebDataset shards, CIFAR's files, IDX files or an .npz file"


def _find_at(path: Path, request: Request) -> Contents | Listing:
    if request.labels is not None:
        if not path.is_dir():
            raise DataError(f"--labels is for a folder of image files, which {path} is not")
        from convnet.data import folder_tree, table_sets

        is_inside = not request.labels.exists() and (path / request.labels).exists()
        request = replace(request, labels=path / request.labels) if is_inside else request
        return table_sets.list_table(folder_tree.walk(path), request)
    if request.targets:
        raise ConfigError("--target names columns of a table; name that with --labels")
    for place in filter(Path.exists, (path, *(path / inner for inner in _INNER_FOLDERS))):
        if cifar.is_at(place):
            return cifar.read(place, request)
        if idx.is_at(place):
            return idx.read(place, request)
    if not path.is_dir():
        if path.suffix.lower() == ".tar":  # before the test for a zip file, which one that it ends with would pass
            from convnet.data import shards

            return shards.list_shards(path.parent, [path.name], request)
        if path.suffix.lower() == ".npz" or zipfile.is_zipfile(path):
            return npz.read(path, request)
        if path.suffix.lower() in (".csv", ".tsv"):
            raise DataError(f"{path} is a table; pass it as --labels, and the folder of its images as the data")
        raise DataError(f"{path} is in no known format: expected {_FORMATS}; an archive must be unpacked first")
    if (path / "batches.meta").exists():
        raise DataError(f"{path} holds numbered batches, which need --data-provider, --train-range and --test-range")

    from convnet.data import folder_tree, folders, mask_sets, shards  # Pillow is slow to import

    tree = folder_tree.walk(path)
    if listing := mask_sets.list_masks(tree, request) or folders.list_classes(tree, request):
        return listing
    if listing := shards.find_shards(tree, request):
        return listing
    if tree.images:
        raise DataError(f"the images in {path} have no labels; put them in a folder for each class, or pass --labels")
    if len(tree.folders) == 1 and not tree.others:  # as unpacking an archive leaves
        return _find_at(tree.folders[0].path, request)
    folder_tree.warn_of_other_files(tree.all_folders())
    raise DataError(f"{path} holds no data: expected {_FORMATS}")


def find_source(source: PathLike, request: Request) -> Contents | Listing:
    """Arrays are read. Image files are only listed."""
    if source == "":
        raise DataError("the path of the data is empty")
    path, name = Path(source).expanduser(), os.fspath(source).lower().replace("_", "-").replace("cifar-", "cifar")
    try:
        if path.exists():
            return _find_at(path, request)
        if name not in NAMED:
            raise DataError(
                f"there is no folder {path} and no such file; the sets known by name are {', '.join(NAMED)}"
            )
        return _find_at(fetch(name), request)
    except OSError as error:
        raise DataError(f"cannot open {error.filename or path}: {error.strerror or error}") from None


def contents_of(found: Contents | Listing, request: Request) -> Contents:
    if not isinstance(found, Contents):
        from convnet.data.decoded import decode_listing

        found = decode_listing(found, request)
    request.count_left_out()
    return found


def read_source(source: PathLike, request: Request) -> Contents:
    return contents_of(find_source(source, request), request)
