"""Users' callbacks, which hear of each epoch."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from convnet import _core
from convnet._common.progress import Costs, Observer
from convnet.errors import ConfigError


@dataclass
class Epoch:
    """What a callback is given once an epoch has been trained and, if that was due, tested and saved.

    `train` and `validation` are as `Net.evaluate` gives them; `validation` is None if the epoch had no test. `net` is
    the `Net` in training, which the callback may test or save.
    """

    number: int
    train: Costs
    validation: Costs | None
    net: Any
    _is_last: bool = field(default=False, init=False, repr=False)

    def stop(self) -> None:
        """Ends the run after this epoch, once every callback has been called. It is saved, and can go on later."""
        self._is_last = True


Callback = Callable[[Epoch], object]


def checked(callbacks: Iterable[Callback] | None) -> list[Callback]:
    if callbacks is not None and not isinstance(callbacks, Iterable):
        raise ConfigError(f"callbacks must be a list of functions, not {callbacks!r}")
    given = list(callbacks or ())
    for callback in given:
        if not callable(callback):
            raise ConfigError(f"a callback must be a function that takes a convnet.Epoch, not {callback!r}")
    return given


class Callbacks(Observer):
    def __init__(self, callbacks: list[Callback], net: Any) -> None:
        self._callbacks, self._net = callbacks, net

    def on_epoch_end(self, epoch: int, trained: _core.CostReport, tested: _core.CostReport | None) -> bool:
        if not self._callbacks:
            return False
        summarize = self._net._core.graph.summarize
        report = Epoch(epoch, summarize(trained), None if tested is None else summarize(tested), self._net)
        for callback in self._callbacks:
            callback(report)
        return report._is_last
