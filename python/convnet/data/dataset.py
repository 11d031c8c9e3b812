"""Arrays as a net takes them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from convnet import _core
from convnet._common.arguments import Array, native
from convnet.errors import DataError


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
    if hasattr(data, "train") and hasattr(data, "validation"):
        raise DataError("pass one part of what open_data() gave: its .train or its .validation")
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
