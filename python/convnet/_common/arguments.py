"""Checks on what callers pass, so that a mistake gets a clear error before it reaches the bindings."""

import operator
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from convnet._common.tensors import to_numpy
from convnet.errors import ConfigError, DataError, Error

Array = NDArray[Any]
ShapeLike = int | Sequence[int]

LARGEST_INT = 2**31 - 1
LARGEST_IMAGE_SIDE = 4096
MOST_CHANNELS = 1024
_NATIVE_TYPES = tuple(np.dtype(name) for name in ("float32", "float64", "int32", "uint8"))


class Unset(float):
    """A default that can be told from the same number when it is given."""


def in_brief(value: Any) -> str:
    """For a message, which a whole array would drown."""
    if shape := getattr(value, "shape", ()) if hasattr(value, "dtype") else ():
        return f"an array of shape {tuple(shape)}"
    return " ".join(reprlib.repr(value).split())


def in_order(values: Any, what: str) -> list[Any]:
    """One for each class or channel. A dict goes from names to numbers, or from numbers to anything."""
    if isinstance(values, Mapping):
        numbers = [str(number) for number in range(len(values))]
        by_value = {str(number): name for name, number in values.items() if isinstance(name, str)}
        for numbered in (by_value, {str(number): item for number, item in values.items()}):
            if numbered.keys() == set(numbers):
                return [numbered[number] for number in numbers]
    elif isinstance(values, Iterable) and not isinstance(values, str | bytes | set | frozenset):
        return list(values)
    raise ConfigError(f"{what}: expected a list in order, or a dict by the numbers from 0, not {in_brief(values)}")


def whole(value: Any, what: str, least: int = 0, most: int = LARGEST_INT, error: type[Error] = ConfigError) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = None
    if number is None or not least <= number <= most:
        raise error(f"{what} must be a whole number from {least} to {most}, not {in_brief(value)}")
    return number


def seed_from(value: Any) -> int:
    return whole(value, "a seed", most=2**64 - 1)


def sides(shape: ShapeLike, what: str) -> list[int]:
    """One number for flat data, or channels, height and width. Two sides are an image of one channel."""
    given = list(shape) if isinstance(shape, Sequence | np.ndarray) else [shape]
    if len(given) > 3:
        raise ConfigError(f"{what} is {shape}; give a size or (channels, height, width), without the cases")
    numbers = [whole(side, f"each side of {what}", least=1) for side in given] or [1]
    return [1, *numbers] if len(numbers) == 2 else numbers


def image_shape(shape: ShapeLike, what: str) -> tuple[int, int, int]:
    numbers = sides(shape, what)
    if len(numbers) != 3:
        raise ConfigError(f"{what} must be (channels, height, width), not {shape!r}")
    return numbers[0], numbers[1], numbers[2]


def pair(value: ShapeLike, what: str, least: int) -> tuple[int, int]:
    """(down, across), from one number or two."""
    given = list(value) if isinstance(value, Sequence | np.ndarray) and np.iterable(value) else [value, value]
    if len(given) != 2:
        raise ConfigError(f"{what} must be one number or two, not {value!r}")
    return whole(given[0], what, least), whole(given[1], what, least)


def host_array(values: ArrayLike, what: str) -> Array:
    if isinstance(values, np.ndarray) and np.any(getattr(values, "mask", False)):
        raise DataError(
            f"{what} has masked values, which would be read as they lie; fill them, or leave those cases out"
        )
    try:
        return to_numpy(values)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise DataError(f"{what} is not an array of numbers: {error}") from None


def native(values: ArrayLike, what: str) -> Array:
    """An aligned C-ordered array of a type that the library holds, with the same values. Copies only if it must."""
    array = host_array(values, what)
    if array.dtype.kind not in "biuf":
        raise DataError(f"{what} must hold real numbers, not {array.dtype}")
    dtype = array.dtype.newbyteorder("=")
    if dtype not in _NATIVE_TYPES:
        fits = dtype.kind != "f" and (array.size == 0 or (array.min() >= -LARGEST_INT and array.max() <= LARGEST_INT))
        dtype = np.dtype(np.int32 if fits else np.float32 if dtype.itemsize < 4 else np.float64)
    # By its scalar type, since NumPy would keep a dtype that only spells out this machine's byte order.
    return np.require(array, requirements=["C", "A"]).astype(dtype.type, copy=False).view(dtype.type)
