"""What a training loop tells as it goes, and the progress bar made of that."""

from __future__ import annotations

import sys
from pathlib import Path

from convnet import _core

Costs = dict[str, list[float]]


def printable(text: str) -> str:
    """With control characters spelt out, so that a name cannot steer a terminal or break a table."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def encodable(text: str) -> str:
    """With what standard output's encoding lacks spelt out."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def say(text: str, end: str = "\n", flush: bool = False) -> None:
    print(encodable(text), end=end, flush=flush)


def brief(costs: Costs) -> str:
    return " ".join(
        f"{printable(name)} {', '.join(f'{n:.4f}' for n in numbers[:3])}" for name, numbers in costs.items()
    )


class Observer:
    """A callback of the Trainer: convnet/train/callback.h has the events."""

    def on_start(self, position: _core.Position, progress: float, cases: int) -> None: ...
    def on_poll(self, cases_done: int, testing: bool) -> None: ...
    def on_trained(self, costs: _core.CostReport) -> None: ...
    def on_tested(self, costs: _core.CostReport) -> None: ...
    def on_saved(self, file: Path) -> None: ...
    def on_end(self) -> None: ...
    def close(self) -> None: ...

    def on_epoch_end(self, epoch: int, trained: _core.CostReport, tested: _core.CostReport | None) -> bool:
        """Returns whether the run is to stop."""
        return False


class ProgressBar(Observer):
    """Shows images a second and the time left, over `rounds` more passes through a batch or a data set."""

    def __init__(self, graph: _core.Graph, rounds: int) -> None:
        from tqdm import tqdm  # only a terminal needs it, and it is slow to import

        self._graph = graph
        self._rounds_left = rounds
        self._cases_before = 0
        self._position = _core.Position(0, -1)
        self._bar = tqdm(
            unit=" images",
            unit_scale=True,
            dynamic_ncols=True,
            file=sys.stderr,
            smoothing=0.05,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {rate_noinv_fmt}, {remaining} left{postfix}",
        )

    def on_start(self, position: _core.Position, progress: float, cases: int) -> None:
        self._position = position
        self._cases_before = int(self._bar.n)
        self._bar.total = self._cases_before + cases * self._rounds_left
        self._bar.set_description_str(f"epoch {position.epoch}", refresh=False)
        self._rounds_left -= 1

    def on_poll(self, cases_done: int, testing: bool) -> None:
        if not testing:
            self._bar.update(self._cases_before + cases_done - self._bar.n)

    def on_trained(self, costs: _core.CostReport) -> None:
        self._bar.set_postfix_str(brief(self._graph.summarize(costs)), refresh=False)

    def on_tested(self, costs: _core.CostReport) -> None:
        line = f"epoch {self._position.epoch}: test {brief(self._graph.summarize(costs))}"
        self._bar.write(encodable(line), file=sys.stdout)

    def close(self) -> None:
        self._bar.close()
