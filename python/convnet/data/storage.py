"""Builds arrays piece by piece: in memory if they are small, and else in a file that is mapped.

The kernel reads a mapped file's pages as training asks for them and drops them when memory is short, so the same
loop, with the same shuffle, serves a set of any size.
"""

import math
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np

from convnet import _core
from convnet._common.arguments import Array
from convnet._common.renamed import earlier_keywords
from convnet.distributed.machine_file import open_first_of_machine
from convnet.errors import DataError

MOST_BYTES_IN_MEMORY = 512 << 20
PIECE_BYTES = 4 << 20


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def cache_folder() -> Path:
    if own := os.environ.get("CONVNET_CACHE"):
        return Path(own).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "convnet"


def runs(count: int, bytes_each: int) -> Iterator[slice]:
    """Cuts `count` things into pieces of a convenient size."""
    step = max(1, PIECE_BYTES // max(1, bytes_each))
    return (slice(begin, min(begin + step, count)) for begin in range(0, count, step))


def case_runs(cases: Array) -> Iterator[slice]:
    return runs(len(cases), cases[:1].nbytes)


@earlier_keywords(team="world")
def join(
    pieces: Iterable[Array],
    most_rows: int,
    row_shape: tuple[int, ...],
    dtype: np.dtype[Any],
    world: _core.ProcessGroup | None = None,
) -> Array:
    """The pieces one after another, as `dtype` and in C order. All ranks of `world` give the same pieces."""
    if most_rows * math.prod(row_shape) * dtype.itemsize > MOST_BYTES_IN_MEMORY:
        return _join_on_disk(pieces, row_shape, dtype, world or _core.ProcessGroup.alone())
    whole, rows = np.empty((most_rows, *row_shape), dtype), 0
    for piece in pieces:
        whole[rows : rows + len(piece)] = piece
        rows += len(piece)
    return whole[:rows]


@contextmanager
def _naming(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"cannot keep a large data set in {folder}: {error.strerror}; set CONVNET_CACHE to a folder with room"
        ) from None


def _nameless_file(folder: Path) -> IO[bytes]:
    """It goes with the process, however that ends."""
    with _naming(folder):
        folder.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=folder, buffering=0)


def _join_on_disk(
    pieces: Iterable[Array], row_shape: tuple[int, ...], dtype: np.dtype[Any], world: _core.ProcessGroup
) -> Array:
    folder, rows = cache_folder(), 0  # and not /tmp, which is often memory
    with ExitStack() as files:
        made: list[IO[bytes]] = []
        world.together(lambda: made.append(_nameless_file(folder)))
        own = files.enter_context(made.pop())
        borrowed = open_first_of_machine(own, world)
        file = own if borrowed is None else files.enter_context(borrowed)

        @_naming(folder)
        def write(piece: Array) -> None:
            left = np.ascontiguousarray(piece, dtype).reshape(-1).view(np.uint8)
            while file is own and left.size:
                left = left[own.write(left.data) :]

        for piece in pieces:
            world.together(partial(write, piece))
            rows += len(piece)
        with _naming(folder):
            return np.memmap(file, dtype, "r", shape=(rows, *row_shape)) if rows else np.empty((0, *row_shape), dtype)


def read_array(stream: Readable, shape: tuple[int, ...], dtype: np.dtype[Any], name: str) -> Array:
    """The stream's next bytes, as an array in C order."""
    count = math.prod(shape)

    def pieces() -> Iterator[Array]:
        for run in runs(count, dtype.itemsize):
            wanted = (run.stop - run.start) * dtype.itemsize
            if len(data := stream.read(wanted)) < wanted:
                raise DataError(f"{name} is cut short: its header promises {'x'.join(map(str, shape))} values")
            yield np.frombuffer(data, dtype)

    return join(pieces(), count, (), dtype).reshape(shape)
