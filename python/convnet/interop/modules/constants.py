"""Frees the fixed tensors that a module shapes after its input, so that they can be layers' weights."""

from contextlib import suppress

import torch
from torch.fx import Graph, Node

from convnet.interop.fx.nodes import UnsupportedError, operation, shape_of

_aten = torch.ops.aten
_FACTORIES = {"zeros": _aten.zeros.default, "ones": _aten.ones.default, "full": _aten.full.default}
_CASTS = {"to", "_to_copy", "clone", "contiguous"}
_JOINS = {"cat", "concat", "concatenate"}


def _free(node: Node) -> None:
    """Such as x.new_ones(size) or w.type_as(x), which take nothing of x's values."""
    name, size, example = operation(node), list(shape_of(node)), node.meta["val"]
    kind = {"dtype": example.dtype, "device": example.device}
    if name != (bare := name.removeprefix("new_").removesuffix("_like")) and bare in _FACTORIES:
        fill = node.args[-1:] if bare == "full" else ()
        node.target, node.args, node.kwargs = _FACTORIES[bare], (size, *fill), kind
    elif name == "type_as":
        node.target, node.args, node.kwargs = _aten._to_copy.default, node.args[:1], kind
    elif name == "expand_as":
        node.target, node.args, node.kwargs = _aten.expand.default, (node.args[0], size), {}


def _is_extreme(node: Node) -> bool:
    return operation(node) in ("max", "min") and len(node.all_input_nodes) == 2


def _is_pointwise(node: Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ()) or _is_extreme(node)


def _is_repeated(node: Node, repeated: set[Node]) -> bool:
    """Whether a fixed tensor is the same all along its first dimension, by the way in which it is made."""
    name, rank = operation(node), len(shape_of(node))

    def is_same(source: Node) -> bool:
        return len(shape_of(source)) < rank or shape_of(source)[0] == 1 or source in repeated

    if name in _JOINS:
        return len(node.args) > 1 and node.args[1] % rank > 0 and all(map(is_same, node.all_input_nodes))
    is_plain = name in {*_FACTORIES, *_CASTS, "expand", "repeat"} or _is_pointwise(node)
    return is_plain and all(map(is_same, node.all_input_nodes))


def _broadcast_instead(node: Node, fixed: set[Node]) -> None:
    """An expanded parameter would become a larger matrix, whose copies of one value learn apart."""
    if any(each not in fixed and shape_of(each) == shape_of(node) for each in node.all_input_nodes):
        for source in node.all_input_nodes:
            if source in fixed and operation(source) == "expand":
                node.replace_input_with(source, source.args[0])


def _take_once(node: Node, repeated: set[Node]) -> None:
    for source in node.all_input_nodes:
        if source in repeated and shape_of(source)[0] > 1 and len(shape_of(source)) == len(shape_of(node)):
            with node.graph.inserting_before(node):
                first = node.graph.call_function(_aten.slice.Tensor, (source, 0, 0, 1))
            first.meta = source.meta | {"val": source.meta["val"][:1]}
            node.replace_input_with(source, first)


def free_constants(graph: Graph, weights: set[Node]) -> None:
    """A fixed tensor that is repeated for each case is taken once."""
    fixed, repeated = set(weights), set[Node]()
    for node in [node for node in graph.nodes if node.op == "call_function"]:
        with suppress(UnsupportedError):  # a result with no fixed shape, which the translation refuses with its place
            _free(node)
        with suppress(UnsupportedError):
            if fixed.issuperset(node.all_input_nodes):
                fixed.add(node)
                if shape_of(node) and _is_repeated(node, repeated):
                    repeated.add(node)
            elif _is_pointwise(node):
                _broadcast_instead(node, fixed)
                _take_once(node, repeated)
            elif operation(node) in _JOINS:
                _take_once(node, repeated)
