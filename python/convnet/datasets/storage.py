"""Builds arrays piece by piece: in memory if they are small, and else in a file that is mapped.

The kernel reads a mapped file's pages as training asks for them and drops them when memory is short, so the same
loop, with the same shuffle, serves a set of any size.
"""

import math
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from convnet._arguments import Array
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


def join(pieces: Iterable[Array], most_rows: int, row_shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """The pieces one after another, as `dtype` and in C order."""
    if most_rows * math.prod(row_shape) * dtype.itemsize > MOST_BYTES_IN_MEMORY:
        return _join_on_disk(pieces, row_shape, dtype)
    whole, rows = np.empty((most_rows, *row_shape), dtype), 0
    for piece in pieces:
        whole[rows : rows + len(piece)] = piece
        rows += len(piece)
    return whole[:rows]


def _join_on_disk(pieces: Iterable[Array], row_shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    # Not in /tmp, which is often memory. The file has no name, so it goes with the process however that ends.
    folder, rows = cache_folder(), 0
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            for piece in pieces:
                file.write(np.ascontiguousarray(piece, dtype).tobytes())
                rows += len(piece)
            file.flush()
            return np.memmap(file, dtype, "r", shape=(rows, *row_shape)) if rows else np.empty((0, *row_shape), dtype)
    except OSError as error:
        if error.errno is None:  # a decoder's, from the pieces
            raise
        raise DataError(
            f"cannot keep a large data set in {folder}: {error.strerror}; set CONVNET_CACHE to a folder with room"
        ) from None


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
