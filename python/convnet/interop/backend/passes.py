"""The forward and the backward plan of a region, under autograd and in PyTorch's memory."""

import functools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from convnet import _core
from convnet.errors import ConfigError, ConfigWarning

MOST_AXES = 5  # of a tensor whose axes the copies at the edges can take in any order


@dataclass(frozen=True)
class Edge:
    """A tensor that a region takes or gives, but for its address."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Edge":
        return cls(tuple(tensor.shape), tensor.stride(), tensor.dtype)

    @classmethod
    def for_result(cls, value: torch.Tensor) -> "Edge":
        """In the order that PyTorch would have given it, on which later views rely."""
        dtype = torch.float32 if value.dtype == torch.float16 else value.dtype
        if value.ndim > MOST_AXES:  # any view can be taken of a contiguous tensor
            return cls.of(torch.empty(value.shape, dtype=dtype, device="meta"))
        return cls(tuple(value.shape), value.stride(), dtype).dense()

    def describes(self, tensor: torch.Tensor) -> bool:
        return bool(tensor.stride() == self.strides and not tensor.is_neg())

    def dense(self) -> "Edge":
        return Edge.of(torch.empty_like(self.empty("meta")))

    def empty(self, device: torch.device | str) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=device)

    def to_core(self) -> _core.ForeignLayout:
        return _core.ForeignLayout(str(self.dtype).removeprefix("torch."), self.shape, self.strides)


@functools.cache
def _own_stream(device: torch.device) -> Any:
    return torch.cuda.ExternalStream(_core.subnet_stream(str(device)), device)


def _allocate(device: torch.device, *sizes: int) -> list[torch.Tensor]:
    """PyTorch caches each stream's memory apart. So on our own stream, no small tensor that lives long takes a piece
    of a large block between two steps, and each step finds its blocks where the last one had them."""
    if device.type == "cuda":
        with torch.cuda.stream(_own_stream(device)):
            return [torch.empty(size, dtype=torch.uint8, device=device) for size in sizes]
    blocks = [torch.empty(size + _core.allocation_alignment, dtype=torch.uint8, device=device) for size in sizes]
    return [
        block[-block.data_ptr() % _core.allocation_alignment :][:size]
        for block, size in zip(blocks, sizes, strict=True)
    ]


class Passes:
    """`taken` has the inputs and then the parameters, and `given` the outputs, each under our name for it.
    `feeds` has, for each output, the places in `taken` that its gradient is to reach."""

    def __init__(
        self,
        graph: _core.Graph,
        precision: str,
        device: torch.device,
        *,
        taken: Sequence[tuple[str, Edge]],
        inputs: int,
        given: Sequence[tuple[str, Edge]],
        feeds: Sequence[set[int]],
    ) -> None:
        self.feeds = feeds
        self._device = device
        self._taken = len(taken)
        self._given = [edge for _, edge in given]
        self._grads = {place: taken[place][1].dense() for place in set().union(*feeds)}
        grads = [*map(self._grads.get, range(len(taken)))]
        grads += [edge if places else None for edge, places in zip(self._given, feeds, strict=True)]
        ports = [
            _core.Port(name, edge.to_core(), None if grad is None else grad.to_core())
            for (name, edge), grad in zip([*taken, *given], grads, strict=True)
        ]
        self.ports = _core.Ports(ports[:inputs], ports[inputs : len(taken)], ports[len(taken) :])
        options = _core.RunOptions(str(device), precision, "auto", "auto", _core.Fusion.ALL, None)
        self.subnet = _core.Subnet(graph, self.ports, options)
        if self.subnet.notice:
            warnings.warn(f"convnet is {self.subnet.notice}", ConfigWarning, stacklevel=1)

    def __call__(self, tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        results: Sequence[torch.Tensor] = _Call.apply(self, *tensors) if self._grads else self.forward(tensors)[1]
        return results

    def forward(self, tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """Returns all that the backward pass needs, as one block, and the outputs."""
        if self._device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            raise ConfigError("backend='convnet' replays CUDA graphs of its own, and cannot be captured in another")
        kept, spare = _allocate(self._device, self.subnet.kept_bytes, self.subnet.spare_bytes(False))
        outputs = [edge.empty(self._device) for edge in self._given]
        self._run(False, kept, spare, [tensor.data_ptr() for tensor in (*tensors, *outputs)])
        return kept, outputs

    def backward(
        self, kept: torch.Tensor, arrived: Sequence[torch.Tensor | None], preserve: bool
    ) -> list[torch.Tensor | None]:
        """As in PyTorch, what feeds only outputs that were not used gets no gradient."""
        if preserve or kept.data_ptr() % _core.allocation_alignment:  # a hook on saved tensors may have moved it
            kept = _allocate(self._device, len(kept))[0].copy_(kept)
        grads: list[torch.Tensor | None] = [None] * self._taken
        for place in set().union(
            *(places for places, grad in zip(self.feeds, arrived, strict=True) if grad is not None)
        ):
            grads[place] = self._grads[place].empty(self._device)
        arrived = [
            grad if grad is None or edge.describes(grad) else edge.empty(self._device).copy_(grad)
            for grad, edge in zip(arrived, self._given, strict=True)
        ]
        (spare,) = _allocate(self._device, self.subnet.spare_bytes(True))
        self._run(True, kept, spare, [0 if grad is None else grad.data_ptr() for grad in (*grads, *arrived)])
        return grads

    def _run(self, backward: bool, kept: torch.Tensor, spare: torch.Tensor, addresses: list[int]) -> None:
        stream = torch.cuda.current_stream(self._device).cuda_stream if self._device.type == "cuda" else 0
        self.subnet.run(backward, kept.data_ptr(), spare.data_ptr(), addresses, stream)


class _Call(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, passes: Passes, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        kept, outputs = passes.forward(tensors)
        ctx.passes = passes
        ctx.save_for_backward(kept)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*(each for each, places in zip(outputs, passes.feeds, strict=True) if not places))
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *arrived: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise ConfigError(
                "backend='convnet' has no gradients of gradients (create_graph=True); "
                "run that forward pass under torch.compiler.set_stance('force_eager')"
            )
        if not all(grad is None or torch._C._has_storage(grad) for grad in arrived):
            raise ConfigError(
                "backend='convnet' takes one gradient at a time (no is_grads_batched or vectorize); "
                "run that forward pass under torch.compiler.set_stance('force_eager')"
            )
        comes_again = torch._C._autograd._get_current_graph_task_keep_graph()
        return None, *ctx.passes.backward(*ctx.saved_tensors, arrived, comes_again)


# Or Dynamo would trace it, where a compiled function calls backward().
_Call.backward = staticmethod(torch.compiler.disable(_Call.backward))  # type: ignore[method-assign]
