"""The labels and the cost that a module lacks, since in PyTorch they are the training loop's."""

import math
from dataclasses import dataclass
from typing import Any

from convnet.data.tasks import CLASSIFY, KINDS, MULTILABEL, REGRESS, SEGMENT
from convnet.errors import ConfigError
from convnet.interop.fx.naming import free_name
from convnet.interop.fx.nodes import Shape

Layers = dict[str, dict[str, Any]]

# Probabilities stay probabilities through these. The first keep each channel in its place.
_RESAMPLING = ("pool", "adaptivepool", "interpolate", "crop")
_REARRANGING = ("reshape", "permute", "shuffle", "pixelshuffle", "slice")


@dataclass(frozen=True)
class Ending:
    layers: Layers
    labels: Shape
    task: str
    has_softmax: bool = False


def _below(layers: Layers, name: str, kinds: tuple[str, ...]) -> dict[str, Any]:
    """The last layer that is of none of these kinds."""
    while layers[name]["type"] in kinds and not layers[name].get("sum"):
        name = layers[name]["inputs"][0]
    return layers[name]


def _usual_task(has_chances: bool, shape: Shape) -> str:
    if math.prod(shape[1:]) > 1:
        return SEGMENT
    return MULTILABEL if has_chances else REGRESS if shape[0] == 1 else CLASSIFY


def ending_for(layers: Layers, output: str, shape: Shape, task: str | None) -> Ending:
    """`shape` is the output layer's. A softmax or a sigmoid that the module ends in is not added again."""
    last, has_maps, added = layers[output], math.prod(shape[1:]) > 1, dict[str, dict[str, Any]]()
    has_chances = _below(layers, output, _RESAMPLING + _REARRANGING).get("neuron") == "logistic"
    task = _usual_task(has_chances, shape) if task is None else task
    if task not in KINDS:
        raise ConfigError(f"task must be one of {', '.join(KINDS)}, not {task!r}")
    if (task != REGRESS and has_maps != (task == SEGMENT)) or (task == CLASSIFY and shape[0] == 1):
        gives = (
            f"maps of {'x'.join(map(str, shape))}"
            if has_maps
            else f"{shape[0]} number{'s' * (shape[0] > 1)} for each case"
        )
        raise ConfigError(f"the model gives {gives}, which does not suit the task '{task}'")

    def add(name: str, kind: str, *inputs: str, **keys: Any) -> str:
        name = free_name([name], [*layers, *added])
        added[name] = {"type": kind} | ({"inputs": list(inputs)} if inputs else {}) | keys
        return name

    is_binary = task == MULTILABEL or (task == SEGMENT and (shape[0] == 1 or has_chances))
    labels = add("labels", "data", dataIdx=1)
    if task == REGRESS:
        errors = add("errors", "eltsum", output, labels, coeffs=[1, -1])
        add("sqerr", "cost.sum2", errors, coeff=1 / math.prod(shape))  # which makes it their mean
    elif is_binary:
        add("bce", "cost.bce", labels, output if has_chances else add("probs", "neuron", output, neuron="logistic"))
    else:
        over = {"over": "channels"} if has_maps else {}
        is_squashed = last["type"] == "softmax" and last.get("over") == over.get("over")
        below = _below(layers, output, _RESAMPLING)
        if below is not last and below["type"] == "softmax":  # the cost takes only a softmax, which undoes this
            output = add("logs", "neuron", output, neuron="log[1e-30]")
        add("logprob", "cost.logreg", labels, output if is_squashed else add("probs", "softmax", output, **over))
    if task in (CLASSIFY, SEGMENT) and not is_binary:
        return Ending(added, (1, *shape[1:]) if has_maps else (1,), task, has_softmax=True)
    return Ending(added, shape if has_maps else shape[:1], task)
