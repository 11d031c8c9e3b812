"""NVMatrix: a matrix on the GPU or the CPU."""

from __future__ import annotations

from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from convnet import _core
from convnet._common.arguments import Array, native, seed_from, whole
from convnet._common.devices import chosen
from convnet._core import Binary, Reduction, Unary
from convnet.errors import DataError

Key = int | slice | tuple[int | slice, int | slice]


def _dtype_name(dtype: DTypeLike) -> str:
    short = {"bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}
    return short.get(dtype, dtype) if isinstance(dtype, str) else np.dtype(dtype).name


def _side(length: int) -> int:
    return whole(length, "a matrix's side", most=2**48, error=DataError)


def _bounds(key: int | slice, length: int) -> tuple[int, int]:
    if not isinstance(key, slice):
        place = range(length)[key]
        return place, place + 1
    begin, end, step = key.indices(length)
    if step != 1:
        raise DataError("a view of a matrix cannot have a step")
    return begin, max(begin, end)


class NVMatrix:
    """A copy of a two-dimensional array, in float32, bfloat16 or float64.

    By default the type is float64 for an array of float64, and else float32. Slices are views. Arithmetic takes
    numbers, and matrices of the same type and device; a single row or column is repeated, as in NumPy.
    """

    __array_ufunc__ = None  # so that NumPy's scalars leave `2 * matrix` to us

    def __init__(self, array: ArrayLike, dtype: DTypeLike | None = None, device: str = "auto") -> None:
        values = native(array, "a matrix")
        if values.ndim != 2:
            raise DataError(f"a matrix needs two dimensions, but the array has shape {values.shape}")
        default = "float64" if values.dtype == np.float64 else "float32"
        self._core = _core.Matrix(values.shape[0], values.shape[1], _dtype_name(dtype or default), chosen(device))
        _core.copy(_core.Matrix.view_of(values), self._core)

    @classmethod
    def _wrap(cls, core: _core.Matrix) -> NVMatrix:
        matrix = cls.__new__(cls)
        matrix._core = core
        return matrix

    @classmethod
    def empty(cls, rows: int, cols: int, dtype: DTypeLike = "float32", device: str = "auto") -> NVMatrix:
        return cls._wrap(_core.Matrix(_side(rows), _side(cols), _dtype_name(dtype), chosen(device)))

    @classmethod
    def zeros(cls, rows: int, cols: int, dtype: DTypeLike = "float32", device: str = "auto") -> NVMatrix:
        return cls.empty(rows, cols, dtype, device).fill(0)

    def _like(self, rows: int, cols: int, dtype: str | None = None) -> NVMatrix:
        return NVMatrix.empty(rows, cols, dtype or self.dtype, self.device)

    def __repr__(self) -> str:
        return f"<convnet.NVMatrix: {self.shape[0]}x{self.shape[1]} {self.dtype} on {self.device}>"

    @property
    def shape(self) -> tuple[int, int]:
        return self._core.shape

    @property
    def dtype(self) -> str:
        return self._core.dtype

    @property
    def device(self) -> str:
        return self._core.device

    @property
    def texture(self) -> int | None:
        """The cached texture object, which may be 0. None if kernels have to read this matrix through its pointer."""
        return self._core.texture()

    def numpy(self) -> Array:
        """A copy; bfloat16 comes as float32."""
        array = np.empty(self.shape, "float32" if self.dtype == "bfloat16" else self.dtype)
        _core.copy(self._core, _core.Matrix.view_of(array))
        return array

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an NVMatrix cannot become an array without a copy")
        return np.asarray(self.numpy(), dtype)

    def copy(self, dtype: DTypeLike | None = None, device: str | None = None) -> NVMatrix:
        result = NVMatrix.empty(*self.shape, dtype or self.dtype, device or self.device)
        _core.copy(self._core, result._core)
        return result

    def __getitem__(self, key: Key) -> NVMatrix:
        rows, cols = key if isinstance(key, tuple) else (key, slice(None))
        return NVMatrix._wrap(self._core.slice(*_bounds(rows, self.shape[0]), *_bounds(cols, self.shape[1])))

    def __setitem__(self, key: Key, value: NVMatrix | ArrayLike) -> None:
        target = self[key]
        if isinstance(value, NVMatrix):
            _core.copy(value.copy()._core, target._core)  # by way of a copy, since the two may overlap
        elif (values := native(value, "the value")).size == 1:
            target.fill(values.item())
        else:
            _core.copy(_core.Matrix.view_of(np.atleast_2d(values)), target._core)

    def transpose(self) -> NVMatrix:
        """A copy."""
        result = self._like(self.shape[1], self.shape[0])
        _core.transpose(self._core, result._core)
        return result

    T = property(transpose)

    def reshape(self, rows: int, cols: int) -> NVMatrix:
        """A view if no padding lies between the rows, and else a copy."""
        return NVMatrix._wrap(self._core.reshaped(_side(rows), _side(cols)))

    def resize(self, rows: int, cols: int) -> None:
        """Takes new, uninitialised storage unless the shape is unchanged. Views keep the old storage."""
        self._core.resize(_side(rows), _side(cols))

    def fill(self, value: float) -> NVMatrix:
        _core.fill(self._core, value)
        return self

    def fill_uniform(self, low: float = 0.0, high: float = 1.0, seed: int = 0) -> NVMatrix:
        _core.fill_random(self._core, False, seed_from(seed), low, high)
        return self

    def fill_normal(self, mean: float = 0.0, deviation: float = 1.0, seed: int = 0) -> NVMatrix:
        _core.fill_random(self._core, True, seed_from(seed), mean, deviation)
        return self

    def apply(self, function: str) -> NVMatrix:
        """abs, square, sqrt, exp, log, tanh or logistic of each element."""
        if function.upper() not in Unary.__members__:
            raise DataError(f"unknown function '{function}'; use {', '.join(Unary.__members__).lower()}")
        result = self._like(*self.shape)
        _core.unary(Unary[function.upper()], self._core, result._core)
        return result

    def _combine(self, function: Binary, other: NVMatrix | float, swapped: bool = False) -> NVMatrix:
        shape = other.shape if isinstance(other, NVMatrix) else (1, 1)
        rows, cols = (theirs if own == 1 else own for own, theirs in zip(self.shape, shape, strict=True))
        result = self._like(rows, cols)
        operand = other._core if isinstance(other, NVMatrix) else float(other)
        first, second = (operand, self._core) if swapped else (self._core, operand)
        _core.binary(function, first, second, result._core)
        return result

    def _assign(self, result: NVMatrix) -> NVMatrix:
        _core.copy(result._core, self._core)
        return self

    def __add__(self, other: NVMatrix | float) -> NVMatrix:
        return self._combine(Binary.ADD, other)

    def __sub__(self, other: NVMatrix | float) -> NVMatrix:
        return self._combine(Binary.SUBTRACT, other)

    def __mul__(self, other: NVMatrix | float) -> NVMatrix:
        return self._combine(Binary.MULTIPLY, other)

    def __truediv__(self, other: NVMatrix | float) -> NVMatrix:
        return self._combine(Binary.DIVIDE, other)

    def __pow__(self, other: NVMatrix | float) -> NVMatrix:
        return self._combine(Binary.POWER, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> NVMatrix:
        return self._combine(Binary.SUBTRACT, other, swapped=True)

    def __rtruediv__(self, other: float) -> NVMatrix:
        return self._combine(Binary.DIVIDE, other, swapped=True)

    def __iadd__(self, other: NVMatrix | float) -> NVMatrix:
        return self._assign(self + other)

    def __isub__(self, other: NVMatrix | float) -> NVMatrix:
        return self._assign(self - other)

    def __imul__(self, other: NVMatrix | float) -> NVMatrix:
        return self._assign(self * other)

    def __itruediv__(self, other: NVMatrix | float) -> NVMatrix:
        return self._assign(self / other)

    def __neg__(self) -> NVMatrix:
        return self * -1

    def __abs__(self) -> NVMatrix:
        return self.apply("abs")

    def __gt__(self, other: NVMatrix | float) -> NVMatrix:
        return self._combine(Binary.GREATER, other)

    def __lt__(self, other: NVMatrix | float) -> NVMatrix:
        return self._combine(Binary.GREATER, other, swapped=True)

    def maximum(self, other: NVMatrix | float) -> NVMatrix:
        return self._combine(Binary.MAX, other)

    def minimum(self, other: NVMatrix | float) -> NVMatrix:
        return self._combine(Binary.MIN, other)

    def __matmul__(self, other: NVMatrix) -> NVMatrix:
        result = self._like(self.shape[0], other.shape[1])
        _core.gemm(self._core, other._core, result._core)
        return result

    def _reduced(self, axis: int, dtype: str) -> NVMatrix:
        if axis not in (0, 1):
            raise DataError(f"a matrix has the axes 0 and 1, not {axis}")
        return self._like(1, self.shape[1], dtype) if axis == 0 else self._like(self.shape[0], 1, dtype)

    def _reduce(self, reduction: Reduction, axis: int | None) -> Any:
        result = self._like(1, 1, "float64") if axis is None else self._reduced(axis, self.dtype)
        _core.reduce(reduction, self._core, axis == 0, result._core)
        return result.numpy().item() if axis is None else result

    @overload
    def sum(self, axis: None = None) -> float: ...
    @overload
    def sum(self, axis: int) -> NVMatrix: ...
    def sum(self, axis: int | None = None) -> Any:
        """A number, or a single row (axis 0) or column (axis 1). So are max() and min()."""
        return self._reduce(Reduction.SUM, axis)

    @overload
    def max(self, axis: None = None) -> float: ...
    @overload
    def max(self, axis: int) -> NVMatrix: ...
    def max(self, axis: int | None = None) -> Any:
        return self._reduce(Reduction.MAX, axis)

    @overload
    def min(self, axis: None = None) -> float: ...
    @overload
    def min(self, axis: int) -> NVMatrix: ...
    def min(self, axis: int | None = None) -> Any:
        return self._reduce(Reduction.MIN, axis)

    def argmax(self, axis: int) -> Array:
        """The place of the first maximum in each column (axis 0) or row (axis 1)."""
        result = self._reduced(axis, "int32")
        _core.argmax(self._core, axis == 0, result._core)
        return result.numpy().ravel()
