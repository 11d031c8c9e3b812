"""Arrays as a net takes them."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from convnet import _core
from convnet._common.arguments import Array, host_array, native
from convnet._common.tensors import GpuTensor, borrowed
from convnet.data.record import DataRecord
from convnet.data.scales import Scale
from convnet.data.streamed import StreamedImages
from convnet.data.tasks import CLASSIFY, REGRESS, Task
from convnet.errors import DataError

_MEASURED_CASES = 256
_Input = Array | GpuTensor | StreamedImages | None


class Dataset:
    """One array for each dataIdx, with the cases first. `None` stands for an input that is left out.

    On first use it is copied to the GPU, if it fits, and stays there in its own type, so bytes stay bytes. A tensor
    that is on that GPU is read where it lies. The arrays must not be changed after that.
    """

    _record: DataRecord | None = None  # of how open_data read it
    _class_names: Sequence[str] = ()  # by which open_data numbered its labels
    _by_position: Callable[[], Dataset] | None = None  # the same part, as the first release held files out

    def __init__(self, arrays: Sequence[ArrayLike | None] | ArrayLike) -> None:
        self._arrays: list[Any] = _arrays_of(arrays, None)
        self._core = _to_core(self._arrays, stays_on_device=True)

    def __len__(self) -> int:
        return self._core.cases


Data = Dataset | Sequence[ArrayLike | None] | ArrayLike


def _arrays_of(data: Sequence[Any] | ArrayLike, device: str | None) -> list[_Input]:
    """Tensors on `device`, or with None on any GPU, stay there."""
    if hasattr(data, "train") and hasattr(data, "validation"):
        raise DataError("pass one part of what open_data() gave: its .train or its .validation")
    if isinstance(data, Mapping | str | os.PathLike):
        raise DataError("pass a list of arrays, one for each dataIdx; open_data() reads paths and dicts of arrays")
    given: Sequence[Any] = data if isinstance(data, list | tuple) else [data]
    return [
        item
        if item is None or isinstance(item, StreamedImages)
        else borrowed(item, device) or native(item, f"input {index}")
        for index, item in enumerate(given)
    ]


def _to_core(arrays: list[_Input], stays_on_device: bool) -> _core.Dataset:
    if arrays and isinstance(arrays[0], StreamedImages):
        others: list[Any] = arrays[1:]  # labels, which open_data keeps on the host
        return arrays[0].core.dataset([array.reshape(len(array), -1) for array in others])
    matrices: list[Array | _core.Matrix | None] = []
    for index, array in enumerate(arrays):
        assert not isinstance(array, StreamedImages)
        if array is None or isinstance(array, GpuTensor):
            matrices.append(None if array is None else array.matrix)
        elif array.ndim == 0 or array.size == 0:
            raise DataError(f"input {index} has no cases; pass a list of arrays, one for each dataIdx")
        else:
            matrices.append(array.reshape(len(array), -1))
    return _core.Dataset(matrices, stays_on_device)


def to_core(
    data: Data, image_shapes: Sequence[Sequence[Sequence[int]]], reused: bool, device: str = "cpu"
) -> _core.Dataset:
    """`image_shapes` has, for each input, the image shapes that the net takes there."""
    if isinstance(data, Dataset) and any(isinstance(a, GpuTensor) and a.device != device for a in data._arrays):
        data = [array.source if isinstance(array, GpuTensor) else array for array in data._arrays]
    arrays = data._arrays if isinstance(data, Dataset) else _arrays_of(data, device)
    for index, (array, shapes) in enumerate(zip(arrays, image_shapes, strict=False)):
        if array is not None:
            _check_axes(index, array.shape, shapes)
    if any(array is not None for array in arrays[len(image_shapes) :]) and not isinstance(data, Dataset):
        warnings.warn(
            f"the net has {len(image_shapes)} inputs, so the last of {len(arrays)} arrays is not used", stacklevel=4
        )
    return data._core if isinstance(data, Dataset) else _to_core(arrays, stays_on_device=reused)


def _inputs_of(data: Data) -> list[Any]:
    """As they were given."""
    given = data._arrays if isinstance(data, Dataset) else data if isinstance(data, list | tuple) else [data]
    return [item.source if isinstance(item, GpuTensor) else item for item in given]


def images_in(data: Data) -> Any:
    """Input 0, as an array if it is a tensor on the host."""
    images: Any = next(iter(_inputs_of(data)), None)
    return host_array(images, "input 0") if str(getattr(images, "device", "")) == "cpu" else images


def _targets_in(data: Data) -> Array | None:
    """In the user's units."""
    given = _inputs_of(data)
    if len(given) < 2 or given[1] is None or (targets := native(given[1], "input 1")).ndim == 0 or not len(targets):
        return None
    own = data._record.task if isinstance(data, Dataset) and data._record is not None else Task()
    return own.in_users_units(targets.reshape(len(targets), -1))


def with_targets_for(data: Data, task: Task) -> Data:
    """Standardised as a net of that task has them."""
    own = data._record.task if isinstance(data, Dataset) and data._record is not None else Task()
    if (own.centres, own.spreads) == (task.centres, task.spreads) or (targets := _targets_in(data)) is None:
        return data
    images, _, *others = _inputs_of(data)
    is_fitting = targets.shape[1] == len(task.centres)  # or else the net says what it takes
    return [images, task.standardised(targets) if is_fitting else targets, *others]


def record_of(data: Data, preprocessing: _core.Preprocessing | None, task: Task) -> DataRecord:
    """Of how training data was read, as far as that can be known. `task` is what the net was made for."""
    if isinstance(data, Dataset) and data._record is not None:
        return data._record if task.kind in (CLASSIFY, data._record.task.kind) else replace(data._record, task=task)
    if task.kind == REGRESS and (targets := _targets_in(data)) is not None:
        if not np.isfinite(targets).all():
            raise DataError("input 1 holds NaN or infinity, where the targets belong")
        task = task.fitted_to(targets)
    images = next(iter(_inputs_of(data)), None)
    shape = tuple(getattr(images, "shape", ()))
    if (
        images is None
        or preprocessing is None
        or 0 in shape
        or math.prod(shape[1:]) != math.prod(preprocessing.fields()["shape"])
    ):
        return DataRecord(task=task)
    from convnet.data.arrays import scale_of  # only now, to keep `import convnet` quick

    first = host_array(images[:_MEASURED_CASES], "input 0")
    return DataRecord(scale_of(first) if first.dtype.kind in "biuf" else Scale(), task=task)


def _check_axes(index: int, shape: tuple[int, ...], wanted: Sequence[Sequence[int]]) -> None:
    """The library checks sizes. This catches the right number of values in the wrong order."""
    for image in wanted:
        axes = [side for side in image if side > 1]
        if len(shape) > 2 and math.prod(shape[1:]) == math.prod(image) and [s for s in shape[1:] if s > 1] != axes:
            raise DataError(
                f"input {index} has cases of shape {shape[1:]}, but the net takes {tuple(image)}, channels first; "
                "for channels-last images use x.transpose(0, 3, 1, 2)"
            )
