"""From a traced stretch to a function in which each region is one call."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from convnet.errors import ConfigError
from convnet.interop.backend.graphs import (
    CONVOLUTIONS,
    add_call,
    arguments,
    is_view,
    is_watched,
    mark_owners,
    moved_statistics,
    reach,
)
from convnet.interop.backend.notes import Note
from convnet.interop.backend.partition import Part, Partition
from convnet.interop.backend.region import Region
from convnet.interop.fx import Translator
from convnet.interop.fx.nodes import ancestors, operation

_aten = torch.ops.aten
_FACTORIES = {
    _aten.new_empty.default: _aten.empty.memory_format,
    _aten.new_zeros.default: _aten.zeros.default,
    _aten.new_ones.default: _aten.ones.default,
    _aten.new_full.default: _aten.full.default,
}
_WEIGHT_ARGUMENTS = ("weight", "bias", "running_mean", "running_var")


def _drop_idle_dropouts(graph: fx.Graph) -> None:
    """They give back their very input, which some versions' traces show as a copy."""
    for node in list(graph.nodes):
        given = arguments(node) if operation(node).endswith("dropout") else {}
        if operation(node) != "native_dropout" and (given.get("train") is False or given.get("p") == 0):
            given["input"].meta["is_watched"] = is_watched(given["input"]) or is_watched(node)
            node.replace_all_uses_with(given["input"])
            graph.erase_node(node)


def _detach_factories(graph: fx.Graph) -> None:
    """`x.new_empty(...)` need not wait for x. Stochastic depth makes its noise so, which would end a region."""
    for node in graph.nodes:
        if node.target in _FACTORIES:
            value = node.meta["val"]
            node.target, node.args = _FACTORIES[node.target], node.args[1:]
            node.kwargs = {**node.kwargs, "dtype": value.dtype, "device": value.device}


def _join_counters(graph: fx.Graph) -> None:
    """Each batch norm counts its minibatches, in a launch of its own."""
    steps = [
        node
        for node in graph.find_nodes(op="call_function", target=_aten.add_.Tensor)
        if node.args[0].op == "placeholder" and node.args[1:] == (1,) and not node.kwargs
        if not node.users and len(node.args[0].users) == 1 and node.meta["val"].dtype == torch.int64
        if node.meta["val"].ndim == 0
    ]
    if len(steps) > 1:
        with graph.inserting_before(steps[0]):
            graph.call_function(_aten._foreach_add_.Scalar, ([node.args[0] for node in steps], 1)).meta["val"] = None
        for node in steps:
            graph.erase_node(node)


def _main_input(node: fx.Node) -> list[fx.Node]:
    """The one that the images come through: the first, unless that is repeated over another."""

    def shape(each: fx.Node) -> Any:
        return getattr(each.meta.get("val"), "shape", None)

    sources = node.all_input_nodes
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
    return ([each for each in sources if is_pointwise and shape(each) == shape(node)] or sources)[:1]


def _find_weights(graph: fx.Graph, in_modules: Sequence[bool]) -> list[fx.Node]:
    """Weights need not be a module's: they may have been computed earlier. And an image may be a parameter."""
    placeholders = graph.find_nodes(op="placeholder")
    used_as_weights = [
        value
        for node in graph.nodes
        for name, value in arguments(node).items()
        if name in _WEIGHT_ARGUMENTS and isinstance(value, fx.Node)
    ]
    weights = ancestors(used_as_weights)
    weights.update(node for node, flag in zip(placeholders, in_modules, strict=True) if flag)
    layers = [node for node in graph.nodes if operation(node) in {*CONVOLUTIONS, "linear"}]
    data = reach([node.args[0] for node in layers], _main_input)
    return [node for node in placeholders if node in weights and node not in data]


