"""Each neuron as ONNX operators. A function takes the graph, its input and the neuron's parameters."""

import math
from collections.abc import Callable

from convnet.interop.export.builder import Builder, Value
from convnet.interop.export.layer import Layer

_SOFTRELU_LINEAR_FROM = 4.0


def _gelu(graph: Builder, x: Value) -> Value:
    # The Gelu operator needs opset 20. Runtimes know this pattern, and fuse it.
    gate = graph.add("Add", graph.add("Erf", graph.add("Div", x, math.sqrt(2))), 1.0)
    return graph.scale(graph.add("Mul", x, gate), 0.5)


def _softrelu(graph: Builder, x: Value) -> Value:
    return graph.add("Where", graph.add("Greater", x, _SOFTRELU_LINEAR_FROM), x, graph.add("Softplus", x))


def _tanh(graph: Builder, x: Value, a: float, b: float) -> Value:
    return graph.scale(graph.add("Tanh", graph.scale(x, b)), a)


_NEURONS: dict[str, Callable[..., Value]] = {
    "ident": lambda graph, x: x,
    "logistic": lambda graph, x: graph.add("Sigmoid", x),
    "relu": lambda graph, x: graph.add("Relu", x),
    "nrelu": lambda graph, x: graph.add("Relu", x),
    "brelu": lambda graph, x, a: graph.add("Clip", x, 0.0, a),
    "leaky": lambda graph, x, a: graph.add("LeakyRelu", x, alpha=a),
    "gelu": _gelu,
    "silu": lambda graph, x: graph.add("Mul", x, graph.add("Sigmoid", x)),
    "hardswish": lambda graph, x: graph.add("HardSwish", x),
    "softrelu": _softrelu,
    "abs": lambda graph, x: graph.add("Abs", x),
    "square": lambda graph, x: graph.add("Mul", x, x),
    "sqrt": lambda graph, x: graph.add("Sqrt", x),
    "tanh": _tanh,
    "linear": lambda graph, x, a, b: graph.shift(graph.scale(x, a), b),
    "log": lambda graph, x, a: graph.add("Log", graph.shift(x, a)),
    "drelu": lambda graph, x, a: graph.add("Sub", x, _tanh(graph, x, a, 1 / a)),
}


def neuron(layer: Layer) -> Value:
    name, _, parameters = (part.strip() for part in layer.keys["neuron"].replace("]", "").partition("["))
    if name.lower() not in _NEURONS:
        layer.refuse(f"the neuron {name}")
    return _NEURONS[name.lower()](layer.graph, layer.inputs[0], *map(float, filter(None, parameters.split(","))))
