"""Small tools for torch.fx graphs."""

import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from torch import fx

from convnet.interop.fx.aliases import sharing_memory, written_by
from convnet.interop.fx.nodes import arguments_of, is_item, operation, schema_of

CONVOLUTIONS = {"conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d", "convolution"}
PRODUCTS = CONVOLUTIONS | {"linear", "matmul", "mm", "addmm"}


def mark_owners(graph: fx.Graph) -> None:
    for group in sharing_memory(graph):
        for node in group:
            node.meta["owner"] = group[0]


def owner(node: fx.Node) -> fx.Node:
    """The node that made the memory in which its result may lie. `mark_owners` must have been called."""
    return node.meta["owner"]


def is_watched(node: fx.Node) -> bool:
    """Whether the user can ask autograd for the gradient of its result."""
    return bool(node.meta.get("is_watched"))


def arguments(node: fx.Node) -> dict[str, Any]:
    return arguments_of(node) if schema_of(node) is not None else {}


def products(nodes: Iterable[fx.Node]) -> list[fx.Node]:
    return [node for node in nodes if operation(node) in PRODUCTS and node.op == "call_function"]


def moved_statistics(node: fx.Node) -> list[fx.Node]:
    """The running statistics that it changes, of which its schema says nothing."""
    given = arguments(node)
    moves = given.get("training") or given.get("use_input_stats")
    return [given[name] for name in ("running_mean", "running_var") if moves and given.get(name) is not None]


def is_view(node: fx.Node) -> bool:
    """A node that gives a tuple is one if its items are."""
    if is_item(node):
        return owner(node) is not node.args[0]
    return (owner(node) is not node and not written_by(node)) or any(map(is_view, filter(is_item, node.users)))


def reach(starts: Iterable[fx.Node], step: Callable[[fx.Node], Iterable[fx.Node]]) -> set[fx.Node]:
    """The starts, and all that steps lead to from them."""
    found = set(starts)
    waiting = list(found)
    while waiting:
        new = set(step(waiting.pop())) - found
        found |= new
        waiting += new
    return found


def inputs_of(nodes: Collection[fx.Node]) -> list[fx.Node]:
    inside = set(nodes)
    return list(dict.fromkeys(source for node in nodes for source in node.all_input_nodes if source not in inside))


def add_call(graph: fx.Graph, name: str, function: Any, inputs: Sequence[fx.Node], outputs: int) -> list[fx.Node]:
    """Adds a call of an object that returns a sequence, and returns a node for each of its values."""

    def call(*values: Any) -> Any:
        return function(*values)

    call.__name__ = call.__qualname__ = name
    results = graph.call_function(call, tuple(inputs))
    return [graph.call_function(operator.getitem, (results, i)) for i in range(outputs)]
