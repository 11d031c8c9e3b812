"""A set's files, with their labels and their side of the split. Nothing here opens an image."""

from __future__ import annotations

import os
import warnings
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any, overload

import numpy as np

from convnet._common.arguments import Array
from convnet.data.cases import Request
from convnet.data.folder_tree import plain_text, some_of
from convnet.data.tasks import Task


@dataclass(frozen=True, eq=False)
class Files(Sequence[Path]):
    """Names are kept as text, since a million paths would take far more time and memory."""

    root: Path
    names: list[str]  # relative to the root
    labels: Array  # an int32 for each file, or a row of floats: its labels as 0 or 1, or its targets as they were given
    masks: list[str] | None = None  # in place of labels; also relative to the root

    def __len__(self) -> int:
        return len(self.names)

    @overload
    def __getitem__(self, place: int) -> Path: ...
    @overload
    def __getitem__(self, place: slice) -> list[Path]: ...
    def __getitem__(self, place: Any) -> Any:
        names = self.names[place]
        return [self.root / name for name in names] if isinstance(place, slice) else self.root / names

    def where(self, wanted: Array) -> Files:
        flags = wanted.tolist()
        masks = None if self.masks is None else list(compress(self.masks, flags))
        return replace(self, names=list(compress(self.names, flags)), labels=self.labels[wanted], masks=masks)

    def places(self) -> tuple[list[bytes], Array | None]:
        """The paths to read. If those are archives, also each image's archive, offset and bytes."""
        start = f"{self.root.absolute()}/"
        return [os.fsencode(name if name.startswith("/") else start + name) for name in self.names], None

    def fingerprint(self) -> str:
        """The same on every machine, wherever the folder is."""
        names = "\0".join(self.names).encode(errors="surrogateescape")
        return f"{len(self)} {zlib.crc32(self.labels.tobytes(), zlib.crc32(names))}"


@dataclass(frozen=True)
class Listing:
    train: Files
    validation: Files  # which may be empty
    class_names: list[str]  # or those of the targets
    is_held_out: bool  # the set has no validation part of its own
    task: Task = field(default_factory=Task)
    passed_over: Sequence[str] = ()  # notes of what is not data; what may have been is warned of


def held_out_by_name(names: Iterable[str], share: float) -> Array:
    """Whether each file is held out. That follows from its name alone, whatever its suffix, class and neighbours.

    Stored runs depend on these very numbers.
    """
    stems = (plain_text(name.rpartition(".")[0] or name).encode() for name in names)
    bits = np.fromiter(map(zlib.crc32, stems), np.uint64)
    for _ in range(3):  # a CRC alone keeps the pattern of numbered names
        bits *= np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(32)
    return np.asarray(bits >> np.uint64(11) < share * 2.0**53)


def split(files: Files, keys: Iterable[str], class_names: list[str], request: Request) -> tuple[Files, Files]:
    """Into those to train on and those that are held out. `keys` has each file's name within its class or table."""
    is_held = request.validation_mask(files.labels) if request.by_position else held_out_by_name(keys, request.held_out)
    train, tests = files.where(~is_held), files.where(is_held)
    has_classes = files.labels.ndim == 1 and files.masks is None and not request.only_tests
    if has_classes and (untaught := [class_names[label] for label in np.setdiff1d(tests.labels, train.labels)]):
        warnings.warn(f"all images of {some_of(untaught)} are held out; add more, or lower --held-out", stacklevel=1)
    return train, tests
