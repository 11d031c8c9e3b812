"""MNIST's format: a file of images and a file of labels for each part, plain or gzipped."""

import gzip
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from convnet._common.arguments import Array
from convnet.data.arrays import Part, from_parts
from convnet.data.cases import Contents, Request
from convnet.data.downloads import class_names_of
from convnet.data.storage import read_array
from convnet.errors import DataError

# Some unzip tools write train-images.idx3-ubyte.
_NAME = re.compile(r"(?P<set>(?:[^.].*)?)(?P<part>train|t10k|test)[-_](?P<kind>images|labels)[-.]idx\d-[a-z]+(\.gz)?")
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def _named_files(path: Path) -> list[tuple[re.Match[str], Path]]:
    """All of a folder's, or those of the same set as one file."""
    own = None if path.is_dir() else _NAME.fullmatch(path.name)
    files = sorted(path.iterdir() if path.is_dir() else path.parent.iterdir() if own else [])
    named = [(name, file) for file in files if (name := _NAME.fullmatch(file.name)) and file.is_file()]
    return [(name, file) for name, file in named if own is None or name["set"] == own["set"]]


def is_at(path: Path) -> bool:
    return bool(_named_files(path))


def _read_file(path: Path) -> Array:
    try:
        with path.open("rb") as file:
            # By content, since browsers unpack a .gz and keep its name.
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            zero, code, axes = struct.unpack(">HBB", stream.read(4))
            if zero != 0 or code not in _TYPES or not 1 <= axes <= 4:
                raise DataError(f"{path} does not start as an IDX file does")
            shape = struct.unpack(f">{axes}I", stream.read(4 * axes))
            values = read_array(stream, shape, np.dtype(_TYPES[code]), str(path))
            if stream.read(1):  # reaching the end also makes gzip test its checksum
                raise DataError(f"{path} is longer than its header says")
            return values
    except (struct.error, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DataError(f"{path} is damaged or cut short: {error}") from None


def read(path: Path, request: Request) -> Contents:
    named = _named_files(path)
    if len({name["set"] for name, _ in named}) > 1:
        raise DataError(f"{path} holds several sets of IDX files; name one file of the set, such as {named[0][1]}")
    files = {(name["part"] == "train", name["kind"]): file for name, file in named}
    parts = []
    for is_training in (True, False):
        images, labels = files.get((is_training, "images")), files.get((is_training, "labels"))
        if images and labels:
            parts.append(Part(f"{images} with {labels.name}", _read_file(images), _read_file(labels)))
        elif images or labels:
            raise DataError(f"{images or labels} has no file of {'labels' if images else 'images'} beside it")
    return from_parts(parts[:1], parts[1:], class_names_of(parts[0].labels), request)
