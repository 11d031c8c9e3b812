"""Collects the nodes and constants of an ONNX graph."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import NodeProto, TensorProto, helper, numpy_helper


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple[int, ...]  # of one case

    @property
    def size(self) -> int:
        return math.prod(self.shape)


Operand = Value | ArrayLike


def integers(*values: int) -> ArrayLike:
    return np.array(values, np.int64)


class Builder:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.scope = ""  # the layer that is being written, for names that can be found in a viewer

    def add(self, operator: str, *operands: Operand, shape: tuple[int, ...] | None = None, **attributes: Any) -> Value:
        """Operands that are not values become constants. The shape is by default that of the first value."""
        name = f"{self.scope}/{operator}_{len(self.nodes)}"
        inputs = [operand.name if isinstance(operand, Value) else self._constant(operand) for operand in operands]
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return Value(name, shape or next(operand.shape for operand in operands if isinstance(operand, Value)))

    def reshape(self, x: Value, shape: tuple[int, ...]) -> Value:
        return x if x.shape == shape else self.add("Reshape", x, integers(-1, *shape), shape=shape)

    def scale(self, x: Value, factor: float) -> Value:
        return x if factor == 1 else self.add("Mul", x, float(factor))

    def shift(self, x: Value, offset: ArrayLike) -> Value:
        return self.add("Add", x, np.asarray(offset, np.float32)) if np.any(offset) else x

    def crop(self, x: Value, top: int, left: int, height: int, width: int) -> Value:
        if (height, width) == x.shape[1:]:
            return x
        bounds = integers(top, left), integers(top + height, left + width), integers(2, 3)
        return self.add("Slice", x, *bounds, shape=(x.shape[0], height, width))

    def _constant(self, values: ArrayLike) -> str:
        array = np.asarray(values)
        name = f"{self.scope}/constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array.astype("f4") if array.dtype.kind == "f" else array, name))
        return name
