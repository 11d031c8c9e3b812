"""Data for a net, and how images are prepared for it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from convnet import _core
from convnet._arguments import Array, ShapeLike, image_shape, native, pair
from convnet.errors import ConfigError, DataError

FIVE_CROPS = [(0, 0), (0, 2), (1, 1), (2, 0), (2, 2)]
TEN_VIEWS = tuple((y, x, flip) for flip in (False, True) for y, x in FIVE_CROPS)


class Dataset:
    """One array for each dataIdx, with the cases first. `None` stands for an input that is left out.

    On first use it is copied to the GPU, if it fits, and stays there in its own type, so bytes stay bytes. The arrays
    must not be changed after that.
    """

    def __init__(self, arrays: Sequence[ArrayLike | None] | ArrayLike) -> None:
        self._arrays = _arrays_of(arrays)
        self._core = _to_core(self._arrays, stays_on_device=True)

    def __len__(self) -> int:
        return self._core.cases


Data = Dataset | Sequence[ArrayLike | None] | ArrayLike


def _arrays_of(data: Sequence[ArrayLike | None] | ArrayLike) -> list[Array | None]:
    given: Sequence[Any] = data if isinstance(data, list | tuple) else [data]
    return [None if item is None else native(item, f"input {index}") for index, item in enumerate(given)]


def _to_core(arrays: list[Array | None], stays_on_device: bool) -> _core.Dataset:
    for index, array in enumerate(arrays):
        if array is not None and (array.ndim == 0 or array.size == 0):
            raise DataError(f"input {index} has no cases; pass a list of arrays, one for each dataIdx")
    return _core.Dataset(
        [None if array is None else array.reshape(len(array), -1) for array in arrays], stays_on_device
    )


def to_core(data: Data, image_shapes: Sequence[Sequence[Sequence[int]]], reused: bool) -> _core.Dataset:
    """`image_shapes` has, for each input, the image shapes that the net takes there."""
    arrays = data._arrays if isinstance(data, Dataset) else _arrays_of(data)
    for index, (array, shapes) in enumerate(zip(arrays, image_shapes, strict=False)):
        if array is not None:
            _check_axes(index, array.shape, shapes)
    return data._core if isinstance(data, Dataset) else _to_core(arrays, stays_on_device=reused)


def _check_axes(index: int, shape: tuple[int, ...], wanted: Sequence[Sequence[int]]) -> None:
    """The library checks sizes. This catches the right number of values in the wrong order."""
    for image in wanted:
        axes = [side for side in image if side > 1]
        if len(shape) > 2 and math.prod(shape[1:]) == math.prod(image) and [s for s in shape[1:] if s > 1] != axes:
            raise DataError(
                f"input {index} has cases of shape {shape[1:]}, but the net takes {tuple(image)}, channels first; "
                "for channels-last images use x.transpose(0, 3, 1, 2)"
            )


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """How stored images of `shape` become input 0, on the device: `(crop - mean) * scale + shift`.

    `mean` is a number, one for each channel, or an image; of a whole image the centre is taken. Tests crop the
    centre, or with `multiview` each of `views`: (y, x, flip), where 0 is the near edge, 1 the centre and 2 the far one.
    In training, `color_noise` c adds c * `color_basis` @ (3 normal numbers) to the channels, and divides by 1 + c.
    `even_border` leaves out the last row and column where the margin round the crop is odd.
    """

    shape: Sequence[int]
    _: KW_ONLY
    crop: ShapeLike | None = None
    mean: ArrayLike | None = None
    scale: float = 1.0
    shift: float = 0.0
    random_crop: bool = False
    random_flip: bool = False
    color_noise: float = 0.0
    color_basis: ArrayLike | None = None
    even_border: bool = False
    views: Sequence[tuple[int, int, bool]] = TEN_VIEWS

    def _to_core(self) -> _core.Preprocessing:
        shape = list(image_shape(self.shape, "the images' shape"))
        crop = pair(shape[1:] if self.crop is None else self.crop, "the crop", 1)
        if crop[0] > shape[1] or crop[1] > shape[2]:
            raise ConfigError(f"a crop of {crop[0]}x{crop[1]} does not fit in images of {shape[1]}x{shape[2]}")
        basis = np.eye(3) if self.color_basis is None else native(self.color_basis, "color_basis")
        if basis.shape != (3, 3):
            raise ConfigError(f"color_basis must be 3x3, not {basis.shape}")
        mean = self._cropped_mean(shape, crop)
        if not np.isfinite([*mean, *basis.flat, self.scale, self.shift, self.color_noise]).all():
            raise ConfigError("the preprocessing's mean, scale, shift and color noise must be finite")
        randomness = (self.random_crop, self.random_flip, self.even_border, self.color_noise, basis.tolist())
        return _core.Preprocessing(shape, crop, mean, self.scale, self.shift, *randomness, list(self.views))

    def _cropped_mean(self, shape: list[int], crop: tuple[int, int]) -> list[float]:
        if self.mean is None:
            return []
        mean = native(self.mean, "the mean")
        channels, height, width = shape
        if mean.size == math.prod(shape):
            top, left = (height - crop[0]) // 2, (width - crop[1]) // 2
            mean = mean.reshape(shape)[:, top : top + crop[0], left : left + crop[1]]
        elif mean.size in (1, channels):
            mean = np.broadcast_to(mean.reshape(-1, 1, 1), (channels, *crop))
        elif mean.size != channels * crop[0] * crop[1]:
            raise ConfigError(f"a mean of {mean.size} values does not suit images of {channels}x{height}x{width}")
        return [float(value) for value in mean.flat]

    @classmethod
    def _from_core(cls, core: _core.Preprocessing) -> Preprocessing:
        fields = core.fields()
        mean = np.array(fields["mean"], np.float32).reshape(-1, *fields["crop"])
        return cls(**{**fields, "mean": mean if mean.size else None, "views": tuple(fields["views"])})
