"""Images that stay in their files, and are decoded each time that a net takes them. docs/streaming.md has the rules."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from convnet import _core
from convnet._common.arguments import Array
from convnet.data.images import centre, to_rgb
from convnet.data.opening import opened
from convnet.errors import DataError

Shape = tuple[int, int, int]

_MOST_THREADS = 16  # Pillow holds the GIL for a part of each image, so more gain nothing


@dataclass(frozen=True)
class ImageList:
    """Whole files, or members of archives."""

    paths: Sequence[str]
    members: Array | None = None  # for each image: the index of its path, its offset and its bytes

    def __len__(self) -> int:
        return len(self.paths if self.members is None else self.members)

    @contextmanager
    def opened(self, index: int) -> Iterator[Image.Image]:
        if self.members is None:
            with opened(Path(self.paths[index]), self.paths[index]) as image:
                yield image
            return
        archive, offset, size = self.members[index].tolist()
        name = f"the image at byte {offset} of {self.paths[archive]}"
        try:
            with Path(self.paths[archive]).open("rb") as file:
                content = os.pread(file.fileno(), size, offset)
        except OSError as error:
            raise DataError(f"cannot read {name}: {error.strerror}") from None
        with opened(io.BytesIO(content), name) as image:
            yield image


def _decode(images: ImageList, shape: Shape, index: int, box: _core.RandomBox | None) -> Array:
    channels, height, width = shape
    with images.opened(index) as stored:
        if box is None:
            stored.draft(None, (2 * max(height, width),) * 2)
            image = centre(to_rgb(stored), width, height, Image.Resampling.BICUBIC)
        else:
            whole = to_rgb(stored)
            image = whole.resize(box.size, Image.Resampling.BICUBIC, box.corners(*whole.size))
    pixels = np.asarray(image.convert("L" if channels == 1 else "RGB"))
    return np.ascontiguousarray(pixels.reshape(image.height, image.width, channels).transpose(2, 0, 1))


def to_core(images: ImageList, shape: Shape) -> _core.ImageFiles:
    threads = min(len(os.sched_getaffinity(0)), _MOST_THREADS)
    paths = [os.fsencode(path) for path in images.paths]
    return _core.ImageFiles(paths, images.members, shape, "uint8", partial(_decode, images, shape), threads)
