"""The layers that slide a window: conv, local and pool.

Runtimes disagree about ONNX's ceil_mode, so windows that overhang are given explicit padding.
"""

from functools import reduce

import numpy as np

from convnet.interop.export.builder import Value, integers
from convnet.interop.export.layer import Layer

Pair = tuple[int, int]


def _fit(layer: Layer, x: Value, start: Pair, kernel: Pair, stride: Pair) -> tuple[Value, list[int]]:
    """The part of the image that the layer's windows cover, and its padding as top, left, bottom and right."""
    begins, lengths, before, after = [], [], [], []
    for length, first, size, step, count in zip(x.shape[1:], start, kernel, stride, layer.shape[1:], strict=True):
        end = first + (count - 1) * step + size
        # ONNX leaves out a remainder of less than a step by itself.
        kept_end = length if end > length - step else end
        begins.append(max(first, 0))
        lengths.append(kept_end - begins[-1])
        before.append(max(-first, 0))
        # Equal padding on both sides is what runtimes have fast paths for.
        after.append(before[-1] if 0 <= kept_end + before[-1] - end < step else max(end - kept_end, 0))
    if min(lengths) < 1:
        layer.refuse("a window that lies wholly outside the image")
    return layer.graph.crop(x, begins[0], begins[1], lengths[0], lengths[1]), before + after


def _filtered_input(layer: Layer, index: int) -> tuple[Value, list[int], Pair, Pair]:
    """The input with each group's channels in turn; its padding; the kernel; and the stride."""
    x = layer.image(index)
    if layer.flag("randSparse", index):
        picks = integers(*map(int, layer.text("filterConns", index).split()))
        x = layer.graph.add("Gather", x, picks, axis=1, shape=(np.size(picks), *x.shape[1:]))
    kernel, stride, padding = (layer.down_and_across(key, index) for key in ("filterSize", "stride", "padding"))
    return *_fit(layer, x, (-padding[0], -padding[1]), kernel, stride), kernel, stride


def _sum_with_biases(layer: Layer, terms: list[Value]) -> Value:
    total = reduce(lambda a, b: layer.graph.add("Add", a, b), terms)
    biases = layer.tensor("biases")
    if biases is None:
        return total
    return layer.graph.add("Add", total, biases.reshape((-1, 1, 1) if biases.size == layer.shape[0] else layer.shape))


def conv(layer: Layer) -> Value:
    terms = []
    for index in range(len(layer.inputs)):
        x, pads, kernel, stride = _filtered_input(layer, index)
        filters = layer.weights(index).T.reshape(layer.shape[0], -1, *kernel)
        window = {"kernel_shape": kernel, "strides": stride, "pads": pads, "group": layer.integer("groups", index)}
        terms.append(layer.graph.add("Conv", x, filters, shape=layer.shape, **window))
    return _sum_with_biases(layer, terms)


def _local_term(layer: Layer, index: int) -> Value:
    """ONNX has no such operator. Each position's patch is gathered, and multiplied by that position's matrix."""
    graph, (filters, rows, columns), groups = layer.graph, layer.shape, layer.integer("groups", index)
    x, (top, left, bottom, right), kernel, stride = _filtered_input(layer, index)
    padded = (x.shape[0], top + x.shape[1] + bottom, left + x.shape[2] + right)
    x = graph.add("Pad", x, integers(0, 0, top, left, 0, 0, bottom, right), shape=padded)
    places = np.lib.stride_tricks.sliding_window_view(np.arange(x.size, dtype="i4").reshape(padded), kernel, (1, 2))
    places = places[:, :: stride[0], :: stride[1]].transpose(1, 2, 0, 3, 4).reshape(rows * columns, groups, -1)
    banks = layer.weights(index).reshape(rows * columns, -1, groups, filters // groups).transpose(0, 2, 1, 3)
    patches = graph.add("Gather", graph.reshape(x, (x.size,)), places, axis=1)  # (case, position, group, tap)
    products = graph.add("MatMul", graph.add("Transpose", patches, perm=(1, 2, 0, 3)), banks)
    by_case = graph.add("Transpose", products, perm=(2, 1, 3, 0), shape=(groups, filters // groups, rows * columns))
    return graph.add("Reshape", by_case, integers(-1, *layer.shape), shape=layer.shape)


def local(layer: Layer) -> Value:
    return _sum_with_biases(layer, [_local_term(layer, index) for index in range(len(layer.inputs))])


def pool(layer: Layer) -> Value:
    graph, x, kind = layer.graph, layer.image(), layer.text("pool")
    if kind not in ("max", "avg"):
        layer.refuse(f"pool={kind}")
    is_sum, size = kind == "avg" and layer.flag("sum"), layer.integer("sizeX")
    if size == 0:
        pooled = graph.add("GlobalMaxPool" if kind == "max" else "GlobalAveragePool", x, shape=(x.shape[0], 1, 1))
        return graph.scale(pooled, x.shape[1] * x.shape[2] if is_sum else 1)
    start, stride = layer.integer("start") - layer.integer("padding"), layer.integer("stride", otherwise=size)
    x, pads = _fit(layer, x, (start, start), (size, size), (stride, stride))
    if max(pads) >= size:
        layer.refuse("a window that lies wholly outside the image")
    window = {"kernel_shape": (size, size), "strides": (stride, stride), "pads": pads}
    if kind == "max":
        return graph.add("MaxPool", x, shape=layer.shape, **window)
    means = graph.add("AveragePool", x, shape=layer.shape, count_include_pad=int(is_sum), **window)
    return graph.scale(means, size * size if is_sum else 1)
