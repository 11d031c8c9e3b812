"""Mask files as class numbers, and a net's maps as mask files."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from convnet._common.arguments import Array
from convnet.data.folder_tree import counted, some_of
from convnet.data.images import Bands, Form, centre_box, fitted, padded_box, picture_in, upright_size
from convnet.errors import DataError

MOST_MASK_CLASSES = 256
_WHITE = 255
_LARGEST_NUMBER = 127  # above it, values are shades that were chosen to be seen
_ASPECT_TOLERANCE = 0.02


def _values_in(file: Path) -> tuple[Array, bool]:
    """One whole number for each pixel, and whether soft edges had to be cut."""
    with picture_in(file) as picture:
        if isinstance(picture, Bands):
            values = picture.values
            if values.shape[2] > 1 or (values % 1).any() or values.min() < 0:
                raise ValueError("a mask holds one whole number from 0 for each pixel")
            return values[..., 0].astype(np.int32), False
        if picture.mode not in ("P", "L"):
            colours = np.asarray(picture.convert("RGBA"), np.int32)
            is_drawn = np.ptp(colours[..., :3]) > 0 or colours[..., 3].min() == _WHITE  # or else only opacity differs
            colours = colours[..., :3] * (colours[..., 3:] > 0) if is_drawn else colours[..., 3:].repeat(3, axis=2)
            red, green, blue = colours.transpose(2, 0, 1)
            values = np.where((red == green) & (green == blue), red, 1 << 24 | red << 16 | green << 8 | blue)
        else:
            values = np.asarray(picture, np.int32)
            if picture.mode == "P":
                return values, False
    # Black and white, with the shades that JPEG or smooth resizing leaves at the edges.
    shades = np.bincount(values.ravel()) if values.max() <= _WHITE else np.zeros(1)
    is_soft = np.count_nonzero(shades) > 8 and shades[:32].sum() + shades[224:].sum() > 0.5 * values.size
    is_soft = is_soft and shades[224:].sum() > shades[32:224].max(initial=0) and np.count_nonzero(shades[32:]) > 4
    return (np.where(values > _LARGEST_NUMBER, _WHITE, 0), True) if is_soft else (values, False)


def read_mask(file: Path, image: Path, form: Form) -> tuple[Array, bool]:
    """Its values where the form puts the image's pixels, as (1, height, width)."""
    values, is_soft = _values_in(file)
    (width, height), (down, across) = upright_size(image), values.shape
    if abs(across * height - down * width) > _ASPECT_TOLERANCE * down * width + max(width, height):
        raise DataError(f"{file} is {across}x{down}, but its image is {width}x{height}")
    whole = Image.fromarray(values.astype(np.int32))
    if (across, down) != (width, height):  # so that both are cut alike
        whole = whole.resize((width, height), Image.Resampling.NEAREST)
    return np.asarray(fitted(whole, form, Image.Resampling.NEAREST))[None], is_soft


class MaskCodes:
    """Gives each value a byte as it is first met, since the classes are known only once every mask has been read."""

    def __init__(self, known: Sequence[int]) -> None:
        self._codes = {value: code for code, value in enumerate(known)}
        self._is_fixed = bool(known)
        self._softened: list[Path] = []

    def coded(self, values: Array, is_soft: bool, file: Path) -> Array:
        self._softened += [file] * is_soft
        found, places = np.unique(values, return_inverse=True)
        if (
            self._is_fixed
            and {*self._codes, *found.tolist()} <= {0, 1, _WHITE}
            and max(len(self._codes), len(found)) < 3
        ):
            return np.asarray(values > 0, np.uint8)  # 1 and 255 both mean "here"
        new = [value for value in found.tolist() if value not in self._codes]
        if new and self._is_fixed:
            raise DataError(f"{file} holds {_name(new[0])}, which the net's training masks did not")
        if len(self._codes) + len(new) > MOST_MASK_CLASSES:
            raise DataError(f"with {file} the masks hold over {MOST_MASK_CLASSES} values; each must stand for a class")
        self._codes |= {value: code for code, value in enumerate(new, len(self._codes))}
        return np.array([self._codes[value] for value in found.tolist()], np.uint8)[places].reshape(values.shape)

    def finish(self) -> tuple[tuple[int, ...], Array]:
        """The value of each class, and the class of each code. Small numbers stay the classes' own."""
        values = sorted({0, *self._codes})
        if not self._is_fixed and values[-1] <= _LARGEST_NUMBER:
            values = list(range(max(values[-1], 1) + 1))
        elif not self._is_fixed and values[-1] == _WHITE and len(values) > 2 and values[-2] <= len(values) + 32:
            warnings.warn(
                f"the masks hold {some_of(values[:-1])} and also 255, which becomes class {len(values) - 1}; "
                "no pixel is ignored, and 1 and 255 are two classes",
                stacklevel=1,
            )
        if self._softened:
            warnings.warn(
                f"cut the soft edges of {counted(len(self._softened), 'mask')} at one half: {some_of(self._softened)}",
                stacklevel=1,
            )
        return tuple(values), np.array([values.index(value) for value in self._codes], np.uint8)


def _name(value: int) -> str:
    return f"#{value & 0xFFFFFF:06x}" if value >> 24 == 1 else str(value)


def class_names_of(values: Iterable[int]) -> list[str]:
    return [_name(value) for value in values]


def classes_of(maps: Array, threshold: float) -> Array:
    """From (..., maps, height, width). One map is the score of class 1."""
    return np.asarray(maps[..., 0, :, :] > threshold if maps.shape[-3] == 1 else maps.argmax(axis=-3), np.uint8)


def _extent(size: tuple[int, int], form: Form) -> Iterator[float]:
    """Where the whole of an image lies in its stored form, which may be beyond the edges."""
    _, height, width = form.shape
    if form.fit == "crop":
        left, top, right, bottom = centre_box(size, width, height)
        across, down = width / (right - left), height / (bottom - top)
        yield from (-left * across, -top * down, (size[0] - left) * across, (size[1] - top) * down)
    else:
        yield from padded_box(size, width, height) if form.fit == "pad" else (0, 0, width, height)


def mask_at_own_size(maps: Array, size: tuple[int, int], form: Form, threshold: float) -> tuple[Array, bool]:
    """From the maps of the centre crop. Also whether the net saw all of the image; the rest is class 0."""
    _, down, across = maps.shape
    top, left = (form.shape[1] - down) // 2, (form.shape[2] - across) // 2
    box = tuple(edge - start for edge, start in zip(_extent(size, form), (left, top) * 2, strict=True))

    def resized(scores: Array, fill: float) -> Array:
        image = Image.fromarray(np.ascontiguousarray(scores, np.float32))
        return np.asarray(image.transform(size, Image.Transform.EXTENT, box, Image.Resampling.BILINEAR, fillcolor=fill))

    # One map at a time, since a photo's maps could fill the memory.
    best = np.full(size[::-1], threshold, np.float32) if len(maps) == 1 else resized(maps[0], np.inf)
    classes = np.zeros(size[::-1], np.uint8)
    for number, scores in enumerate(maps if len(maps) == 1 else maps[1:], start=1):
        own = resized(scores, -np.inf)
        classes[own > best] = number
        best = np.maximum(best, own)
    return classes, min(box[:2]) > -0.5 and box[2] < across + 0.5 and box[3] < down + 0.5
