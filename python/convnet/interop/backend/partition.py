"""Finds the largest regions of an ATen graph that we can run, and an order for them and the rest.

Each node takes the earliest stage that what it waits for allows. Even stages are PyTorch's, and odd ones ours. Unlike
torch.fx's partitioner, this keeps the order of in-place operations and of random numbers.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import torch
from torch import fx

from convnet.interop.backend.graphs import CONVOLUTIONS, is_watched, moved_statistics, owner, products, reach
from convnet.interop.fx.aliases import written_by
from convnet.interop.fx.nodes import is_item, operation


@dataclass(frozen=True)
class Part:
    nodes: list[fx.Node]
    dtype: torch.dtype | None  # of its products; None if it is PyTorch's


def _waits(graph: fx.Graph, data: set[fx.Node]) -> dict[fx.Node, list[tuple[fx.Node, bool]]]:
    """What must come before each node, and whether in an earlier stage: a region moves statistics only as it ends."""

    def memory(nodes: list[fx.Node]) -> set[Hashable]:
        return {"data" if each in data else each for each in map(owner, nodes)}  # inputs may be views of one tensor

    writer: dict[Hashable, tuple[fx.Node, bool]] = {}
    readers: dict[Hashable, list[fx.Node]] = defaultdict(list)
    waits = {}
    for node in graph.nodes:
        waits[node] = [(source, False) for source in node.all_input_nodes]
        read = memory(node.all_input_nodes)
        waits[node] += [writer[place] for place in read if place in writer]
        for place in read:
            readers[place].append(node)
        for changed, is_late in ((written_by(node), False), (moved_statistics(node), True)):
            for place in memory(changed):
                waits[node] += [(reader, False) for reader in readers.pop(place, []) if reader is not node]
                writer[place] = node, is_late
    return waits


def _components(nodes: list[fx.Node]) -> Iterator[list[fx.Node]]:
    inside = set(nodes)
    placed: set[fx.Node] = set()
    for first in nodes:
        if first not in placed:
            found = reach([first], lambda node: inside.intersection([*node.all_input_nodes, *node.users]))
            placed |= found
            yield [node for node in nodes if node in found]


def _dtype(nodes: list[fx.Node]) -> torch.dtype:
    return max((node.meta["val"].dtype for node in products(nodes)), key=lambda dtype: dtype.itemsize)


def _is_like_a_classifier(product: fx.Node) -> bool:
    """It takes a few long vectors, whose layout costs little to change. A transformer's products take many tokens."""
    vectors = product.args[1 if operation(product) == "addmm" else 0].meta["val"]
    return bool(vectors.ndim == 2 and vectors.shape[0] <= vectors.shape[1])


def _better_left(nodes: list[fx.Node]) -> dict[fx.Node, str]:
    """Of a connected set that we could run."""
    multiplying = products(nodes)
    if not any(operation(node) in CONVOLUTIONS or _is_like_a_classifier(node) for node in multiplying):
        return dict.fromkeys(nodes, "with no convolution beside it, it would not pay for the change of layout")
    inside = set(nodes)
    above = reach(multiplying, lambda node: inside.intersection(node.users))
    below = reach(multiplying, lambda node: inside.intersection(node.all_input_nodes))
    bytes_each = _dtype(nodes).itemsize
    values = {node: node.meta["val"] for node in inside - (above & below)}
    wider = [node for node, value in values.items() if torch.is_tensor(value) and value.dtype.itemsize > bytes_each]
    return dict.fromkeys(wider, "it is in a wider type than the convolutions, and comes before or after all of them")


def _with_whole_tuples(left: dict[fx.Node, str]) -> dict[fx.Node, str]:
    """A node that gives a tuple goes with the nodes that take it apart."""
    whole = dict(left)
    for node, reason in left.items():
        source = node.args[0] if is_item(node) else node
        if isinstance(source.meta.get("val"), list | tuple):
            whole = dict.fromkeys([source, *source.users], reason) | whole
    return whole


class Partition:
    """`left` has PyTorch's nodes, each with the reason, or "" if it is not worth a mention. It gains those that we
    could run but should not."""

    def __init__(self, graph: fx.Graph, data: set[fx.Node], left: dict[fx.Node, str]) -> None:
        self._nodes = [node for node in graph.nodes if node.op == "call_function"]
        self._waits = _waits(graph, data)
        self.left = _with_whole_tuples(left)

    def leave(self, nodes: dict[fx.Node, str]) -> None:
        self.left = _with_whole_tuples(nodes | self.left)

    def parts(self) -> list[Part]:
        """In the order in which they are to run."""
        while True:
            stages = self._stages()
            components = {stage: list(_components(nodes)) for stage, nodes in stages.items() if stage % 2}
            unwanted = [_better_left(component) for each in components.values() for component in each]
            if not any(unwanted):
                break
            self.leave({node: reason for each in unwanted for node, reason in each.items()})
        parts = []
        for stage, nodes in sorted(stages.items()):
            parts += self._regions(components[stage]) if stage % 2 else [Part(nodes, None)]
        return parts

    def _stages(self) -> dict[int, list[fx.Node]]:
        stage_of: dict[fx.Node, int] = {}
        stages = defaultdict(list)
        pytorchs_latest = 0
        for node in self._nodes:
            is_ours = node not in self.left
            stage = max((stage_of.get(other, 0) + apart for other, apart in self._waits[node]), default=0)
            if is_ours:
                # Autograd sees none of a gradient that arises within a region.
                watched = [each for each in node.all_input_nodes if is_watched(each) and each not in self.left]
                stage = max([stage, *(stage_of.get(each, 0) + 1 for each in watched)]) | 1
            else:
                stage = pytorchs_latest = max(stage + stage % 2, pytorchs_latest)
            stage_of[node] = stage
            stages[stage].append(node)
        return stages

    @staticmethod
    def _regions(components: list[list[fx.Node]]) -> list[Part]:
        """Those of a stage that are alike run as one."""
        regions: dict[Hashable, Part] = {}
        for nodes in components:
            value, dtype = products(nodes)[0].meta["val"], _dtype(nodes)
            regions.setdefault((len(value), value.device, dtype), Part([], dtype)).nodes.extend(nodes)
        return list(regions.values())
