"""A module's graph as layers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from convnet._common.arguments import Array
from convnet.errors import ConfigError
from convnet.interop.fx import Binding, Translation, Translator
from convnet.interop.fx.layout import as_layer_shape
from convnet.interop.fx.naming import free_name
from convnet.interop.fx.nodes import Shape, arguments_of, operation, shape_of
from convnet.interop.modules.tracing import Tensors, Trace, trace

_KEEPING = {"to", "_to_copy", "contiguous", "clone", "alias", "flatten", "squeeze"}


@dataclass(frozen=True)
class Structure:
    model: Any
    shape: Shape  # of one input
    traced: Trace
    translation: Translation
    output: str  # the layer
    output_shape: Shape  # the layer's
    ends_in_log_softmax: bool  # which is left to the cost

    def matrix(self, binding: Binding, tensors: Tensors) -> Array:
        if binding.source is None:
            return np.full(binding.shape, binding.fill, np.float32)
        source = self.traced.evaluate(binding.source, tensors)
        wide = source.to("cpu", torch.float64 if source.dtype == torch.float64 else torch.float32)
        return np.asarray(binding.to_ours(wide).contiguous())

    def state(self, tensors: Tensors) -> dict[str, Array]:
        """The net's, for these parameters and buffers."""
        return {binding.name: self.matrix(binding, tensors) for binding in self.translation.bindings}


def _with_dense_head(translation: Translation) -> Translation:
    """A last 1x1 convolution of one pixel is an fc layer, which is what can be fitted to other classes and tasks."""
    port = translation.outputs[0]
    keys = translation.layers[port.layer]
    is_dense = keys.get("filterSize") == 1 and keys.keys() <= {
        "type",
        "inputs",
        "channels",
        "filters",
        "filterSize",
        "biases",
    }
    if keys["type"] != "conv" or port.shape[1:] != (1, 1) or not is_dense:
        return translation
    head = {"type": "fc", "inputs": keys["inputs"], "outputs": keys["filters"]}
    head |= {"biases": False} if "biases" in keys else {}
    bindings = [
        replace(each, shape=each.shape[::-1]) if each.name == f"{port.layer}.biases" else each
        for each in translation.bindings
    ]
    outputs = [replace(port, shape=port.shape[:1])]
    return replace(translation, layers=translation.layers | {port.layer: head}, outputs=outputs, bindings=bindings)


def _before_log_softmax(end: Node) -> Node | None:
    """The scores, if the module ends in a log_softmax over its classes, but for casts and views that keep those."""
    while operation(end) in _KEEPING and shape_of(end)[:2] == shape_of(end.args[0])[:2]:
        end = end.args[0]
    is_log = operation(end) == "log_softmax" and arguments_of(end)["dim"] % len(shape_of(end)) == 1
    return end.args[0] if is_log else None


def structure_of(model: Any, shape: Shape) -> Structure:
    traced = trace(model, shape)
    scores = _before_log_softmax(traced.output)
    end = scores or traced.output
    translator = Translator(traced.graph, traced.weights, draws=True)
    operations = [node for node in traced.graph.nodes if node.op == "call_function"]
    translation = _with_dense_head(translator.translate(operations, [end]))
    if len(translation.layers) == 1:
        raise ConfigError("the model computes nothing; it gives its input back")
    output, output_shape = translation.outputs[0].layer, translation.outputs[0].shape
    # The channels of the last layer are the classes.
    wanted = as_layer_shape(shape_of(end)[1:])
    # One map without its dimension, as after squeeze(1), is no sequence with a class for each row.
    is_one_map = len(shape) == 3 and scores is None and output_shape == (1, *shape_of(end)[1:])
    if (*wanted, 1, 1)[:3] != (*output_shape, 1, 1)[:3] and not is_one_map:
        name = free_name(["output"], translation.layers)
        translation.layers[name] = {"type": "reshape", "inputs": [output], "shape": list(wanted)}
        output, output_shape = name, wanted
    return Structure(model, shape, traced, translation, output, output_shape, scores is not None)
