"""How well a net does its task, in the field's usual measures."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from convnet import _core
from convnet._common.arguments import Array
from convnet._common.config import layer_keys
from convnet.data.heads import answer_of, threshold_of
from convnet.data.storage import runs
from convnet.data.tasks import CLASSIFY, MULTILABEL, REGRESS, SEGMENT, Task
from convnet.errors import ConfigError

Scores = dict[str, Any]


def _mean(values: Iterable[float | None]) -> float | None:
    """Of those that are defined."""
    defined = [value for value in values if value is not None]
    return float(np.mean(defined)) if defined else None


def class_scores(labels: Array, guesses: Array, names: Sequence[str]) -> Scores:
    is_right = labels == guesses
    cases, right = (np.bincount(each, minlength=len(names)).tolist() for each in (labels, labels[is_right]))
    shares = [hits / count if count else None for hits, count in zip(right, cases, strict=True)]
    return {"accuracy": float(is_right.mean()), "per_class": dict(zip(names, shares, strict=False))}


def average_precision(is_true: Array, scores: Array) -> float | None:
    """The mean, over the true cases, of the precision among all that score at least as high."""
    if not is_true.any():
        return None
    own = np.sort(scores[is_true])
    above = len(scores) - np.searchsorted(np.sort(scores), own)
    return float(np.mean((len(own) - np.searchsorted(own, own)) / above))


def label_scores(labels: Array, scores: Array, names: Sequence[str]) -> Scores:
    each = [average_precision(true > 0, own) for true, own in zip(labels.T, scores.T, strict=True)]
    return {"map": _mean(each), "per_class": dict(zip(names, each, strict=False))}


def regression_scores(targets: Array, answers: Array, names: Sequence[str]) -> Scores:
    each = [
        {
            "mae": float(np.abs(own - true).mean()),
            "r2": float(1 - np.mean((own - true) ** 2) / true.var()) if np.ptp(true) else None,
        }
        for true, own in zip(targets.T.astype(np.float64), answers.T.astype(np.float64), strict=True)
    ]
    means = {measure: _mean(column[measure] for column in each) for measure in ("mae", "r2")}
    return means | {"per_column": dict(zip(names, each, strict=False))}


def overlaps(mask: Array, guess: Array) -> tuple[float, float]:
    """Dice and IoU of one image: means over the classes but 0 that either has, and 1 if there are none."""
    classes = 1 + int(max(mask.max(), guess.max()))
    true, guessed, both = (np.bincount(x.ravel(), minlength=classes)[1:] for x in (mask, guess, mask[mask == guess]))
    total, both = (true + guessed)[true + guessed > 0], both[true + guessed > 0]
    return (float(np.mean(2 * both / total)), float(np.mean(both / (total - both)))) if total.size else (1, 1)


def _mask_overlaps(net: _core.Net, data: _core.Dataset, node: int) -> list[tuple[float, float]]:
    from convnet.data.masks import classes_of  # Pillow is slow to import

    graph, pairs = net.graph, list[tuple[float, float]]()
    shape = graph.nodes()[node]["shape"]
    if shape[1:] != graph.inputs[1][1:]:
        raise ConfigError(f"the net's answer is {shape}, which is not a map of its masks' size")
    masks = next(name for name, keys in layer_keys(graph.spec).items() if keys.get("dataIdx") == "1")
    for run in runs(data.cases, np.prod(shape).item() // 4):
        some = _core.Dataset([data.input(0)[run], data.input(1)[run]], False)
        guesses = classes_of(net.features(some, node, False).reshape(-1, *shape), threshold_of(graph, node))
        true = net.features(some, graph.result_of(masks, False), False).astype(np.uint8)  # cropped as the images are
        pairs += map(overlaps, true.reshape(guesses.shape), guesses)
    return pairs


class Scorer:
    """Gathers a net's answers, batch by batch."""

    def __init__(self, net: _core.Net, task: Task, names: Sequence[str], multiview: bool) -> None:
        self._net, self._task, self._names, self._multiview = net, task, names, multiview
        self._node = answer_of(net.graph, task.kind)
        self._labels: list[Array] = []
        self._answers: list[Array] = []

    def add(self, data: _core.Dataset) -> None:
        if self._task.kind == SEGMENT:
            self._answers.append(np.array(_mask_overlaps(self._net, data, self._node)))
            return
        answers, labels = self._net.features(data, self._node, self._multiview), data.input(1)
        is_class = self._task.kind == CLASSIFY
        self._labels.append(labels[:, 0].astype(np.int64) if is_class else labels.copy())
        self._answers.append(answers.argmax(axis=1) if is_class else answers)

    def scores(self) -> Scores:
        answers = np.concatenate(self._answers)
        if self._task.kind == SEGMENT:
            return dict(zip(("dice", "iou"), answers.mean(axis=0).tolist(), strict=True))
        measure = {CLASSIFY: class_scores, MULTILABEL: label_scores, REGRESS: regression_scores}[self._task.kind]
        labels = np.concatenate(self._labels)
        return measure(self._task.in_users_units(labels), self._task.in_users_units(answers), self._names)


def in_brief(scores: Scores) -> str:
    titles = {"map": "mAP", "mae": "MAE", "r2": "R2", "dice": "Dice", "iou": "IoU"}
    return ", ".join(
        f"{title} {'undefined' if scores[key] is None else format(scores[key], '.4g')}"
        for key, title in titles.items()
        if key in scores
    )
