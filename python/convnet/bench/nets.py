"""Whole training steps: forward, backward and the update, from random bytes that are already on the device."""

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from convnet import _core
from convnet._common.arguments import Array
from convnet._common.config import PathLike
from convnet.bench.ceilings import Ceilings
from convnet.data.preprocessing import Preprocessing
from convnet.net import Net

BYTE_MEAN, BYTE_SCALE = 128, 1 / 128

_SAMPLES = 7
_MOST_DATA_BYTES = 256 << 20
_MOST_STEPS = 128
_CPU_STEPS = 2
_PREDICTIONS = 101

# So late in its schedules, random data does not make a net diverge. At their very end it could have stopped learning.
_PROGRESS = 1 - 1e-6


@dataclass(frozen=True)
class Workload:
    layers: PathLike
    inputs: list[list[int]]
    batch: int
    params: PathLike | None = None
    classes: int | None = None
    overrides: Mapping[str, object] | None = None


def _imagenet(name: str, batch: int, overrides: Mapping[str, object] | None = None) -> Workload:
    return Workload(name, [[3, 224, 224], [1]], batch, classes=1000, overrides=overrides)


# As other libraries' steps are timed, whatever the net's own recipe.
_SGD = {"*.optW": "sgd", "*.optB": "sgd"}

NETS = {
    "cifar11": Workload("cifar10-11pct", [[3, 24, 24], [1]], 128),
    "alexnet": Workload("alexnet", [[3, 224, 224], [1]], 128),
    "vgg11": Workload("vgg11", [[3, 224, 224], [1]], 64),
    "resnet18": _imagenet("resnet18", 256),
    "resnet34": _imagenet("resnet34", 256),
    "resnet50": _imagenet("resnet50", 256),
    "resnext50_32x4d": _imagenet("resnext50_32x4d", 64),
    "densenet121": _imagenet("densenet121", 64),
    "mobilenet_v2": _imagenet("mobilenet_v2", 128),
    "mobilenet_v3_large": _imagenet("mobilenet_v3_large", 128),
    "efficientnet_b0": _imagenet("efficientnet_b0", 128),
    "convnext_atto": _imagenet("convnext_atto", 128, _SGD),
    "convnext_tiny": _imagenet("convnext_tiny", 128, _SGD),
    "unet": Workload("unet", [[3, 256, 256], [1, 256, 256]], 16, classes=12, overrides=_SGD),
    "unet_resnet18": Workload("unet_resnet18", [[3, 256, 256], [1, 256, 256]], 16, classes=12, overrides=_SGD),
}


def prepare(workload: Workload, options: dict[str, Any]) -> tuple[Net, list[Array], int]:
    first = workload.inputs[0]
    scaling = Preprocessing(first if len(first) == 3 else (1, 1, first[0]), mean=BYTE_MEAN, scale=BYTE_SCALE)
    net = Net(
        workload.layers,
        workload.params,
        inputs=workload.inputs,
        batch_size=workload.batch,
        preprocessing=scaling,
        classes=workload.classes,
        overrides=workload.overrides,
        **options,
    )
    sizes = [math.prod(shape) for shape in workload.inputs]
    steps = (
        _CPU_STEPS
        if net.device == "cpu"
        else min(_MOST_STEPS, max(1, _MOST_DATA_BYTES // (workload.batch * sum(sizes))))
    )
    random = np.random.default_rng(0)
    # 0 and 1 suit both labels and targets.
    arrays = [
        random.integers(2 if i else 256, size=(steps * workload.batch, size), dtype=np.uint8)
        for i, size in enumerate(sizes)
    ]
    return net, arrays, steps


def time_step(name: str, workload: Workload, options: dict[str, Any]) -> dict[str, Any]:
    """`mib` is all that the library holds for the net, but for the data set."""
    before = _core.allocated_bytes()
    net, arrays, steps = prepare(workload, options)
    data, times = _core.Dataset(list(arrays), True), []
    for _ in range(_SAMPLES + 2):
        began = time.perf_counter()
        net._core.train(data, _PROGRESS)
        times.append((time.perf_counter() - began) * 1e3 / steps)
    held = _core.allocated_bytes() - before - (0 if net.device == "cpu" else sum(array.nbytes for array in arrays))
    row = {"net": name, "batch": workload.batch, "ms": round(statistics.median(times[2:]), 4), "mib": held >> 20}
    row |= {"precision": net.precision, "backend": net.backend}
    if (sent := net.counters().get("network.sent_bytes")) is not None:
        row |= {"ranks": net.ranks, "sent_bytes": sent // (steps * len(times))}
    return row


def time_prediction(name: str, workload: Workload, options: dict[str, Any]) -> dict[str, Any]:
    """One call for one minibatch: from bytes in host memory to probabilities there."""
    net, arrays, _ = prepare(workload, options)
    images = arrays[0][: workload.batch]
    times = []
    for _ in range(_CPU_STEPS + 1 if net.device == "cpu" else _PREDICTIONS):
        began = time.perf_counter()
        net.predict(images)
        times.append((time.perf_counter() - began) * 1e3)
    return {"net": name, "batch": workload.batch, "ms": round(statistics.median(times), 4), "precision": net.precision}


def profile(name: str, workload: Workload, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Each operation by itself. In a step some run side by side, so their sum exceeds the step's time.

    The floor is the time of its FLOPs or of its bytes, whichever is longer. Operands that fit in a cache can beat it.
    """
    net, arrays, _ = prepare(workload, options)
    timed = net._core.profile(_core.Dataset(list(arrays), True))
    fusion = options.get("fuse", _core.Fusion.ALL)
    planned, _ = net._core.graph.plan(net.backend, net.precision, workload.batch, True, fusion)
    ceilings = Ceilings.measure(net.device, net.precision)
    times: defaultdict[str, float] = defaultdict(float)
    floors: defaultdict[str, float] = defaultdict(float)
    for (label, seconds), operation in zip(timed, planned, strict=True):
        times[label] += seconds
        floors[label] += ceilings.floor_seconds(operation["flops"], operation["bytes"])
    total = sum(times.values())
    for label, seconds in times.items():
        yield {
            "net": name,
            "operation": label,
            "us": round(seconds * 1e6, 1),
            "percent": round(100 * seconds / total, 1),
            "floor_us": round(floors[label] * 1e6, 1),
        }


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure  # slow to import

    figure = Figure((7, 4.5), layout="constrained")
    axes = figure.subplots()
    for name in dict.fromkeys(row["net"] for row in rows):
        batches, times = zip(*sorted((row["batch"], row["ms"]) for row in rows if row["net"] == name), strict=True)
        axes.plot(batches, times, ".-")
        axes.annotate(name, (batches[0], times[0]), (0, 10), textcoords="offset points", parse_math=False)
    for set_scale, axis in ((axes.set_xscale, axes.xaxis), (axes.set_yscale, axes.yaxis)):
        set_scale("log", base=2)
        axis.set_major_formatter("{x:g}")
    axes.set(xlabel="cases in a minibatch", ylabel="ms")
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=100)
