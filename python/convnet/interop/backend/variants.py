"""A stretch of Dynamo's graph, compiled for each set of shapes that it is called with: our plans have fixed ones."""

import itertools
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves, tree_map_only

from convnet.errors import ConfigWarning
from convnet.interop.backend.assembly import assemble
from convnet.interop.backend.notes import Note
from convnet.interop.fx.nodes import is_item, schema_of

MOST_VARIANTS = 64
_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
_Variant = tuple[Callable[..., Any] | None, Note]  # with no function, Dynamo's graph runs as it is


def _signature(value: Any) -> Hashable:
    if type(value) in _PLAIN_TENSORS and value.layout is torch.strided and not value.is_nested:
        return value.shape, value.stride(), value.dtype, value.device
    if isinstance(value, list | tuple):
        return tuple(map(_signature, value))
    if value is None or isinstance(value, int | float):
        return type(value).__name__, value
    raise _UntraceableError(f"it takes a {type(value).__name__} that is no plain dense tensor")


class _UntraceableError(Exception):
    pass


def _autocast() -> Hashable:
    return tuple(torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) for kind in ("cpu", "cuda"))


def _trace(module: fx.GraphModule, values: Sequence[Any], watched: Sequence[bool]) -> fx.GraphModule:
    """As ATen operations from before autocast and autograd, which therefore still act on those left to PyTorch.
    It takes the tensors among the values. The numbers become constants. Watched results are marked so."""
    flags: list[bool] = []
    tensors: list[torch.Tensor] = []
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    with mode:
        for tensor in _tensors_in(values):
            tensors.append(torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device))

    def run(*fakes: torch.Tensor) -> Any:
        each = iter(fakes)
        results = fx.Interpreter(module).run(*tree_map_only(torch.Tensor, lambda _: next(each), values))
        flags.extend(_for_each_tensor(watched, results))
        return results

    with fx.traceback.preserve_node_meta():
        traced = make_fx(run, pre_dispatch=True, tracing_mode="fake", _allow_non_fake_inputs=True)(*tensors)
    (output,) = traced.graph.find_nodes(op="output")
    for node in itertools.compress((each for each in tree_leaves(output.args) if isinstance(each, fx.Node)), flags):
        node.meta["is_watched"] = True
    return traced


def _tensors_in(values: Sequence[Any]) -> list[torch.Tensor]:
    tensors = []
    for value in values:
        if isinstance(value, torch.Tensor):
            tensors.append(value)
        elif isinstance(value, list | tuple):
            tensors += _tensors_in(value)
    return tensors


def _for_each_tensor(flags: Sequence[bool], values: Sequence[Any]) -> list[bool]:
    return [flag for flag, value in zip(flags, values, strict=True) for _ in _tensors_in([value])]


class Variants:
    def __init__(self, module: fx.GraphModule, in_modules: Sequence[bool], watched: Sequence[bool]) -> None:
        """`in_modules` says of each input whether it is a module's parameter or buffer, and `watched` of each output
        whether its gradient can be asked for."""
        self._module = module
        self._in_modules = in_modules
        self._watched = watched
        self._variants: dict[Hashable, _Variant] = {}

    def __call__(self, *values: Any) -> Any:
        run, note = self._variant(values)
        note()
        return self._module.forward(*values) if run is None else run(*_tensors_in(values))

    def _variant(self, values: Sequence[Any]) -> _Variant:
        if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
            return self._as_it_is("it is under a torch.func transform or forward-mode differentiation")
        try:
            key = _autocast(), *map(_signature, values)
        except _UntraceableError as error:
            return self._as_it_is(str(error))
        if known := self._variants.get(key):
            return known
        if len(self._variants) == MOST_VARIANTS:
            reason = f"it has been compiled for {MOST_VARIANTS} other shapes and settings"
            warnings.warn(f"convnet leaves a part of the model to PyTorch: {reason}", ConfigWarning, stacklevel=1)
            return self._as_it_is(reason)
        return self._variants.setdefault(key, self._compile(values))

    def _as_it_is(self, reason: str) -> _Variant:
        return None, Note({node: reason for node in self._module.graph.nodes if node.op.startswith("call_")})

    def _compile(self, values: Sequence[Any]) -> _Variant:
        try:
            traced = _trace(self._module, values, self._watched)
        except Exception as error:  # PyTorch will raise it again if it is the model's fault
            cause = str(error).partition("\n")[0]
            return self._as_it_is(f"it is among operations that cannot be traced ({type(error).__name__}: {cause})")
        if any(node.op == "call_function" and not (schema_of(node) or is_item(node)) for node in traced.graph.nodes):
            return self._as_it_is("it is among operations of which one changes autocast or the gradient mode inside")
        return assemble(traced, _for_each_tensor(self._in_modules, values))
