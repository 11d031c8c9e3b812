"""Mask files as class numbers."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image

from convnet._common.arguments import Array
from convnet.data.folder_tree import counted, some_of
from convnet.data.images import Bands, Form, fitted, picture_in, upright_size
from convnet.data.tasks import COLOUR, IGNORED, WHITE, Task, are_class_numbers, value_name
from convnet.errors import DataError

MOST_MASK_CLASSES = 256
_LARGEST_NUMBER = 127  # above it, scattered values are shades that were chosen to be seen
_ASPECT_TOLERANCE = 0.02
_LEAST_BESIDE_IGNORED = 0.02  # of 255's pixels. Numbers that have fewer may be specks in black and white masks
_RARE_SHADE = 1e-3  # of all pixels
_LOSSY = "JPEG changes the values of masks, which PNG keeps"


@dataclass(frozen=True)
class Mask:
    values: Array  # one whole number for each pixel
    is_soft: bool = False  # its edges had to be cut
    palette: Mapping[int, int] = field(default_factory=dict)  # the colour of each value, if those are indices


class PalettesDiffer(Exception):  # noqa: N818
    """Two masks give one index different colours, so the indices are not the classes."""


def _colour_values(image: Image.Image) -> Array:
    """A grey is its shade."""
    colours = np.asarray(image.convert("RGBA"), np.int32)
    is_drawn = np.ptp(colours[..., :3]) > 0 or colours[..., 3].min() == WHITE  # or else only opacity differs
    colours = colours[..., :3] * (colours[..., 3:] > 0) if is_drawn else colours[..., 3:].repeat(3, axis=2)
    red, green, blue = colours.transpose(2, 0, 1)
    return np.asarray(np.where((red == green) & (green == blue), red, COLOUR | red << 16 | green << 8 | blue))


def _has_soft_edges(values: Array) -> bool:
    """Black and white, with the shades that JPEG or smooth resizing leaves between them."""
    shades = np.bincount(values.ravel()) if values.max() <= WHITE else np.zeros(1)
    if np.count_nonzero(shades) <= 8 or shades[:32].sum() + shades[224:].sum() <= 0.5 * values.size:
        return False
    if shades[224:].sum() <= shades[32:224].max(initial=0) or np.count_nonzero(shades[32:]) <= 4:
        return False
    # Classes of such numbers would fill areas.
    inner = values[:-1, :-1]
    is_flat = ((inner == values[1:, :-1]) & (inner == values[:-1, 1:]))[(inner >= 32) & (inner < 224)]
    return bool(2 * np.count_nonzero(is_flat) <= is_flat.size)


def _mask_in(file: Path, by_colour: bool) -> Mask:
    with picture_in(file) as picture:
        if isinstance(picture, Bands):
            values = picture.values
            if values.shape[2] > 1 or (values % 1).any() or values.min() < 0:
                raise ValueError("a mask holds one whole number from 0 for each pixel")
            return Mask(values[..., 0].astype(np.int32))
        if picture.mode == "P" and not by_colour:
            indices, colours = np.asarray(picture, np.int32), bytes(picture.getpalette() or ())
            return Mask(
                indices, palette={n: int.from_bytes(colours[3 * n : 3 * n + 3], "big") for n in _found(indices)}
            )
        values = np.asarray(picture, np.int32) if picture.mode == "L" else _colour_values(picture)
    return Mask(np.where(values > _LARGEST_NUMBER, WHITE, 0), True) if _has_soft_edges(values) else Mask(values)


def _is_jpeg(file: Path) -> bool:
    return file.suffix.lower() in (".jpg", ".jpeg")


def _found(values: Array) -> list[int]:
    is_small = values.max() <= WHITE
    return list((np.flatnonzero(np.bincount(values.ravel())) if is_small else np.unique(values)).tolist())


def _looked_up(values: Array, table: Mapping[int, int]) -> Array:
    """As bytes. The table has every value."""
    keys = sorted(table)
    return np.array([table[key] for key in keys], np.uint8)[np.searchsorted(keys, values)]


def read_mask(file: Path, image: Path, form: Form | None, by_colour: bool) -> Mask:
    """With its values where the form puts the image's pixels, or without one at the image's own size."""
    mask = _mask_in(file, by_colour)
    (width, height), (down, across) = upright_size(image), mask.values.shape
    if abs(across * height - down * width) > _ASPECT_TOLERANCE * down * width + max(width, height):
        raise DataError(f"{file} is {across}x{down}, but its image is {width}x{height}")
    whole = Image.fromarray(mask.values.astype(np.int32))
    if (across, down) != (width, height):  # so that both are cut alike
        whole = whole.resize((width, height), Image.Resampling.NEAREST)
    return replace(mask, values=np.asarray(whole if form is None else fitted(whole, form, Image.Resampling.NEAREST)))


def _classes_of(task: Task) -> dict[int, int]:
    """By the value in a file."""
    classes = {value: number for number, value in enumerate(task.mask_values)}
    if task.mask_values in ((0, 1), (0, WHITE)):
        classes |= {1: 1, WHITE: 1}  # both mean "here"
    return classes | dict.fromkeys(task.ignored_values, IGNORED)


def own_classes(file: Path, image: Path, task: Task) -> Array:
    """At the image's own size."""
    values = read_mask(file, image, None, task.by_colour).values
    # Shrinking can lose a value altogether, so that the set never met it.
    classes = _classes_of(task)
    return _looked_up(values, {value: classes.get(value, IGNORED) for value in _found(values)})


