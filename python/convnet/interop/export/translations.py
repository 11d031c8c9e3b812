"""What each type of layer computes in a test, as ONNX operators."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from convnet._common.arguments import Array
from convnet.interop.export import neurons, windows
from convnet.interop.export.builder import Value, integers
from convnet.interop.export.layer import Layer


def _data(layer: Layer) -> Value:
    start, size = layer.integer("start"), int(np.prod(layer.shape))
    if size == layer.inputs[0].size:
        return layer.inputs[0]
    return layer.graph.add("Slice", layer.flat(), integers(start), integers(start + size), integers(1), shape=(size,))


def _fc(layer: Layer) -> Value:
    graph = layer.graph
    terms = [graph.add("MatMul", layer.flat(i), layer.weights(i), shape=layer.shape) for i in range(len(layer.inputs))]
    total, biases = reduce(lambda a, b: graph.add("Add", a, b), terms), layer.tensor("biases")
    return total if biases is None else graph.add("Add", total, biases.ravel())


def _batchnorm(layer: Layer) -> Value:
    means, variances = (layer.state[f"{layer.name}.{kind}"].ravel() for kind in ("means", "variances"))
    scales, biases = layer.tensor("scales"), layer.tensor("biases")
    x = layer.inputs[0]
    if x.shape[0] != means.size:
        x = layer.graph.reshape(x, (means.size, x.size // means.size))
    return layer.graph.add(
        "BatchNormalization",
        x,
        np.ones_like(means) if scales is None else scales.ravel(),
        np.zeros_like(means) if biases is None else biases.ravel(),
        means,
        variances,
        epsilon=layer.real("epsilon"),
    )


def _divide_by_norm(layer: Layer, x: Value, window: Array, **convolution: Any) -> Value:
    """x / (minDiv + the squares, convolved with `window`) ^ pow."""
    graph = layer.graph
    sums = graph.add("Conv", graph.add("Mul", x, x), window, **convolution)
    return graph.add("Mul", x, graph.add("Pow", graph.shift(sums, layer.real("minDiv")), -layer.real("pow")))


def _cmrnorm(layer: Layer) -> Value:
    x, size = layer.image(), layer.integer("size")
    scale, power, least = layer.real("scale"), layer.real("pow"), layer.real("minDiv")
    # LRN puts the longer half of an even window on the other side, and ONNX Runtime takes only positive numbers.
    if size % 2 == 1 and not layer.flag("blocked") and min(scale, power, least) > 0:
        return layer.graph.add("LRN", x, size=size, alpha=scale, beta=power, bias=least)
    channels = np.arange(x.shape[0])
    first = (channels // size * size if layer.flag("blocked") else channels - size // 2)[:, None]
    band = (channels >= first) & (channels < first + size)
    return _divide_by_norm(layer, x, band[:, :, None, None] * (scale / size))


def _rnorm(layer: Layer) -> Value:
    x, size = layer.image(), layer.integer("size")
    window = np.full((x.shape[0], 1, size, size), layer.real("scale") / size**2)
    return _divide_by_norm(layer, x, window, group=x.shape[0], pads=[size // 2] * 2 + [(size - 1) // 2] * 2)


def _eltsum(layer: Layer) -> Value:
    graph = layer.graph
    terms = [graph.scale(graph.reshape(x, layer.shape), layer.real("coeffs", i)) for i, x in enumerate(layer.inputs)]
    return reduce(lambda a, b: graph.add("Add", a, b), terms)


def _concat(layer: Layer) -> Value:
    parts = layer.inputs if len(layer.shape) == 3 else [layer.flat(i) for i in range(len(layer.inputs))]
    return layer.graph.add("Concat", *parts, axis=1, shape=layer.shape)


def _crop(layer: Layer) -> Value:
    left, side = layer.integer("startX"), layer.integer("sizeX")
    return layer.graph.crop(layer.image(), layer.integer("startY", otherwise=left), left, side, side)


def _href(layer: Layer) -> Value:
    return layer.graph.add("Gather", layer.image(), integers(*reversed(range(layer.shape[2]))), axis=3)


TRANSLATIONS: dict[str, Callable[[Layer], Value]] = {
    "data": _data,
    "conv": windows.conv,
    "local": windows.local,
    "pool": windows.pool,
    "fc": _fc,
    "batchnorm": _batchnorm,
    "cmrnorm": _cmrnorm,
    "rnorm": _rnorm,
    "neuron": neurons.neuron,
    "dropout": lambda layer: layer.inputs[0],
    "dropout2": lambda layer: layer.graph.scale(layer.inputs[0], layer.real("keep")),
    "eltsum": _eltsum,
    "eltmax": lambda layer: layer.graph.add("Max", *(layer.graph.reshape(x, layer.shape) for x in layer.inputs)),
    "concat": _concat,
    "pass": _concat,
    "crop": _crop,
    "href": _href,
    "softmax": lambda layer: layer.graph.add("Softmax", layer.flat(), axis=1),
}
