"""Measures a checkpoint's errors on its test batches. Flags replace those that the checkpoint has stored."""

import argparse
import time
from contextlib import closing
from functools import reduce
from operator import add

from convnet.cli.flags import CONFIG_FLAGS, DATA_FLAGS, DEVICE_FLAGS, METRIC_FLAGS, OUTPUT_FLAGS, add_flags
from convnet.cli.log import CostPrinter, print_accuracy
from convnet.cli.metrics import Metrics
from convnet.cli.outputs import make_writers
from convnet.cli.run_setup import Run, require, start
from convnet.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("load_file", metavar="CHECKPOINT", help="a checkpoint, or the folder of a run")
    parameter_flags = [flag for flag in CONFIG_FLAGS if flag.name in ("layer_params", "layer_path", "strict")]
    add_flags(parser, [*DATA_FLAGS, *OUTPUT_FLAGS, *METRIC_FLAGS[:1], *parameter_flags, *DEVICE_FLAGS])


def run(arguments: argparse.Namespace) -> None:
    arguments.test_only = True
    with closing(start(arguments)) as started:
        test(started)


def require_views(started: Run) -> None:
    preprocessing = started.provider.preprocessing
    if preprocessing is not None and not preprocessing.views:
        raise ConfigError("--multiview-test needs a provider that crops, such as cifar-cropped")


def test(started: Run) -> None:
    settings, net = started.settings, started.net
    require(settings, "test_batch_range")
    started.provider.check_present(settings.test_batch_range)
    if settings.multiview_test:
        require_views(started)
    writers = make_writers(started)
    reports = []
    metrics = Metrics(started, net.record().position)
    for batch in settings.test_batch_range:
        began = time.perf_counter()
        data = started.provider.load(1, batch, True)
        reports.append(net.evaluate(data, settings.multiview_test))
        for writer in writers:
            writer.write(batch, data)
        seconds = "" if started.dialect == "v1" else f" ({time.perf_counter() - began:.3f} sec)"
        print(f"batch {batch}: ({reports[-1].sums!r}, {reports[-1].cases}){seconds}", flush=True)
    total = reduce(add, reports)
    with closing(metrics):
        metrics.on_tested(total)
    print(f"\n{CostPrinter(started).test_block(total, None)}")
    print_accuracy(started, total)
