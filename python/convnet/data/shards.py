"""WebDataset shards: tar archives in which the files of a sample, such as 0001.jpg and 0001.cls, follow each other."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from convnet import _core
from convnet._common.arguments import Array
from convnet.data.archives import Member
from convnet.data.arrays import numbered_labels
from convnet.data.cases import Request
from convnet.data.class_names import as_number
from convnet.data.folder_tree import Folder, counted, is_visible, some_of, warn_of_other_files
from convnet.data.formats import image_suffixes
from convnet.data.listing import Files, Listing, split
from convnet.data.split_names import TESTING, TRAINING, part_named
from convnet.data.tasks import CLASSIFY
from convnet.errors import DataError

_LABEL_SUFFIX = "cls"
_MOST_LABEL_BYTES = 1000
_SHARDS_AT_ONCE = 8


def is_shard(name: str) -> bool:
    return name.lower().endswith(".tar")


@dataclass(frozen=True, eq=False)
class _Members(Files):
    """Each name is that of its shard and then its own."""

    shards: Sequence[str] = ()  # relative to the root
    extents: Array = field(default_factory=lambda: np.empty((0, 3), np.int64))  # its shard, offset and bytes

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return [self[each] for each in range(len(self))[place]]
        number, offset, size = self.extents[place].tolist()
        shard = self.shards[number]
        return Member(self.root / shard, self.names[place][len(shard) + 1 :], offset, size)

    def where(self, wanted: Array) -> _Members:
        kept = super().where(wanted)
        return replace(self, names=kept.names, labels=kept.labels, extents=self.extents[wanted])

    def places(self) -> tuple[list[bytes], Array | None]:
        return [os.fsencode(self.root.absolute() / shard) for shard in self.shards], self.extents


def _samples(index: list[tuple[bytes, int, int]]) -> Iterator[tuple[str, list[tuple[str, int, int]]]]:
    """Each one's key, and its files' suffixes, offsets and sizes. The key ends at the first dot of the file's name."""

    def parts() -> Iterator[tuple[str, tuple[str, int, int]]]:
        for name, offset, size in index:
            folder, slash, own = os.fsdecode(name).rpartition("/")
            if is_visible(own):
                stem, _, suffix = own.partition(".")
                yield folder + slash + stem, (suffix, offset, size)

    return ((key, [file for _, file in group]) for key, group in groupby(parts(), lambda part: part[0]))


def _indexes(root: Path, shards: Sequence[str]) -> Iterator[list[tuple[bytes, int, int]]]:
    with ThreadPoolExecutor(_SHARDS_AT_ONCE) as pool:
        for first in range(0, len(shards), _SHARDS_AT_ONCE):
            yield from pool.map(_core.index_tar, [root / shard for shard in shards[first : first + _SHARDS_AT_ONCE]])


def _read_part(root: Path, shards: Sequence[str], request: Request, unread: Counter[str]) -> _Members:
    """With the labels as they are written."""
    pictures = image_suffixes()
    names: list[str] = []
    labels: list[str] = []
    extents = [np.empty((0, 3), np.int64)]
    for number, (shard, index) in enumerate(zip(shards, _indexes(root, shards), strict=True)):
        rows = []
        with (root / shard).open("rb", buffering=0) as file:
            for key, files in _samples(index):
                images = [each for each in files if f".{each[0].rpartition('.')[2].lower()}" in pictures]
                classes = [each for each in files if each[0].lower() == _LABEL_SUFFIX and each[2] <= _MOST_LABEL_BYTES]
                unread.update(each[0] for each in files if each not in images and each not in classes)
                if not images and not classes:
                    continue
                texts = [
                    os.pread(file.fileno(), size, at).decode("utf-8-sig", "replace").strip() for _, at, size in classes
                ]
                if len(images) != 1 or len(texts) != 1 or not texts[0]:
                    request.reject(
                        f"{root / shard}: '{key}' has {some_of([f'.{each[0]}' for each in files])}, but a WebDataset "
                        "sample needs one image and its class in .cls, side by side (any other archive must be "
                        "unpacked first)"
                    )
                    continue
                names.append(f"{shard}/{key}.{images[0][0]}")
                labels.append(texts[0])
                rows.append((number, *images[0][1:]))
        extents.append(np.array(rows, np.int64).reshape(-1, 3))
    return _Members(root, names, np.array(labels, str), None, shards, np.concatenate(extents))


def _parts(shards: Sequence[str]) -> tuple[list[str], list[str], list[str]]:
    """Those to train on, those for tests, and the rest."""
    words = [part_named(shard[: -len(".tar")]) or "" for shard in shards]
    tested = next((word for word in TESTING if word in words), "none")
    trained = {word for word in words if word in TRAINING} or {"" if "" in words else tested}
    train = [shard for shard, word in zip(shards, words, strict=True) if word in trained]
    tests = [shard for shard, word in zip(shards, words, strict=True) if word == tested and word not in trained]
    return train, tests, sorted({*shards} - {*train, *tests})


def _numbered(parts: list[_Members], request: Request) -> tuple[list[_Members], list[str]]:
    texts, inverse = np.unique(np.concatenate([part.labels for part in parts]), return_inverse=True)
    numbers = [as_number(text) for text in texts.tolist()]
    values = np.split((texts if None in numbers else np.array(numbers))[inverse], [len(parts[0])])
    titles = [f"the {kind} shards in {parts[0].root}" for kind in ("training", "test")]
    labels, names = numbered_labels(titles, values, request)
    return [replace(part, labels=own).where(own >= 0) for part, own in zip(parts, labels, strict=True)], names


def list_shards(root: Path, shards: Sequence[str], request: Request) -> Listing:
    """`shards` are relative to `root`."""
    if request.task is not None and request.task.kind != CLASSIFY:
        raise DataError(f"shards give one class for each image, which does not suit the task {request.task.kind}")
    *chosen, spare = _parts(shards)
    if spare:
        warnings.warn(f"passed over {counted(len(spare), 'shard')} of another part: {some_of(spare)}", stacklevel=1)
    unread = Counter[str]()
    parts = [_read_part(root, part, request, unread) for part in chosen]
    if not parts[0]:
        raise DataError(
            f"{root / chosen[0][0]} holds no image with its class; any other archive must be unpacked first"
        )
    (members, given_tests), class_names = _numbered(parts, request)
    keys = (
        name[len(members.shards[shard]) + 1 :] for name, shard in zip(members.names, members.extents[:, 0], strict=True)
    )
    train, tests = (members, given_tests) if chosen[1] else split(members, keys, class_names, request)
    notes = [f"{counted(count, f'.{suffix} file')} in the shards" for suffix, count in unread.most_common()]
    return Listing(train, tests, class_names, not chosen[1], passed_over=notes)


def find_shards(tree: Folder, request: Request) -> Listing | None:
    """None if it has none, at any depth."""
    folders = list(tree.all_folders())
    shards = [str((f.path / name).relative_to(tree.path)) for f in folders for name in f.others if is_shard(name)]
    if not shards:
        return None
    warn_of_other_files([replace(f, others=[name for name in f.others if not is_shard(name)]) for f in folders])
    if tree.count:
        warnings.warn(f"passed over {counted(tree.count, 'image')} beside the shards in {tree.path}", stacklevel=1)
    return list_shards(tree.path, shards, request)
