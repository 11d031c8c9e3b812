"""A run's costs for other programs: as JSON lines, and for TensorBoard."""

import json
import math
import time
from pathlib import Path

from convnet import _core
from convnet._common.progress import Costs, Observer
from convnet.data.streamed import Tally
from convnet.training.event_file import EventFile
from convnet.training.run_setup import Run

_NUMBER_NAMES = ("loss", "error")  # what the first two numbers of every cost are


def finite(costs: Costs) -> dict[str, list[float | None]]:
    """JSON has no NaN or infinity."""
    return {name: [n if math.isfinite(n) else None for n in numbers] for name, numbers in costs.items()}


class Metrics(Observer):
    """Each record is flushed as it is made, so a running job can be watched."""

    def __init__(self, run: Run, position: _core.Position, step: int = 0) -> None:
        """`step` counts the training batches so far, and is TensorBoard's axis."""
        self._graph, self._position, self._step = run.net.graph, position, step
        self._began = time.perf_counter()
        self._streamed = run.provider.streamed
        self._tally = Tally.of(self._streamed)
        self._lines: Path | None = None
        self._board: EventFile | None = None
        if run.settings.metrics:
            self._lines = Path(run.settings.metrics).expanduser()
            self._lines.parent.mkdir(parents=True, exist_ok=True)
            self._lines.open("a").close()  # fails now, and not after the first epoch
        if run.settings.tensorboard:
            self._board = EventFile(Path(run.settings.tensorboard).expanduser().absolute(), step)

    def on_start(self, position: _core.Position, progress: float, cases: int) -> None:
        self._position, self._step, self._began = position, self._step + 1, time.perf_counter()

    def on_trained(self, costs: _core.CostReport) -> None:
        self._record("train", costs)

    def on_tested(self, costs: _core.CostReport) -> None:
        self._record("test", costs)

    def close(self) -> None:
        if self._board is not None:
            self._board.close()

    def _record(self, phase: str, report: _core.CostReport) -> None:
        costs = self._graph.summarize(report)
        if self._lines is not None:
            row = {
                "phase": phase,
                "epoch": self._position.epoch,
                "batch": self._position.batch,
                "cases": report.cases,
                "seconds": round(time.perf_counter() - self._began, 6),
                "costs": finite(costs),
            }
            if self._streamed:
                earlier, self._tally = self._tally, Tally.of(self._streamed)
                row["data_wait"] = round(self._tally.wait_since(earlier), 4)
            try:
                with self._lines.open("a") as file:
                    file.write(json.dumps(row) + "\n")
            except OSError as error:  # which names no file when the disk is full
                raise OSError(error.errno, error.strerror, str(self._lines)) from None
        if self._board is not None:
            scalars = {
                f"{name}/{phase}/{_NUMBER_NAMES[index] if index < len(_NUMBER_NAMES) else index}": number
                for name, numbers in costs.items()
                for index, number in enumerate(numbers)
            }
            self._board.add(self._step, scalars)
        self._began = time.perf_counter()
