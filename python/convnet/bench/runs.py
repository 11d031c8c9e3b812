"""Whole training runs, one for each seed, by the [run] section of a net's file."""

import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from convnet.data.labelled_images import open_data
from convnet.data.recipe import preprocessing_for
from convnet.errors import ConfigError, DataError
from convnet.net import Net

_WARM_UPS = 2  # the first makes the plans, and the second those that a growing arena dropped


def run(
    layers: str, data_path: str, defaults: Mapping[str, Any], seeds: Sequence[int], options: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    """The data is on the device and the plans are made. The clock covers new weights, whitening, augmentation, every
    step, and the test with its views. The last row has the means."""
    data = open_data(data_path)
    held_out = data.validation
    if held_out is None:
        raise DataError(f"{data_path} has no test images")
    if "num_epochs" not in defaults:
        raise ConfigError(f"{layers} needs a [run] section with epochs=, or --epochs")
    preprocessing = preprocessing_for(data, defaults)
    crop = preprocessing._to_core().fields()["crop"]
    net = Net(
        layers,
        inputs=[(data.shape[0], *crop), 1],
        batch_size=defaults.get("minibatch_size", 128),
        preprocessing=preprocessing,
        classes=len(data.class_names),
        **options,
    )

    def one_run(seed: int, epochs: int) -> dict[str, Any]:
        began = time.perf_counter()
        net.reset(seed)
        net.fit(data.train, epochs, drop_last=defaults.get("drop_last", False), verbose=False)
        costs = net.evaluate(held_out, multiview=defaults.get("multiview_test", False))
        error = next(numbers[1] for numbers in costs.values() if len(numbers) > 1)
        return {"seed": str(seed), "accuracy": 100 * (1 - error), "seconds": time.perf_counter() - began}

    for _ in range(_WARM_UPS):
        one_run(0, 1)
    rows = []
    for seed in seeds:
        rows.append(one_run(seed, defaults["num_epochs"]))
        yield _rounded(rows[-1])
    yield _rounded(
        {"seed": "mean", **{key: statistics.fmean(row[key] for row in rows) for key in ("accuracy", "seconds")}}
    )


def _rounded(row: dict[str, Any]) -> dict[str, Any]:
    return {**row, "accuracy": round(row["accuracy"], 3), "seconds": round(row["seconds"], 3)}
