"""Undoes what a module's own train() and forward() do to it."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

_CONTAINERS = (list, set, dict, OrderedDict, defaultdict)


def _refill(container: Any, items: Any) -> None:
    container.clear()
    (container.extend if isinstance(container, list) else container.update)(items)


def _let_learn(parameter: Any, learns: bool) -> None:
    if parameter.requires_grad != learns:
        parameter.requires_grad_(learns)


def _put_back(tensor: Any, values: Any) -> None:
    if not torch.equal(tensor, values):
        tensor.data.copy_(values)


@contextmanager
def restored(model: Any, with_values: bool) -> Iterator[None]:
    """Its modes and other attributes, and which parameters learn. A train() may also merge weights, as LoRA's does."""
    with ExitStack() as undoing:
        for module in model.modules():
            for held in (vars(module), *vars(module).values()):
                if type(held) in _CONTAINERS:
                    undoing.callback(_refill, held, held.copy())
        for parameter in model.parameters():
            undoing.callback(_let_learn, parameter, parameter.requires_grad)
        if with_values and any(type(module).train is not torch.nn.Module.train for module in model.modules()):
            for tensor in (*model.parameters(), *model.buffers()):
                undoing.callback(_put_back, tensor, tensor.detach().clone())
        yield