def _refusal(node: fx.Node) -> str | None:
    """What the translation can express, but a region cannot take over from PyTorch."""
    tensors = [value for each in (node, *node.all_input_nodes) for value in tree_leaves(each.meta.get("val"))]
    tensors = [value for value in tensors if torch.is_tensor(value)]
    device, dtypes = tensors[0].device, {tensor.dtype for tensor in tensors}
    if device.type not in ("cpu", "cuda") or any(tensor.device != device for tensor in tensors):
        return "its tensors are not all on the CPU or all on one NVIDIA GPU"
    if any(tensor.numel() == 0 for tensor in tensors):
        return "a tensor is empty"
    if torch.float64 in dtypes and (device.type == "cuda" or len(dtypes) > 1):
        return "float64 is only for the CPU, and for all tensors alike"
    if any(source.meta["val"].dtype == torch.float16 for source in moved_statistics(node)):
        return "its running statistics are float16; keep the model in float32, and use autocast"
    if operation(node) == "detach":
        return "it stops the gradient"
    if operation(node) in ("to", "_to_copy", "type_as") and len(dtypes) > 1:
        return "it changes the type, and a region has one"
    return None


def _edges(part: Part) -> tuple[list[fx.Node], list[fx.Node]]:
    """A region's outputs, and its views that PyTorch makes again of those, so that they share memory as they should."""
    inside = set(part.nodes)
    wanted = [node for node in part.nodes if not inside.issuperset(node.users)]
    seen = reach(wanted, lambda node: inside.intersection(node.all_input_nodes) if is_view(node) else ())
    views = {node for node in seen if is_view(node)}
    needed = ancestors(seen - views, inside.__contains__)
    outputs = seen - views | {node for node in inside - needed if moved_statistics(node)}
    return [node for node in part.nodes if node in outputs], [node for node in part.nodes if node in views]


def _regions(partition: Partition, translator: Translator) -> list[tuple[Part, Region | None]]:
    while True:
        regions = []
        for part in partition.parts():
            outputs = _edges(part)[0] if part.dtype is not None else []
            try:
                regions.append(
                    (part, Region(translator.translate(part.nodes, outputs), part.dtype) if outputs else None)
                )
            except ConfigError as error:
                partition.leave(dict.fromkeys(part.nodes, f"its region is past a limit: {error}"))
                break
        else:
            return regions


def assemble(traced: fx.GraphModule, in_modules: Sequence[bool]) -> tuple[Callable[..., Any], Note]:
    """`in_modules` says of each input whether it is a module's parameter or buffer."""
    _drop_idle_dropouts(traced.graph)
    _detach_factories(traced.graph)
    _join_counters(traced.graph)
    mark_owners(traced.graph)
    weights = _find_weights(traced.graph, in_modules)
    translator = Translator(traced.graph, weights={node: node.name for node in weights}, draws=False)
    left = {}
    for node in traced.graph.nodes:
        if node.op == "call_function":
            reason = "" if translator.is_static(node) else translator.refusal(node) or _refusal(node)
            if reason is not None:
                left[node] = reason
    partition = Partition(traced.graph, set(traced.graph.find_nodes(op="placeholder")) - set(weights), left)
    regions = _regions(partition, translator)

    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}

    def copy(nodes: Sequence[fx.Node]) -> None:
        for node in nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            copies[node].meta = {}

    copy([node for node in traced.graph.nodes if node.op in ("placeholder", "get_attr")])
    for part, region in regions:
        if region is not None:
            outputs = [port.node for port in region.translation.outputs]
            results = add_call(graph, "region", region, [copies[node] for node in region.takes], len(outputs))
            copies.update(zip(outputs, results, strict=True))
        copy(part.nodes if part.dtype is None else _edges(part)[1])
    copy(traced.graph.find_nodes(op="output"))
    ours = [(part.nodes, region) for part, region in regions if region is not None]
    return fx.GraphModule(traced, graph).forward, Note(
        {node: partition.left[node] for node in traced.graph.nodes if node in partition.left}, ours
    )
