"""Which classes a net takes for which."""

import numpy as np
from matplotlib.figure import Figure

from convnet._common.arguments import Array
from convnet._common.progress import printable

MOST_DRAWN = 500  # a picture has no room for more
_MOST_NAMED = 40  # with more classes, the names and counts could not be read
_MOST_WITH_COUNTS = 20
_LONGEST_NAME = 24


def score_text(right: int, cases: int) -> str:
    return f"{right:,} of {cases:,} test images right ({right / max(cases, 1):.1%})"


def confusion_matrix(labels: Array, guesses: Array, classes: int) -> Array:
    """Counts, with a row for each true class and a column for each predicted one."""
    counts = np.zeros((classes, classes), np.int64)
    is_labelled = (labels >= 0) & (labels < classes)
    np.add.at(counts, (labels[is_labelled].astype(np.int64), guesses[is_labelled]), 1)
    return counts


def most_confused(labels: Array, guesses: Array, classes: int) -> Array:
    """The classes to draw: all, or those that take part in the most errors, in their order."""
    is_labelled = (labels >= 0) & (labels < classes)
    pairs = np.stack([labels, guesses]).astype(np.int64)[:, is_labelled]
    errors = np.bincount(pairs[:, pairs[0] != pairs[1]].ravel(), minlength=classes)
    cases = np.bincount(pairs[0], minlength=classes)
    return np.sort(np.lexsort((-cases, -errors))[:MOST_DRAWN])


def draw_confusion(figure: Figure, counts: Array, class_names: list[str], title: str = "") -> None:
    classes = len(counts)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    title = title or score_text(int(counts.trace()), int(counts.sum()))
    axes = figure.add_subplot(title=title, xlabel="predicted class", ylabel="true class")
    picture = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    figure.colorbar(picture, label="share of the true class")
    if classes <= _MOST_NAMED:
        names = [printable(name) for name in class_names[:classes]] + [str(n) for n in range(len(class_names), classes)]
        names = [name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…" for name in names]
        axes.set_xticks(range(classes), names, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(classes), names)
    if classes <= _MOST_WITH_COUNTS:
        for row, column in np.argwhere(counts).tolist():
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, fontsize=8)
