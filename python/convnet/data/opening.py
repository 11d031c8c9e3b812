"""Opens image files within our own limits, and names the file in any error."""

import struct
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO

from PIL import Image, PngImagePlugin, UnidentifiedImageError

from convnet.data.archives import ImageFile, Member
from convnet.data.formats import PHONE_SUFFIXES, picture_formats
from convnet.errors import DataError

MOST_PIXELS = 300_000_000
MOST_METADATA_BYTES = 256 << 20
# Pillow's plug-ins meet odd metadata with any of these.
_UNREADABLE = (
    *(OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError, ArithmeticError, RuntimeError),
    *(struct.error, zlib.error, Image.DecompressionBombError),
)
_LARGE_PIXELS = 50_000_000
_ONE_LARGE_IMAGE = threading.RLock()


class _OwnLimits:
    """Pillow's limits are global, so the program's are put back when the last of our threads is done."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._other: tuple[int | None, int, int] = (None, MOST_METADATA_BYTES, MOST_METADATA_BYTES)

    def _count(self, change: int) -> None:
        with self._lock:
            self._users += change
            if self._users == max(change, 0):
                now = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY
                Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY = self._other
                self._other = now

    def __enter__(self) -> None:
        self._count(1)

    def __exit__(self, *_: object) -> None:
        self._count(-1)


_own_limits = _OwnLimits()


@contextmanager
def naming(name: str) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        is_phone_photo = Path(name).suffix.lower() in PHONE_SUFFIXES
        cause = "Pillow cannot decode HEIC, so convert it to JPEG" if is_phone_photo else "it is not an image"
        raise DataError(f"cannot read {name}: {cause}") from None
    except _UNREADABLE as error:
        raise DataError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None


@contextmanager
def open_within_limits(source: ImageFile | IO[bytes]) -> Iterator[Image.Image]:
    """Very large images are decoded one at a time, however many threads there are."""
    readable = source.open("rb") if isinstance(source, Member) else source
    with _own_limits, Image.open(readable, formats=picture_formats()) as image:
        pixels = image.width * image.height
        if pixels > MOST_PIXELS:
            raise ValueError(f"it is {image.width}x{image.height}, and the limit is {MOST_PIXELS // 10**6} megapixels")
        with _ONE_LARGE_IMAGE if pixels > _LARGE_PIXELS else nullcontext():
            yield image


@contextmanager
def opened(source: ImageFile | IO[bytes], name: str) -> Iterator[Image.Image]:
    """Pillow decodes late, so the errors of the whole block are given the image's name."""
    with naming(name), open_within_limits(source) as image:
        yield image


def orientation_of(image: Image.Image) -> int:
    """As EXIF numbers it. A block that makes no sense leaves the image as it is stored, as viewers do."""
    image.load()  # which turns a TIFF, and finds a PNG's block
    try:
        orientation = image.getexif().get(0x0112, 1)
    except _UNREADABLE:
        return 1
    return int(orientation) if orientation in range(1, 9) else 1
