"""Epochs over minibatches that Python hands over one by one, where the Trainer has no position to ask for."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from convnet import _core
from convnet._common.progress import Observer
from convnet.errors import DivergenceError


@dataclass
class MinibatchLoop:
    net: _core.Net
    minibatches: Callable[[], Iterable[_core.Dataset]]
    length: int  # of an epoch, in minibatches; 0 until it is known
    test: Callable[[], _core.CostReport] | None
    observers: Sequence[Observer]
    folder: _core.CheckpointFolder | None

    def run(self, first: int, before: int, last: int, progress: tuple[float, float]) -> None:
        """The schedules span the epochs after `before`. Only whole epochs are saved."""
        stretch = (progress[1] - progress[0]) / max(1, last - before)
        for epoch in range(first, last + 1):
            position = _core.Position(epoch, -1)
            try:
                trained = self._train(position, progress[0] + stretch * (epoch - 1 - before), stretch)
            except DivergenceError as error:
                raise DivergenceError(f"epoch {epoch}: {error}") from None
            tested = None if self.test is None else self.test()
            self.net.end_epoch(position, trained, tested)
            if self.folder is not None:
                self.folder.save(self.net)
            for observer in self.observers:
                observer.on_trained(trained)
                if tested is not None:
                    observer.on_tested(tested)
            stops = [observer.on_epoch_end(epoch, trained, tested) for observer in self.observers]
            if self.net.any_rank(any(stops)):
                return

    def _train(self, position: _core.Position, begin: float, stretch: float) -> _core.CostReport:
        total, steps = _core.CostReport([], 0), 0
        for minibatch in self.minibatches():
            for observer in self.observers if steps == 0 else ():
                observer.on_start(position, begin, self.length * minibatch.cases)
            # An epoch of unknown length takes the rates of its middle.
            total += self.net.train(minibatch, begin + stretch * (min(steps / self.length, 1) if self.length else 0.5))
            steps += 1
            for observer in self.observers:
                observer.on_poll(total.cases, False)
        self.length = steps
        return total
