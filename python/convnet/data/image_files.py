"""Decodes lists of image files, on threads and on ranks."""

import json
import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from convnet import _core
from convnet._common.arguments import Array
from convnet._common.renamed import earlier_keywords
from convnet.data.images import Form, read_image
from convnet.data.storage import runs
from convnet.errors import DataError

Shape = tuple[int, int, int]
Reject = Callable[[str], None]

# What a rank decodes before the ranks meet: little enough that none waits long, and that its memory is used again.
_MOST_FILES_A_TURN = 256
_MOST_BYTES_A_TURN = 16 << 20


def _bytes_of(form: Form) -> int:
    return math.prod(form.shape) * form.scale.dtype.itemsize


def decode(files: Sequence[Path], shape: Shape | Form, reject: Reject) -> Iterator[tuple[int, Array]]:
    """The place and pixels of each file that can be read. Only a few are held at a time."""
    form = shape if isinstance(shape, Form) else Form(shape)

    def attempt(file: Path) -> Array | DataError:
        try:
            return read_image(file, form)
        except DataError as error:
            return error

    threads = len(os.sched_getaffinity(0))
    with ThreadPoolExecutor(threads) as pool:
        for run in runs(len(files), _bytes_of(form) // threads):
            for place, result in enumerate(pool.map(attempt, files[run]), run.start):
                if isinstance(result, DataError):
                    reject(str(result))
                else:
                    yield place, result


@earlier_keywords(team="world")
def decode_in_shares(
    files: Sequence[Path], shape: Shape | Form, reject: Reject, world: _core.ProcessGroup
) -> Iterator[tuple[list[int], Array]]:
    """The same in pieces of several images, and on every rank, though each file is read by only one."""
    if world.size == 1:
        yield from (([place], pixels[None]) for place, pixels in decode(files, shape, reject))
        return
    form = shape if isinstance(shape, Form) else Form(shape)
    turn = world.size * max(1, min(_MOST_FILES_A_TURN, _MOST_BYTES_A_TURN // _bytes_of(form)))
    for begin in range(0, len(files), turn):
        count = min(turn, len(files) - begin)
        first, end = (begin + count * rank // world.size for rank in (world.rank, world.rank + 1))
        own_note, own_pixels = _decode_own(files[first:end], first, form, world)
        for rank in range(world.size):
            places, faults = json.loads(world.text_of(rank, own_note))
            pixels = world.bytes_of(rank, own_pixels if rank == world.rank else b"")
            for fault in faults:
                reject(fault)
            yield places, np.frombuffer(pixels, form.scale.dtype).reshape(-1, *form.shape)


def _decode_own(files: Sequence[Path], first: int, form: Form, world: _core.ProcessGroup) -> tuple[str, bytes]:
    faults: list[str] = []
    decoded: dict[int, Array] = {}
    world.together(lambda: decoded.update(decode(files, form, faults.append)))
    note = json.dumps([[first + place for place in decoded], faults])
    return note, b"".join(pixels.tobytes() for pixels in decoded.values())
