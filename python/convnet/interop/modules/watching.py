"""Watches a module while it is traced, for what leaves no mark in a graph."""

import pickle
import random
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from convnet.interop.fx.nodes import place


def leaves(result: Any) -> list[Any]:
    if isinstance(result, Mapping | list | tuple):
        return [leaf for item in (result.values() if isinstance(result, Mapping) else result) for leaf in leaves(item)]
    return [result] if isinstance(result, torch.Tensor) else []


def _new_steps(tensors: list[Any], seen: set[Any]) -> Iterator[Any]:
    """Those of their backward pass that have not been seen."""
    waiting = [tensor.grad_fn for tensor in tensors]
    while waiting:
        if (step := waiting.pop()) is not None and step not in seen:
            seen.add(step)
            waiting += [earlier for earlier, _ in step.next_functions]
            yield step


def _random_states() -> object:
    return random.getstate(), pickle.dumps(np.random.get_state())


def _numbers(module: Any) -> dict[str, float]:
    return {name: value for name, value in vars(module).items() if type(value) in (int, float)}


class Watch(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.remarks: dict[str, str] = {}  # for the user: the first of each kind
        self.reached: set[str] = set()  # the parameters that get a gradient from the model's first output
        self._calls: list[tuple[str, object, dict[str, float]]] = []
        self._seen: set[Any] = set()

    def note_hook(self, where: str) -> None:
        self.remarks.setdefault("hook", f"training leaves out the hook on a gradient {where}")

    def before(self, path: str, module: Any, _inputs: Any) -> None:
        self._calls.append((path, _random_states(), _numbers(module)))

    def after(self, module: Any, _inputs: Any, result: Any) -> None:
        path, states, numbers = self._calls.pop()
        if states != _random_states():
            raise RuntimeError("it draws from Python's or NumPy's random numbers, of which a graph would keep one draw")
        for name in (name for name, number in _numbers(module).items() if numbers.get(name, number) != number):
            self.remarks.setdefault(
                "number", f"'{name}' changes with a call of {place(path)}; the net always does what the next call would"
            )
        for step in _new_steps(leaves(result), self._seen):
            if isinstance(step, torch.autograd.function.BackwardCFunction):
                name = type(step).__name__.removesuffix("Backward")
                self.remarks.setdefault(
                    "function",
                    f"training takes the gradient of {name}.forward() in {place(path)}, and not its backward()",
                )
        if not self._calls:
            ends = {id(getattr(step, "variable", None)) for step in _new_steps(leaves(result)[:1], set())}
            self.reached = {name for name, each in module.named_parameters(remove_duplicate=False) if id(each) in ends}

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._calls and function is torch.Tensor.register_hook:
            self.note_hook(f"in {place(self._calls[-1][0])}")
        if self._calls and function == torch.Tensor.data.__get__:  # which torch.export loses track of
            return args[0].detach()
        if self._calls and function == torch.Tensor.data.__set__:
            raise RuntimeError("it assigns to a tensor's data")
        return function(*args, **(kwargs or {}))


@contextmanager
def watching(model: Any) -> Iterator[Watch]:
    """It takes the modules' hooks on gradients away, so the caller must restore the model."""
    with ExitStack() as hooks, Watch() as watch:
        for name, parameter in model.named_parameters():
            if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
                watch.note_hook(f"of '{name}'")
        for path, module in model.named_modules():
            if isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
                continue
            if module._backward_hooks or module._backward_pre_hooks:
                watch.note_hook(f"in {place(path)}")
                module._backward_hooks.clear()  # they would be taken for an autograd.Function
                module._backward_pre_hooks.clear()
            hooks.enter_context(module.register_forward_pre_hook(partial(watch.before, path)))
            hooks.enter_context(module.register_forward_hook(watch.after))
        yield watch
