"""Times textures against pointers (`texture`), conv layers (`conv`), training steps (`net`) or whole runs (`runs`)."""

import argparse
import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from convnet import _core
from convnet._common.arguments import sides
from convnet._common.config import read_spec
from convnet._common.progress import printable, say
from convnet.bench import conv, nets, onnx_runtime, runs, texture
from convnet.cli.describe import data_dims
from convnet.distributed import joining
from convnet.errors import ConfigError
from convnet.matrix import NVMatrix
from convnet.training.flags import DEVICE_FLAGS, add_flags, counting
from convnet.training.recipe import Recipe, run_defaults

Row = dict[str, Any]

_TEXT_WIDTHS = {"layer": 15, "operation": 32}
_MOST_SIZES = 4096


def _minibatches(text: str) -> list[int]:
    sizes: list[int] = []
    for part in text.split(","):
        first, is_range, last = part.partition("-")
        least = counting(1)(first)
        sizes += range(least, counting(least, least + _MOST_SIZES)(last) + 1) if is_range else [least]
    return sizes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=["texture", "conv", "net", "runs"])
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="layers or nets, or the start of their names; by default all"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON line a row")
    parser.add_argument(
        "--plot", type=Path, metavar="FILE.png", help="texture: also draw the ratios. net: the times by minibatch"
    )
    parser.add_argument("--no-cudnn", action="store_true", help="conv: leave cuDNN out, even if PyTorch is installed")
    sizes = parser.add_mutually_exclusive_group()
    sizes.add_argument("--batch", type=counting(1), help="net: the minibatch, in place of the usual one")
    sizes.add_argument("--sweep", type=_minibatches, metavar="SIZES", help="net: several of them, such as 1-8,16,32")
    parser.add_argument("--profile", action="store_true", help="net: time each operation, beside its floor")
    parser.add_argument("--predict", action="store_true", help="net: time one call of predict() instead")
    parser.add_argument("--onnxruntime", action="store_true", help="net: time predict() beside ONNX Runtime on the CPU")
    parser.add_argument("--unfused-update", action="store_true", help="net: store each gradient, as ranks must")
    parser.add_argument("--layer-def", help="net: time this net of your own; it needs --data-dims. runs: the net")
    parser.add_argument("--layer-params", help="its parameter file")
    parser.add_argument("--data-dims", type=data_dims, help="each input's size or CxHxW, such as 3x32x32,1")
    parser.add_argument("--classes", type=counting(1), help="net: the size of an fc layer that has no outputs=")
    parser.add_argument("--data-path", help="runs: the data set")
    parser.add_argument("--seeds", type=counting(1), default=10, help="runs: how many (default 10)")
    parser.add_argument("--first-seed", type=counting(0), default=0, help="runs: the first of them (default 0)")
    parser.add_argument("--epochs", type=counting(1), help="runs: in place of the net's own number")
    add_flags(parser, DEVICE_FLAGS)


def _choose(wanted: list[str], known: list[str]) -> list[str]:
    if strangers := [start for start in wanted if not any(name.startswith(start) for name in known)]:
        raise ConfigError(f"nothing here is called '{strangers[0]}'; there are: {', '.join(known)}")
    return [name for name in known if not wanted or name.startswith(tuple(wanted))]


def _net_rows(settings: Recipe) -> Iterator[Row]:
    if not settings.layer_def:
        workloads = {name: nets.NETS[name] for name in _choose(settings.names, list(nets.NETS))}
    elif settings.data_dims:
        inputs = [sides(shape, "an input") for shape in settings.data_dims]
        workloads = {
            Path(settings.layer_def).stem: nets.Workload(settings.layer_def, inputs, 128, settings.layer_params)
        }
    else:
        raise ConfigError("--layer-def needs --data-dims, the size of each input")
    options = settings.device_options()
    if settings.unfused_update:
        options["fuse"] = _core.Fusion.ALL_BUT_UPDATES
    for (name, usual), batch in itertools.product(workloads.items(), settings.sweep or [settings.batch]):
        workload = replace(usual, batch=batch or usual.batch, classes=settings.classes or usual.classes)
        if settings.profile:
            yield from nets.profile(name, workload, options)
        elif settings.onnxruntime:
            yield onnx_runtime.compare(name, workload, options)
        else:
            yield (nets.time_prediction if settings.predict else nets.time_step)(name, workload, options)


def _run_rows(settings: Recipe) -> Iterator[Row]:
    if not settings.layer_def or not settings.data_path:
        raise ConfigError("bench runs needs --layer-def and --data-path")
    defaults = run_defaults(read_spec(settings.layer_def, None, None, strict=False).run)
    if settings.epochs is not None:
        defaults["num_epochs"] = settings.epochs
    seeds = range(settings.first_seed, settings.first_seed + settings.seeds)
    return runs.run(settings.layer_def, settings.data_path, defaults, seeds, settings.device_options())


def _rows(settings: Recipe) -> Iterable[Row]:
    if settings.kind == "net":
        return _net_rows(settings)
    if settings.kind == "runs":
        return _run_rows(settings)
    names = _choose(settings.names, texture.NAMES if settings.kind == "texture" else conv.NAMES)
    device = NVMatrix.empty(0, 0, device="cuda" if settings.device == "auto" else settings.device).device
    if device == "cpu":
        raise ConfigError(f"bench {settings.kind} needs a GPU")
    return (
        texture.run(names, device)
        if settings.kind == "texture"
        else conv.run(names, device, settings.backend, not settings.no_cudnn)
    )


def _line(row: Row, cells: Iterable[Any]) -> str:
    layouts = [
        f"<{_TEXT_WIDTHS.get(key, 12)}" if isinstance(value, str) else f">{max(len(key), 9)}"
        for key, value in row.items()
    ]
    return "  ".join(format(printable(str(cell)), layout) for cell, layout in zip(cells, layouts, strict=True)).rstrip()


def run(arguments: argparse.Namespace) -> None:
    settings = Recipe(arguments)
    can_plot = settings.kind == "texture" or (settings.kind == "net" and not settings.profile)
    if settings.plot and (not can_plot or settings.plot.suffix not in (".png", ".pdf", ".svg")):
        raise ConfigError("--plot is for bench texture and the times of bench net, and takes a .png, .pdf or .svg file")
    rows: list[Row] = []
    for row in _rows(settings):
        world = joining.current()
        if world is not None and world.rank > 0:
            continue
        if not rows and not settings.json:
            say(_line(row, row))
        print(json.dumps(row) if settings.json else _line(row, row.values()), flush=True)
        rows.append(row)
    if settings.plot:
        (texture if settings.kind == "texture" else nets).plot(rows, settings.plot)
