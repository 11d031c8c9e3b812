"""A region of a PyTorch graph as one of our nets, which PyTorch calls like an operation."""

import math
from collections.abc import Hashable, Sequence

import torch
from torch import fx

from convnet import _core
from convnet._common import config
from convnet.interop.backend.graphs import reach
from convnet.interop.backend.passes import MOST_AXES, Edge, Passes
from convnet.interop.fx import Binding, Translation

# We have no kernels for float16.
_PRECISIONS = {torch.float64: "fp64", torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "bf16"}


def _by_columns(binding: Binding, tensor: torch.Tensor) -> torch.Tensor:
    """With our matrix's columns on its first axis. Mostly it is so already. We keep any vector as one row."""
    if not binding.name.removeprefix(binding.layer).startswith(".weights"):
        return tensor if tensor.ndim == 1 else binding.to_ours(tensor).reshape(-1)
    if binding.transposed and tensor.shape[:1] == binding.shape[1:]:
        return tensor
    return binding.to_ours(tensor).T


def _copyable(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.dtype not in (torch.float32, torch.bfloat16, torch.float64):
        tensor = tensor.float()
    return tensor if tensor.ndim <= MOST_AXES else tensor.contiguous()


class Region:
    """It is called with the tensors of `takes`, and returns those of the translation's outputs."""

    def __init__(self, translation: Translation, dtype: torch.dtype) -> None:
        self.translation = translation
        self.precision = _PRECISIONS[dtype]
        self.takes = [port.node for port in translation.inputs]
        self.takes += [binding.source for binding in translation.bindings if binding.source is not None]
        spec = config.read_spec(translation.layers, None, None, True)
        self.graph = _core.Graph(spec, [port.shape for port in translation.inputs], config.graph_options(0, 0))
        self.passes: dict[Hashable, Passes] = {}

        values = [port.node.meta["val"] for port in translation.outputs]
        self._device = values[0].device
        self._output_types = [value.dtype for value in values]
        self._outputs = [Edge.for_result(value) for value in values]
        wide = torch.float64 if dtype == torch.float64 else torch.float32
        # Parameters that PyTorch does not have, such as the biases of a norm that is not affine.
        self._constants = {
            place: torch.full((math.prod(binding.shape),), binding.fill, dtype=wide, device=self._device)
            for place, binding in enumerate(translation.bindings, len(translation.inputs))
            if binding.source is None
        }
        self._irregular = self._find_irregular()

    def __call__(self, *given: torch.Tensor) -> Sequence[torch.Tensor]:
        tensors = [tensor.resolve_neg() if tensor.is_neg() else tensor for tensor in given]  # as x.conj().imag is
        for place, constant in self._constants.items():
            tensors.insert(place, constant)
        for place in self._irregular:
            tensors[place] = self._arrange(place, tensors[place])
        learns = torch.is_grad_enabled()
        key = tuple([(tensor.stride(), tensor.dtype, learns and tensor.requires_grad) for tensor in tensors])
        passes = self.passes.get(key) or self.passes.setdefault(key, self._plan(tensors, learns))
        return [result.to(dtype) for result, dtype in zip(passes(tensors), self._output_types, strict=True)]

    def _arrange(self, place: int, tensor: torch.Tensor) -> torch.Tensor:
        inputs = len(self.translation.inputs)
        return _copyable(tensor if place < inputs else _by_columns(self.translation.bindings[place - inputs], tensor))

    def _sources(self) -> list[fx.Node | None]:
        return [port.node for port in self.translation.inputs] + [each.source for each in self.translation.bindings]

    def _find_irregular(self) -> list[int]:
        """The places of the tensors that cannot be passed as they are."""
        places = []
        for place, node in enumerate(self._sources()):
            value = self._constants[place] if node is None else node.meta["val"]
            example = torch.empty(value.shape, dtype=value.dtype, device="meta")
            if value.ndim > MOST_AXES or self._arrange(place, example) is not example:
                places.append(place)
        return places

    def _plan(self, tensors: Sequence[torch.Tensor], learns: bool) -> Passes:
        translation, sources = self.translation, self._sources()
        edges = set(sources)
        wanted = [place for place, tensor in enumerate(tensors) if learns and tensor.requires_grad]
        feeds = []
        for port in translation.outputs:
            ancestors = reach([port.node], lambda node: () if node in edges else node.all_input_nodes)
            feeds.append({place for place in wanted if sources[place] in ancestors})
        names = [port.layer for port in translation.inputs] + [binding.name for binding in translation.bindings]
        return Passes(
            self.graph,
            self.precision,
            self._device,
            taken=list(zip(names, map(Edge.of, tensors), strict=True)),
            inputs=len(translation.inputs),
            given=[(port.layer, edge) for port, edge in zip(translation.outputs, self._outputs, strict=True)],
            feeds=feeds,
        )
