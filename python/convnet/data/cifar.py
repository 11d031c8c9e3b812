"""CIFAR-10 and CIFAR-100 in their Python and binary layouts, and CIFAR-10 in cuda-convnet's."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from convnet.data.arrays import Part, from_parts
from convnet.data.cases import Contents, Request
from convnet.data.pickles import Fields, text
from convnet.errors import DataError

_SHAPE = (3, 32, 32)
_PIXELS = 3072
_FIVE = tuple(f"data_batch_{number}" for number in range(1, 6))


@dataclass(frozen=True)
class _Layout:
    train: tuple[str, ...]
    test: str
    names_file: str
    prefix: str = ""  # of the keys in the pickles
    label_bytes: int = 0  # before each image of a binary file; the last is the fine label


_LAYOUTS = (
    _Layout(_FIVE, "test_batch", "batches.meta"),
    _Layout(_FIVE, "data_batch_6", "batches.meta"),
    _Layout(tuple(f"{name}.bin" for name in _FIVE), "test_batch.bin", "batches.meta.txt", label_bytes=1),
    _Layout(("train",), "test", "meta", prefix="fine_"),
    _Layout(("train.bin",), "test.bin", "fine_label_names.txt", label_bytes=2),
)


def _layout_at(folder: Path) -> _Layout | None:
    if (folder / "data_batch_0").exists() or (folder / "data_batch_7").exists():
        return None  # numbered batches of another set, of which we cannot know which are for tests
    return next((layout for layout in _LAYOUTS if (folder / layout.test).is_file()), None)


def is_at(path: Path) -> bool:
    return _layout_at(path) is not None


def _read_binary(file: Path, label_bytes: int) -> Part:
    record, size = label_bytes + _PIXELS, file.stat().st_size
    if size == 0 or size % record:
        raise DataError(f"{file} is cut short: its {size} bytes are not a whole number of {record}-byte records")
    records = np.memmap(file, np.uint8, "r").reshape(-1, record)
    return Part(str(file), records[:, label_bytes:].reshape(-1, *_SHAPE), records[:, label_bytes - 1])


def _read_pickled(file: Path, prefix: str) -> Part:
    batch = Fields(file)
    images, labels = batch.array("data"), batch.array(f"{prefix}labels")
    if images.shape == (_PIXELS, labels.size) and labels.size != _PIXELS:
        images = images.T
    if images.shape != (labels.size, _PIXELS):
        raise DataError(f"'data' in {file} has shape {images.shape}, not ({labels.size}, {_PIXELS})")
    return Part(str(file), images.reshape(-1, *_SHAPE), labels)


def read(folder: Path, request: Request) -> Contents:
    layout = _layout_at(folder)
    assert layout is not None
    files, names_file = [folder / name for name in (*layout.train, layout.test)], folder / layout.names_file
    if missing := [file for file in (*files, names_file) if not file.is_file()]:
        raise DataError(f"{folder} looks like CIFAR, but {missing[0].name} is missing")
    if layout.label_bytes:
        lines = names_file.read_text("utf-8-sig", errors="replace").splitlines()
        names = [line.strip() for line in lines if line.strip()]
        if not names:
            raise DataError(f"{names_file} names no class")
        parts = [_read_binary(file, layout.label_bytes) for file in files]
    else:
        names = [text(name) for name in Fields(names_file).sequence(f"{layout.prefix}label_names")]
        parts = [_read_pickled(file, layout.prefix) for file in files]
    return from_parts(parts[:-1], parts[-1:], names, request)
