"""Adds to a graph the nodes that a layer's own C++ records."""

from typing import Any

from convnet import _core
from convnet._common.arguments import Array
from convnet.interop.export.builder import Builder, Operand, Value


def add_layer(graph: Builder, source: _core.Graph, index: int, inputs: list[Value], state: dict[str, Array]) -> Value:
    """`index` is the layer's among the nodes of `source`. A layer that has no export raises `ConfigError`."""
    values = list(inputs)

    def operand(recorded: Any) -> Operand:
        if isinstance(recorded, int):
            return values[recorded]
        if isinstance(recorded, tuple):
            name, split, order, shape = recorded
            return (state[name].reshape(split).transpose(order) if order else state[name]).reshape(shape)
        constant: float | Array = recorded
        return constant

    nodes, result = _core.record_onnx(source, index, [x.shape for x in inputs])
    for operator, operands, attributes, shape in nodes:
        values.append(graph.add(operator, *map(operand, operands), shape=tuple(shape), **attributes))
    return values[result]
