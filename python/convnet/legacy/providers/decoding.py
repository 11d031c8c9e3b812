"""Decodes JPEGs in worker processes, straight into memory that the caller shares.

Pillow holds the GIL while it reads a header and hands over the pixels, so threads stop scaling at a few cores.
The memory is an anonymous file, so it does not depend on the size of /dev/shm and cannot be left behind.
"""

import ctypes
import io
import mmap
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from itertools import accumulate
from multiprocessing.connection import wait
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from convnet._common.arguments import Array
from convnet.errors import DataError

_CHANNELS = 3
_IMAGES_PER_TASK = 48
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


@dataclass(frozen=True)
class _Task:
    memory: Path  # the rows of pixels, and after them the JPEGs
    row_bytes: int
    first_row: int
    bounds: list[int]  # of this task's JPEGs, one more than there are
    names: list[str | None]  # None for an image that is left out


def _anonymous_file() -> IO[bytes]:
    # Through the C library, since conda's builds of Python lack os.memfd_create.
    close_on_exec = 1
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"convnet-images", close_on_exec)
    if descriptor < 0:
        raise DataError(f"cannot make memory for the decoded images: {os.strerror(ctypes.get_errno())}")
    return os.fdopen(descriptor, "r+b")


def _start_worker() -> None:
    """The parent answers Ctrl-C for all, and a worker must not outlive a parent that was killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def follow(sentinel: int) -> None:
        wait([sentinel])
        os._exit(1)

    if parent := multiprocessing.parent_process():
        threading.Thread(target=follow, args=(parent.sentinel,), daemon=True).start()


def _decode(task: _Task) -> list[tuple[int, int]]:
    """Each image's height and width. One that is too large for its row is only measured."""
    sizes: list[tuple[int, int]] = []
    with task.memory.open("r+b", buffering=0) as memory:
        for index, name in enumerate(task.names):
            if name is None:
                sizes.append((0, 0))
                continue
            begin, end = task.bounds[index : index + 2]
            jpeg = io.BytesIO(os.pread(memory.fileno(), end - begin, begin))
            try:
                with Image.open(jpeg, formats=["JPEG", "PNG"]) as image:
                    sizes.append((image.height, image.width))
                    if _CHANNELS * image.height * image.width <= task.row_bytes:
                        pixels = (image if image.mode == "RGB" else image.convert("RGB")).tobytes()
                        os.pwrite(memory.fileno(), pixels, (task.first_row + index) * task.row_bytes)
            except _UNREADABLE as error:
                fault = "is not a JPEG" if len(sizes) == index else f"is damaged: {error}"
                raise DataError(f"{name} {fault}") from None
    return sizes


class Decoder:
    def __init__(self, usual_side: int) -> None:
        self._usual_bytes = _CHANNELS * usual_side**2
        self._workers = ProcessPoolExecutor(
            len(os.sched_getaffinity(0)), multiprocessing.get_context("spawn"), _start_worker
        )

    def close(self) -> None:
        self._workers.shutdown(cancel_futures=True)

    def decode(self, given: list[bytes | None], all_names: list[str]) -> tuple[Array, Array]:
        """A row of pixels for each image, with the channels innermost; and each one's height and width.

        The row of an image that is None takes no memory, and its size is 0 by 0.
        """
        jpegs = [jpeg or b"" for jpeg in given]
        names = [None if jpeg is None else name for jpeg, name in zip(given, all_names, strict=True)]
        pixels, sizes = self._decode_into_rows(jpegs, names, self._usual_bytes)
        largest = _CHANNELS * int(sizes.prod(axis=1).max())
        return (pixels, sizes) if largest <= self._usual_bytes else self._decode_into_rows(jpegs, names, largest)

    def _decode_into_rows(self, jpegs: list[bytes], names: list[str | None], row_bytes: int) -> tuple[Array, Array]:
        pixel_bytes = len(jpegs) * row_bytes
        bounds = list(accumulate(map(len, jpegs), initial=pixel_bytes))
        with _anonymous_file() as memory:
            memory.seek(pixel_bytes)
            memory.writelines(jpegs)
            memory.flush()
            path = Path(f"/proc/{os.getpid()}/fd/{memory.fileno()}")
            runs = [(i, i + _IMAGES_PER_TASK) for i in range(0, len(jpegs), _IMAGES_PER_TASK)]
            tasks = [_Task(path, row_bytes, begin, bounds[begin : end + 1], names[begin:end]) for begin, end in runs]
            try:
                futures = [self._workers.submit(_decode, task) for task in tasks]
                # All must be over before the file is closed, since its number may then be given to another.
                for future in futures:
                    future.exception()
                sizes = [size for future in futures for size in future.result()]
            except BrokenProcessPool:
                raise DataError("a process that decodes images has died, perhaps for want of memory") from None
            memory.truncate(pixel_bytes)
            flags = mmap.MAP_SHARED | (0 if None in names else mmap.MAP_POPULATE)
            pixels = np.frombuffer(mmap.mmap(memory.fileno(), pixel_bytes, flags), np.uint8)
        return pixels.reshape(len(jpegs), row_bytes), np.array(sizes, np.int32)
