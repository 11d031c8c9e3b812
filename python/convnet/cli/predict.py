"""Prints the most likely classes of image files, using the checkpoint's own preprocessing and class names."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from convnet import _core
from convnet._common.arguments import Array
from convnet._common.checkpoints import find_checkpoint, read_snapshot
from convnet._common.devices import announced
from convnet._common.progress import printable
from convnet.data.cases import Request
from convnet.data.folder_tree import image_files
from convnet.data.queries import batches_of, form_of
from convnet.data.record import DataRecord
from convnet.errors import DataError
from convnet.training.flags import DATA_FLAGS, DEVICE_FLAGS, add_flags, counting
from convnet.training.recipe import Recipe
from convnet.training.run_setup import run_options

_MOST_AT_ONCE = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help="a checkpoint, or the folder of a run")
    parser.add_argument("images", metavar="IMAGE", nargs="+", type=Path, help="image files, or folders of them")
    parser.add_argument("--top", type=counting(1), default=3, help="classes to print for each image (default 3)")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each image")
    # These are plain switches, which cannot take the name of an image for their value.
    parser.add_argument("--skip-broken", action="store_true", help="warn of an unreadable image and go on")
    parser.add_argument("--multiview", action="store_true", help="average over the checkpoint's views")
    add_flags(parser, [*DEVICE_FLAGS, *(flag for flag in DATA_FLAGS if flag.name == "gpu")])


def _files(paths: list[Path]) -> Iterator[Path]:
    for path in map(Path.expanduser, paths):
        if not (files := image_files(path) if path.is_dir() else [path]):
            raise DataError(f"{path} holds no images")
        yield from files


def _print(file: Path, probabilities: Array, names: list[str], arguments: argparse.Namespace) -> None:
    top = [
        {"class": names[label] if label < len(names) else str(label), "label": label, "probability": chance}
        for label in np.argsort(-probabilities, kind="stable")[: arguments.top].tolist()
        for chance in [float(probabilities[label])]
    ]
    if arguments.json:
        print(json.dumps({"file": str(file), "top": top}))
    else:
        print(printable(f"{file}: " + ", ".join(f"{guess['class']} {guess['probability']:.1%}" for guess in top)))


def run(arguments: argparse.Namespace) -> None:
    checkpoint = find_checkpoint(arguments.checkpoint)
    snapshot = read_snapshot(checkpoint)
    settings = Recipe(arguments, snapshot.record.flags)
    form = form_of(snapshot.preprocessing, DataRecord.read(snapshot.record.flags), str(checkpoint))
    files = list(_files(arguments.images))
    snapshot.batch_size = min(len(files), _MOST_AT_ONCE)
    net, names = announced(_core.Net(snapshot, run_options(settings))), snapshot.record.class_names
    request = Request(skip_broken=arguments.skip_broken)
    for places, data in batches_of(files, form, request.reject):
        results = net.features(data, net.graph.prediction(), arguments.multiview)
        for place, probabilities in zip(places, results, strict=True):
            _print(files[place], probabilities, names, arguments)
    request.count_left_out()
