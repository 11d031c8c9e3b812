"""Cuts Dynamo's graph into stretches that only compute, at the nodes that a trace would lose or misread: a change of
autocast or of the gradient mode, an autograd.Function, a hook. Those run as they are, between the stretches."""

import itertools
import operator
import re
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from convnet.interop.backend.graphs import add_call, inputs_of
from convnet.interop.backend.notes import Note
from convnet.interop.backend.variants import Variants
from convnet.interop.fx.nodes import operation

_PLAIN_MODULES = re.compile(
    r"(_operator|builtins|math|torch|torch\.(functional|_tensor|nn\.functional|_C\._(nn|linalg|fft|special)|_ops\..*))"
)
_AUTOGRAD_METHODS = {"requires_grad_", "retain_grad", "register_hook", "detach_", "backward", "record_stream"}
_VALUES = (torch.Tensor, int, float, torch.SymInt, torch.SymFloat, torch.SymBool)


def _only_computes(node: fx.Node) -> bool:
    if node.op == "call_method":
        is_plain = node.target not in _AUTOGRAD_METHODS
    else:
        is_plain = (
            node.op == "call_function"
            and not isinstance(node.target, torch._ops.HigherOrderOperator)
            and node.target is not getattr  # such as `.grad` and `.data`
            and _PLAIN_MODULES.fullmatch(getattr(node.target, "__module__", None) or "torch") is not None
        )
    if not is_plain or node.target is operator.setitem:
        return is_plain
    values = [value for value in tree_leaves(node.meta.get("example_value")) if value is not None]
    takes_number_out = node.target in ("item", "tolist")
    return bool(values) and all(isinstance(value, _VALUES) for value in values) and not takes_number_out


def _comes_first(node: fx.Node) -> bool:
    """Dynamo passes a float that may change as a tensor, and takes it out again where it is used."""
    if node.target == "item" and node.args[0].op == "placeholder":
        return all(user.target == "item" for user in node.args[0].users)
    return node.op in ("placeholder", "get_attr")


def _is_weight(node: fx.Node) -> bool:
    is_parameter = isinstance(node.meta.get("example_value"), torch.nn.Parameter)
    return is_parameter or (node.op == "placeholder" and re.search("_(parameters|buffers)_", node.name) is not None)


def _is_watched(node: fx.Node) -> bool:
    """Whether anyone can ask for its gradient: the caller, a hook or retain_grad()."""
    learns = any(getattr(value, "requires_grad", False) for value in tree_leaves(node.meta.get("example_value")))
    return learns and any(
        user.op == "output" or user.target in _AUTOGRAD_METHODS or "hook" in operation(user) for user in node.users
    )


def _add_stretch(graph: fx.Graph, nodes: list[fx.Node], copies: dict[fx.Node, fx.Node]) -> None:
    inside = set(nodes)
    inputs = inputs_of(nodes)
    outputs = [node for node in nodes if not inside.issuperset(node.users)]
    own = fx.Graph()
    own_copies = {node: own.placeholder(f"input_{i}") for i, node in enumerate(inputs)}
    for node in nodes:
        own_copies[node] = own.node_copy(node, own_copies.__getitem__)
        own_copies[node].meta = {"nn_module_stack": node.meta.get("nn_module_stack", {})}
    own.output([own_copies[node] for node in outputs])
    stretch = Variants(fx.GraphModule({}, own), [*map(_is_weight, inputs)], [*map(_is_watched, outputs)])
    results = add_call(graph, "stretch", stretch, [copies[node] for node in inputs], len(outputs))
    copies.update(zip(outputs, results, strict=True))


def _add_checkpoint(graph: fx.Graph, module: fx.GraphModule, node: fx.Node, copies: dict[fx.Node, fx.Node]) -> None:
    """Dynamo has left it to the back end to do a checkpointed part again in the backward pass."""
    body = with_stretches(module.get_submodule(node.args[0].target)).forward
    are_weights = [isinstance(value, fx.Node) and _is_weight(value) for value in node.args[1:]]

    def checkpointed(*values: Any) -> Any:
        # It would not let a module's buffers change, as a norm's do, if they were among its arguments.
        weights = {place: value for place, value in enumerate(values) if are_weights[place]}
        others = [None if place in weights else value for place, value in enumerate(values)]
        return checkpoint(
            lambda *given: body(*itertools.starmap(weights.get, enumerate(given))), *others, use_reentrant=False
        )

    copies[node] = graph.call_function(checkpointed, fx.map_arg(node.args[1:], copies.__getitem__))


def with_stretches(module: fx.GraphModule) -> fx.GraphModule:
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    nodes = [node for node in module.graph.nodes if node.target is not torch._C._log_api_usage_once]
    for node in filter(_comes_first, nodes):
        copies[node] = graph.node_copy(node, copies.__getitem__)
    left: dict[fx.Node, str] = {}
    for computes, run in itertools.groupby([node for node in nodes if node not in copies], _only_computes):
        if computes:
            _add_stretch(graph, list(run), copies)
            continue
        for node in run:
            if node.target is torch.ops.higher_order.tag_activation_checkpoint:
                _add_checkpoint(graph, module, node, copies)
                continue
            if node.op == "output":
                add_call(graph, "note", Note(left), [], 0)
            else:
                left[node] = "it is not a plain operation on tensors"
            copies[node] = graph.node_copy(node, copies.__getitem__)
    return fx.GraphModule(module, graph)
