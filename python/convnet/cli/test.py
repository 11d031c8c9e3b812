"""Measures a checkpoint's errors on its test batches. Flags replace those that the checkpoint has stored."""

import argparse
from contextlib import closing

from convnet.training.flags import CONFIG_FLAGS, DATA_FLAGS, DEVICE_FLAGS, METRIC_FLAGS, OUTPUT_FLAGS, add_flags
from convnet.training.run_setup import start
from convnet.training.testing import require_views, test

__all__ = ["add_arguments", "require_views", "run", "test"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("load_file", metavar="CHECKPOINT", help="a checkpoint, or the folder of a run")
    parser.add_argument("--json", action="store_true", help="print one object, with the task's metrics")
    parameter_flags = [flag for flag in CONFIG_FLAGS if flag.name in ("layer_params", "layer_path", "strict")]
    add_flags(parser, [*DATA_FLAGS, *OUTPUT_FLAGS, *METRIC_FLAGS[:1], *parameter_flags, *DEVICE_FLAGS])


def run(arguments: argparse.Namespace) -> None:
    arguments.test_only = True
    as_json = vars(arguments).pop("json", False)
    with closing(start(arguments, verbose=not as_json)) as started:
        test(started, as_json)
