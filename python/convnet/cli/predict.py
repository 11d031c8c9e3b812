"""Prints the likeliest classes or the values of image files, or writes their masks. They are read as in training."""

import argparse
import json
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from convnet import _core
from convnet._common.arguments import Array
from convnet._common.checkpoints import find_checkpoint, read_snapshot
from convnet._common.devices import announced
from convnet._common.progress import printable
from convnet.data.cases import Request
from convnet.data.folder_tree import image_files
from convnet.data.heads import answer_of
from convnet.data.images import upright_size
from convnet.data.opening import opened
from convnet.data.queries import batches_of, form_of
from convnet.data.record import DataRecord
from convnet.data.segmenter import Segmenter
from convnet.data.tasks import MULTILABEL, REGRESS, SEGMENT
from convnet.errors import ConfigError, DataError
from convnet.training.flags import DATA_FLAGS, DEVICE_FLAGS, add_flags, counting
from convnet.training.recipe import Recipe
from convnet.training.run_setup import run_options

_MOST_AT_ONCE = 64
_USUAL_TOP = 3
_SIGNATURE = "Software", "convnet predict"  # in the text of each mask

Answer = tuple[dict[str, Any], str]  # for programs, and for people


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help="a checkpoint, or the folder of a run")
    parser.add_argument("images", metavar="IMAGE", nargs="+", type=Path, help="image files, or folders of them")
    parser.add_argument(
        "--top", type=counting(1), default=_USUAL_TOP, help="classes to print for each image (default 3)"
    )
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each image")
    parser.add_argument(
        "--output", metavar="FOLDER", type=Path, help="for a net of masks: gets <stem>.png for each image"
    )
    # These are plain switches, which cannot take the name of an image for their value.
    parser.add_argument("--skip-broken", action="store_true", help="warn of an unreadable image and go on")
    parser.add_argument("--multiview", action="store_true", help="average over the checkpoint's views")
    add_flags(parser, [*DEVICE_FLAGS, *(flag for flag in DATA_FLAGS if flag.name == "gpu")])


def _files(paths: list[Path]) -> Iterator[Path]:
    for path in map(Path.expanduser, paths):
        if not (files := image_files(path) if path.is_dir() else [path]):
            raise DataError(f"{path} holds no images")
        yield from files


def _classes(chances: Array, names: list[str], kind: str, top: int) -> Answer:
    """Every likely label is given, even beyond `top`."""
    likely = int(np.sum(chances > 0.5)) if kind == MULTILABEL else 0
    ranked = [
        {"class": names[label] if label < len(names) else str(label), "label": label, "probability": chance}
        for label in np.argsort(-chances, kind="stable")[: max(top, likely)].tolist()
        for chance in [float(chances[label])]
    ]
    fields: dict[str, Any] = {"top": ranked}
    if kind == MULTILABEL:
        fields["labels"] = [guess["class"] for guess in ranked[:likely]]
    return fields, ", ".join(f"{guess['class']} {guess['probability']:.1%}" for guess in fields["top"])


def _values(values: Array, names: list[str]) -> Answer:
    named = dict(zip(names or map(str, range(len(values))), values.tolist(), strict=True))
    return {"values": named}, ", ".join(f"{name} {value:.6g}" for name, value in named.items())


def _is_predicted(mask: Path) -> bool:
    try:
        with opened(mask, str(mask)) as image:
            return _SIGNATURE in image.info.items()
    except DataError:
        return mask.stat().st_size == 0  # as a full disk leaves


def _mask_paths(files: list[Path], folder: Path) -> list[Path]:
    paths, first = [folder / f"{file.stem}.png" for file in files], dict[Path, Path]()
    images = {file.resolve() for file in files}
    for file, path in zip(files, paths, strict=True):
        if first.setdefault(path, file) != file:
            raise DataError(f"the masks of {first[path]} and {file} would both be {path}; predict them apart")
        if path.resolve() in images:
            raise ConfigError(f"writing to {folder} would overwrite the image {path}; name another folder")
        if path.exists() and not _is_predicted(path):  # such as a true mask
            raise ConfigError(
                f"writing to {folder} would overwrite {path}, which is no prediction; name another folder"
            )
    folder.mkdir(parents=True, exist_ok=True)
    return paths


def _write_mask(segmenter: Segmenter, maps: Array, file: Path, path: Path) -> Answer:
    classes = segmenter.classes(maps, size := upright_size(file))
    if not segmenter.sees_all_of(size):
        warnings.warn(f"the net sees only the middle of {file}; the rest of its mask is class 0", stacklevel=1)
    notes = PngImagePlugin.PngInfo()
    notes.add_text(*_SIGNATURE)
    Image.fromarray(classes).save(path, pnginfo=notes)
    return {"mask": str(path)}, str(path)


def _check_options(arguments: argparse.Namespace, kind: str) -> None:
    if (kind == SEGMENT) != (arguments.output is not None):
        raise ConfigError("a net of masks needs --output FOLDER, which no other net takes")
    if arguments.top != _USUAL_TOP and kind in (REGRESS, SEGMENT):
        raise ConfigError(f"--top does not apply to the task {kind}")
    if arguments.multiview and kind == SEGMENT:
        raise ConfigError("--multiview cannot average masks, whose views do not lie on each other")


def run(arguments: argparse.Namespace) -> None:
    checkpoint = find_checkpoint(arguments.checkpoint)
    snapshot = read_snapshot(checkpoint)
    settings, record = Recipe(arguments, snapshot.record.flags), DataRecord.read(snapshot.record.flags)
    form, kind = form_of(snapshot.preprocessing, record, str(checkpoint)), record.task.kind
    _check_options(arguments, kind)
    files = list(_files(arguments.images))
    masks = _mask_paths(files, arguments.output.expanduser()) if kind == SEGMENT else []
    snapshot.batch_size = min(len(files), _MOST_AT_ONCE, snapshot.batch_size if masks else _MOST_AT_ONCE)
    net, names = announced(_core.Net(snapshot, run_options(settings))), snapshot.record.class_names
    node, request = answer_of(net.graph, kind), Request(skip_broken=arguments.skip_broken)
    segmenter = Segmenter(net, form.fit) if kind == SEGMENT else None
    for places, data in batches_of(files, form, request.reject):
        results: Iterable[Array] = (
            segmenter.each_maps(data.input(0))
            if segmenter
            else record.task.in_users_units(net.features(data, node, arguments.multiview))
        )
        for place, result in zip(places, results, strict=True):
            if segmenter:
                fields, text = _write_mask(segmenter, result, files[place], masks[place])
            else:
                fields, text = (
                    _values(result, names) if kind == REGRESS else _classes(result, names, kind, arguments.top)
                )
            file = str(files[place])
            print(json.dumps({"file": file, **fields}) if arguments.json else printable(f"{file}: {text}"))
    request.count_left_out()
