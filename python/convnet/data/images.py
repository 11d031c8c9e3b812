"""Reads image files as a viewer would show them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from convnet._common.arguments import Array
from convnet.errors import DataError

# Pillow knows these, but they are not pictures or need another program.
_NOT_PICTURES = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
# Pillow needs a plug-in for these. They are photos all the same, and must not be passed over in silence.
_PHONE_SUFFIXES = {".heic", ".heif"}
_MODES = {1: "L", 3: "RGB"}


@cache
def _formats() -> list[str]:
    Image.init()
    return [kind for kind in Image.OPEN if kind not in _NOT_PICTURES]


def is_visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX", "@eaDir"))


def image_files(folder: Path) -> list[Path]:
    """At any depth, in order. Hidden files, and files of other kinds, are passed over."""
    suffixes = {suffix for suffix, kind in Image.registered_extensions().items() if kind in _formats()}
    suffixes |= _PHONE_SUFFIXES
    files = (file for file in folder.rglob("*") if file.suffix.lower() in suffixes and not file.is_dir())
    return sorted(file for file in files if all(map(is_visible, file.relative_to(folder).parts)))


@contextmanager
def opened(source: Path | IO[bytes], name: str) -> Iterator[Image.Image]:
    """Pillow decodes late, so the errors of the whole block are given the image's name."""
    try:
        with Image.open(source, formats=_formats()) as image:
            yield image
    except UnidentifiedImageError:
        is_phone_photo = Path(name).suffix.lower() in _PHONE_SUFFIXES
        cause = "Pillow cannot decode HEIC, so convert it to JPEG" if is_phone_photo else "it is not an image"
        raise DataError(f"cannot read {name}: {cause}") from None
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise DataError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None


def to_rgb(image: Image.Image) -> Image.Image:
    """Upright, in 8 bits, and on white where it is transparent."""
    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith("I"):  # 16-bit grey, which convert() would clip
        upright = Image.fromarray(np.rint(np.clip(np.asarray(upright), 0, 65535) / 257).astype(np.uint8))
    if upright.has_transparency_data:
        upright = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright.convert("RGBA"))
    return upright.convert("RGB")


def centre(image: Image.Image, width: int, height: int, shrinking: Image.Resampling) -> Image.Image:
    """Scales the image until it just covers `width` by `height`, and cuts that out of the middle."""
    scale = max(width / image.width, height / image.height)
    full_width, full_height = round(image.width * scale), round(image.height * scale)
    # Only the part that is kept is resized, so a long thin picture never becomes huge.
    left, top = (full_width - width) // 2, (full_height - height) // 2
    box = (
        left * image.width / full_width,
        top * image.height / full_height,
        (left + width) * image.width / full_width,
        (top + height) * image.height / full_height,
    )
    return image.resize((width, height), shrinking if scale < 1 else Image.Resampling.BICUBIC, box)


def read_image(file: Path, shape: tuple[int, int, int]) -> Array:
    """Bytes of (channels, height, width). Training and prediction both read through this."""
    channels, height, width = shape
    if channels not in _MODES:
        raise DataError(f"image files give 1 or 3 channels, but the net takes {channels}")
    with opened(file, str(file)) as stored:
        # A large JPEG decodes several times faster at a fraction of its size. Twice what is needed keeps the detail.
        stored.draft(None, (2 * max(height, width),) * 2)
        image = centre(to_rgb(stored), width, height, Image.Resampling.BICUBIC).convert(_MODES[channels])
    return np.asarray(image).reshape(height, width, channels).transpose(2, 0, 1)
