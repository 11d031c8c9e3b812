"""Test images with the classes that a net gives them."""

import io
import tarfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from convnet._common.arguments import Array
from convnet._common.progress import printable

_ROWS, _COLUMNS = 2, 4
_TOP_CLASSES = 5


@dataclass(frozen=True)
class Predictions:
    pictures: Array | Callable[[int], Array]  # (cases, height, width, 3), from 0 to 1
    labels: Array
    probabilities: Array
    class_names: list[str]

    def picture(self, case: int) -> Array:
        """In float32: matplotlib before 3.11 cannot draw the float16 in which many pictures are kept."""
        kept = self.pictures(case) if callable(self.pictures) else self.pictures[case]
        return np.asarray(np.clip(kept, 0, 1), np.float32)

    def errors(self) -> Array:
        return np.flatnonzero(self.probabilities.argmax(axis=1) != self.labels)

    def name(self, label: int) -> str:
        is_named = 0 <= label < len(self.class_names)
        return printable(self.class_names[label].partition(",")[0]) if is_named else str(label)


def draw_predictions(figure: Figure, predictions: Predictions, only_errors: bool, seed: int | None) -> None:
    candidates = predictions.errors() if only_errors else np.arange(len(predictions.labels))
    chosen = np.random.default_rng(seed).permutation(candidates)[: _ROWS * _COLUMNS]
    figure.suptitle(
        f"{len(chosen)} of {len(candidates)} {'misclassified' if only_errors else 'test'} images; the true class is red"
    )
    grid = figure.add_gridspec(2 * _ROWS, _COLUMNS, height_ratios=[2, 1] * _ROWS)
    for place, case in enumerate(map(int, chosen)):
        row, column = divmod(place, _COLUMNS)
        label = int(predictions.labels[case])
        picture = figure.add_subplot(grid[2 * row, column], title=predictions.name(label))
        picture.imshow(predictions.picture(case), interpolation="nearest")
        picture.set_axis_off()
        top = np.argsort(predictions.probabilities[case])[-_TOP_CLASSES:]
        bars = figure.add_subplot(grid[2 * row + 1, column], xlim=(0, 1), xticks=[], yticks=[])
        bars.barh(
            range(len(top)),
            predictions.probabilities[case, top],
            color=["#f4867d" if c == label else "#9fc0e8" for c in top],
        )
        for height, candidate in enumerate(top):
            bars.text(0.02, height, predictions.name(candidate), va="center", fontsize=9, clip_on=True)
            bars.text(
                0.98, height, f"{predictions.probabilities[case, candidate]:.0%}", va="center", ha="right", fontsize=9
            )


def save_predictions(path: Path, predictions: Predictions, batch: int, only_errors: bool) -> None:
    """A PNG for each case. With two classes the name has the chance of class 1, and else that of the predicted one."""
    is_binary = predictions.probabilities.shape[1] == 2
    with tarfile.open(path, "w") as archive:
        for case in predictions.errors() if only_errors else range(len(predictions.labels)):
            label, guess = int(predictions.labels[case]), predictions.probabilities[case].argmax()
            mistake = ("FALSE_NEG", "FALSE_POS")[guess] if is_binary else "WRONG"
            verdict = "CORRECT" if guess == label else mistake
            chance = predictions.probabilities[case, 1 if is_binary else guess]
            png = io.BytesIO()
            Image.fromarray(np.rint(predictions.picture(case) * 255).astype(np.uint8)).save(png, "PNG")
            member = tarfile.TarInfo(f"{verdict}_{chance:.2f}_{batch}_{case:05d}_{label}.png")
            member.size = png.tell()
            archive.addfile(member, io.BytesIO(png.getvalue()))
