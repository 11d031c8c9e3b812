"""Runs a model through the back end, and works out what went where."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import fx
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.flop_counter import FlopCounterMode

from convnet.errors import ConfigError
from convnet.interop.backend import compile_graph, notes
from convnet.interop.explanation import Explanation, Fallback
from convnet.interop.fx import module_path
from convnet.interop.fx.nodes import is_item, operation, schema_of

_UNSEEN = "torch.compile did not hand them over, or they are inside an operation that is listed"


def _count_flops(run: Callable[[], Any]) -> int:
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:  # it knows no fused CPU attention
        run()
    return int(counter.get_total_flops())


def _flops_of(node: fx.Node) -> int:
    if schema_of(node) is None or any("val" not in source.meta for source in node.all_input_nodes):
        return 0
    if not any(word in node.name for word in ("conv", "linear", "mm", "matmul", "attention", "einsum", "tensordot")):
        return 0
    values = fx.map_arg((node.args, node.kwargs), lambda source: source.meta["val"])
    args, kwargs = tree_map_only(torch.Tensor, lambda value: torch.empty(value.shape, device="meta"), values)
    try:
        return _count_flops(lambda: node.target(*args, **kwargs))
    except RuntimeError:  # its FLOPs then count among those that we did not see
        return 0


def _path_of(node: fx.Node) -> str:
    """Dynamo starts it with a local variable, as in L['self'].layer1."""
    return re.sub(r"^[LG]\['\w+'\]\.?", "", module_path(node))


@contextmanager
def _leaving_no_trace(model: Any, inputs: Any) -> Iterator[None]:
    buffers = list(model.buffers()) if isinstance(model, torch.nn.Module) else []
    values = [buffer.clone() for buffer in buffers]
    tensors = itertools.chain(buffers, filter(torch.is_tensor, tree_leaves(inputs)))
    try:
        with torch.random.fork_rng({tensor.device.index for tensor in tensors if tensor.is_cuda}):
            yield
    finally:
        for buffer, value in zip(buffers, values, strict=True):
            buffer.data.copy_(value)


def measure(model: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Explanation:
    model = getattr(model, "_orig_mod", model)
    tensors = model.state_dict(keep_vars=True) if isinstance(model, torch.nn.Module) else {}
    if lazy := [name for name, tensor in tensors.items() if torch.nn.parameter.is_lazy(tensor)]:
        raise ConfigError(f"'{lazy[0]}' has no values yet; call a lazy model once before it is explained")

    def call(function: Callable[..., Any]) -> None:
        own_args, own_kwargs = tree_map_only(torch.Tensor, torch.clone, (args, kwargs))  # it may write into them
        with _leaving_no_trace(model, (args, kwargs)):
            function(*own_args, **own_kwargs)

    with torch.compiler.set_stance("force_eager"):
        flops = _count_flops(lambda: call(model))
    # Dynamo compiles a function only so many times. This must neither meet that limit nor count towards it.
    torch.compiler.reset()
    try:
        with notes.listening() as heard, torch.compiler.set_stance(force_backend=compile_graph):
            call(torch.compile(model, backend=compile_graph))
    finally:
        torch.compiler.reset()

    regions = [nodes for note in heard for nodes, _ in note.regions]
    ours = sum(_flops_of(node) for nodes in regions for node in nodes)
    fallbacks = [
        Fallback(_path_of(node), operation(node), reason, _flops_of(node))
        for note in heard
        for node, reason in note.left.items()
        if reason and not is_item(node)
    ]
    if (unseen := flops - ours - sum(fallback.flops for fallback in fallbacks)) > 0:
        fallbacks.append(Fallback("", "other products", _UNSEEN, unseen))
    return Explanation(flops, ours, len(regions), tuple(fallbacks))
