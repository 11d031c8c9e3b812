"""Measures a net's errors on its test batches, and writes its outputs for them."""

import time
from contextlib import closing
from functools import reduce
from operator import add

from convnet.errors import ConfigError
from convnet.training.log import CostPrinter, print_accuracy
from convnet.training.metrics import Metrics
from convnet.training.outputs import make_writers
from convnet.training.run_setup import Run, require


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
    began = time.perf_counter()
    with closing(started.provider.test_batches(settings.test_batch_range)) as batches:
        for batch, data in batches:
            reports.append(net.evaluate(data, settings.multiview_test))
            for writer in writers:
                writer.write(batch, data)
            seconds = "" if started.dialect == "v1" else f" ({time.perf_counter() - began:.3f} sec)"
            started.say(f"batch {batch}: ({reports[-1].sums!r}, {reports[-1].cases}){seconds}", flush=True)
            began = time.perf_counter()
    total = reduce(add, reports)
    with closing(metrics):
        metrics.on_tested(total)
    started.say(f"\n{CostPrinter(started).test_block(total, None)}")
    print_accuracy(started, total)
