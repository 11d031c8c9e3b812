"""Data that comes a minibatch at a time, as from a PyTorch DataLoader."""

import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

from convnet._common.arguments import Array, native
from convnet.data.dataset import Dataset
from convnet.errors import DataError

Minibatches = Iterable[Any]


def _arrays_in(minibatch: Any) -> list[Any] | None:
    is_several = isinstance(minibatch, list | tuple | Mapping)
    return list(minibatch.values() if isinstance(minibatch, Mapping) else minibatch) if is_several else None


def are_minibatches(data: Any, case_sizes: Sequence[int]) -> bool:
    """And not the arrays of a net's inputs, whose first has cases of one of these sizes."""
    if not isinstance(data, list | tuple):
        is_array = any(hasattr(data, name) for name in ("__array__", "__dlpack__", "__buffer__"))
        is_indexed = hasattr(data, "__getitem__") and hasattr(data, "__len__")
        return (
            (isinstance(data, Iterable) or is_indexed) and not is_array and not isinstance(data, str | bytes | Mapping)
        )
    if not data or not (arrays := _arrays_in(data[0])) or not getattr(arrays[0], "shape", ()):
        return bool(data) and isinstance(data[0], Dataset)
    # A list of images is one input. A minibatch has its labels too, or several cases in each array.
    return (
        len({tuple(getattr(array, "shape", ())) for array in arrays}) > 1
        or math.prod(arrays[0].shape) not in case_sizes
    )


def each_minibatch(data: Minibatches) -> Iterator[Dataset | list[Any]]:
    """A dict's values are the inputs, in its order."""
    count = 0
    for count, minibatch in enumerate(data, start=1):  # noqa: B007
        arrays = _arrays_in(minibatch) or [minibatch]
        if any(isinstance(array, Number) or getattr(array, "shape", None) == () for array in arrays[1:]):
            raise DataError("the data gives single cases, where minibatches belong; wrap it in a DataLoader")
        yield minibatch if isinstance(minibatch, Dataset) else arrays
    if not count:
        raise DataError("the data gave no minibatch; a generator can be gone through only once")


def length_of(data: Minibatches) -> int:
    """In minibatches, or 0 if it cannot say."""
    return operator.length_hint(data, 0)


def joined(data: Minibatches) -> list[Array]:
    """One array for each input."""
    parts = [part._arrays if isinstance(part, Dataset) else part for part in each_minibatch(data)]
    try:
        return [
            np.concatenate([native(getattr(array, "source", array), f"input {index}") for array in arrays])
            for index, arrays in enumerate(zip(*parts, strict=True))
        ]
    except ValueError as error:
        raise DataError(f"the minibatches are not alike: {error}") from None