class MaskCodes:
    """Gives each value a byte as it is first met, since the classes are known only once every mask has been read."""

    def __init__(self, task: Task, ignored: tuple[int, ...] | None) -> None:
        """`ignored` is what the user named. A task that has its values keeps them."""
        self._is_fixed = bool(task.mask_values)
        self._task = task.ignoring(ignored or ())
        self._chooses_ignored = ignored is None
        self._codes: dict[int, int] = {}
        self._pixels = np.zeros(MOST_MASK_CLASSES, np.int64)  # of each code
        self._softened: list[Path] = []
        self._lossy: list[Path] = []
        self._palette: dict[int, tuple[int, Path]] = {}
        self._has_one_beside_white = False

    def coded(self, mask: Mask, file: Path) -> Array:
        for index, colour in mask.palette.items():
            if (first := self._palette.setdefault(index, (colour, file)))[0] != colour:
                raise PalettesDiffer(f"the palettes of {first[1]} and {file} give the index {index} different colours")
        found = _found(mask.values)
        has_both = {1, WHITE} <= {*found} - {*self._task.ignored_values}
        if self._is_fixed:
            if new := sorted({*found} - _classes_of(self._task).keys()):
                raise DataError(
                    f"{file} holds {value_name(new[0])}, which the net's training masks did not; "
                    "if such pixels do not count, name it in --ignore-label"
                )
            if has_both and len(self._task.mask_values) == 2:
                raise DataError(f"{file} holds both 1 and 255; if the 255s do not count, pass --ignore-label 255")
        if len({*self._codes, *found}) > MOST_MASK_CLASSES:
            cause = f", and {_LOSSY}" if _is_jpeg(file) else ""
            raise DataError(
                f"with {file} the masks hold over {MOST_MASK_CLASSES} values; each must stand for a class{cause}"
            )
        for value in found:
            self._codes.setdefault(value, len(self._codes))
        self._softened += [file] * mask.is_soft
        self._lossy += [file] * (_is_jpeg(file) and not mask.is_soft and len(found) > 2)
        self._has_one_beside_white |= has_both
        coded = _looked_up(mask.values, {value: self._codes[value] for value in found})
        self._pixels += np.bincount(coded.ravel(), minlength=MOST_MASK_CLASSES)
        return coded

    def finish(self) -> tuple[Task, Array]:
        """With the value of each class; and the class of each code."""
        task = self._task if self._is_fixed else self._new_task()
        if task.ignored_values and len(task.mask_values) > IGNORED:
            raise DataError(f"masks with ignored pixels can have at most {IGNORED} classes")
        if self._softened:
            warnings.warn(
                f"cut the soft edges of {counted(len(self._softened), 'mask')} at one half: {some_of(self._softened)}",
                stacklevel=1,
            )
        if self._lossy:
            warnings.warn(f"{_LOSSY}, and each value becomes a class: {some_of(self._lossy)}", stacklevel=1)
        classes = _classes_of(task)
        return task, np.array([classes[value] for value in self._codes], np.uint8)

    def _pixels_of(self, values: Iterable[int]) -> int:
        return sum(int(self._pixels[self._codes[value]]) for value in values if value in self._codes)

    def _named_ignored(self) -> tuple[int, ...]:
        """A palette's colour stands for its index."""
        indices = {COLOUR | colour: index for index, (colour, _) in self._palette.items()}
        ignored = tuple(indices.get(value, value) for value in self._task.ignored_values)
        if absent := [value for value in ignored if value not in self._codes]:
            warnings.warn(f"no mask holds {value_name(absent[0])}, which is to be ignored", stacklevel=1)
        return ignored

    def _new_task(self) -> Task:
        ignored = self._named_ignored()
        values = sorted({0, *self._codes.keys() - {*ignored}})
        if values == [0, 1, WHITE] and not self._has_one_beside_white:
            warnings.warn(
                "some masks hold 1 and others 255, and both are taken for class 1; "
                "if the 255s do not count, pass --ignore-label 255",
                stacklevel=1,
            )
            values = [0, 1]
        elif self._chooses_ignored and values[-1] == WHITE and are_class_numbers(values[:-1]):
            if self._pixels_of(values[1:-1]) < _LEAST_BESIDE_IGNORED * self._pixels_of([WHITE]):
                raise DataError(
                    f"the masks hold 255 and far less of {some_of(values[1:-1])}; pass --ignore-label 255 if "
                    "the 255s do not count, or --ignore-label none if they are a class"
                )
            values, ignored = values[:-1], (WHITE,)
        if values[-1] <= _LARGEST_NUMBER or (values[-1] < WHITE and are_class_numbers(values)):
            values = list(range(max(values[-1], 1) + 1))
        elif len(values) > 2:
            self._warn_of_rare(values[1:])
        return replace(self._task, mask_values=tuple(values), ignored_values=ignored)

    def _warn_of_rare(self, shades: Iterable[int]) -> None:
        if rare := [value_name(v) for v in shades if self._pixels_of([v]) < _RARE_SHADE * self._pixels.sum()]:
            warnings.warn(
                f"few pixels of the masks hold {some_of(rare)}, and each of these becomes a class; "
                "if they are specks or blended edges, mend the masks",
                stacklevel=1,
            )


def class_names_of(values: Iterable[int]) -> list[str]:
    return [value_name(value) for value in values]
