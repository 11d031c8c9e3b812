"""Where a module stops its gradient, by `detach` or `no_grad`. No layer does, but all that lies below can be frozen."""

from collections.abc import Collection, Mapping

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from convnet.errors import ConfigError
from convnet.interop.fx.nodes import ancestors, module_path, operation, place

_NO_GRAD = "wrap_with_set_grad_enabled"
_SETTINGS = {_NO_GRAD: 1, "wrap_with_autocast": 4}  # how many arguments come before the block's graph


def _detached(graph: Graph, node: Node) -> Node:
    if not isinstance(node.meta.get("val"), torch.Tensor):
        return node
    detached = graph.call_function(torch.ops.aten.detach.default, (node,))
    detached.meta = dict(node.meta)
    return detached


def open_blocks(module: GraphModule, has_own_gradients: bool) -> None:
    """Puts the operations of each `with` block in its place. A net has one precision, so autocast means nothing."""
    graph = module.graph
    for call in [node for node in graph.nodes if node.op == "call_function" and operation(node) in _SETTINGS]:
        body, *arguments = call.args[_SETTINGS[operation(call)] :]
        stops = operation(call) == _NO_GRAD and not call.args[0]
        if stops and has_own_gradients:
            raise ConfigError(
                f"cannot translate no_grad in {place(module_path(call))}: it may belong to an autograd.Function "
                "that gives the gradient itself, as a checkpoint does unless it has use_reentrant=False"
            )
        open_blocks(block := module.get_submodule(body.target), has_own_gradients)
        copies = dict(zip(block.graph.find_nodes(op="placeholder"), arguments, strict=True))
        with graph.inserting_before(call):
            results = graph.graph_copy(block.graph, copies)
            results = map_arg(results, lambda node: _detached(graph, node)) if stops else results
        for node in block.graph.find_nodes(op="get_attr"):
            copies[node].target = f"{body.target}.{node.target}"
        if isinstance(results, Node):
            call.replace_all_uses_with(results)
        for item in list(call.users):
            item.replace_all_uses_with(results[item.args[1]])
            graph.erase_node(item)
        graph.erase_node(call)


def pass_stops(output: Node, weights: Mapping[Node, str], reached: Collection[str]) -> set[str]:
    """Takes away each `detach` of data, and returns the weights that must then be frozen.

    `reached` are the parameters that autograd gives a gradient from the output.
    """
    frozen = set(weights.values()).difference(reached) if reached else set()  # inference_mode leaves no mark
    needed = ancestors([output])
    for stop in (node for node in output.graph.nodes if node in needed and operation(node) == "detach"):
        below = [node for node in ancestors([stop]) if node.op == "placeholder"]
        names = {weights[node] for node in below if node in weights}
        frozen |= names.difference(reached)
        if all(node in weights for node in below):
            continue
        if learning := sorted(names.intersection(reached)):
            raise ConfigError(
                f"cannot translate detach in {place(module_path(stop))}: detach or no_grad stops one gradient of "
                f"'{learning[0]}', which learns by another way too"
            )
        stop.target = torch.ops.aten.alias.default
    return frozen
