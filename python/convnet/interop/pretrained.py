"""Starts a net from weights that were trained elsewhere."""

from __future__ import annotations

import math
import os
import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from convnet import _core
from convnet._common.arguments import Array, native
from convnet._common.checkpoints import find_checkpoint, is_safetensors, named_tensors, read_snapshot
from convnet._common.config import PathLike, layer_keys
from convnet._common.extras import import_extra
from convnet._common.progress import printable
from convnet.errors import CheckpointError, CheckpointWarning, DamageError

if TYPE_CHECKING:
    from convnet.net import Net

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_HUB_FILE = "model.safetensors"
_PICKLE_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt")
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+")  # of DataParallel and torch.compile
_FLOAT_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_TORCH_KINDS = {
    "weights.0": "weight",
    "scales": "weight",
    "biases": "bias",
    "means": "running_mean",
    "variances": "running_var",
}
_PARTS = re.compile(r"\.(?=weights\.\d+$|[a-z_]+$)")  # a layer's name from its tensor's
_MOST_LISTED = 8


@dataclass(frozen=True)
class InitReport:
    """What `init_from` did. Printing it gives a summary."""

    loaded: list[str]  # layers
    left: dict[str, str]  # the layers that keep their own values, each with the reason
    unused: list[str]  # tensors of the source
    adapted: dict[str, str] = field(default_factory=dict)  # those of the loaded layers that had to be changed, and how

    def __str__(self) -> str:
        lines = [f"Loaded {len(self.loaded)} of {len(self.loaded) + len(self.left)} layers: {_listed(self.loaded)}"]
        lines += [f"Adapted '{layer}' {change}" for layer, change in self.adapted.items()]
        lines += [f"Left '{layer}' as it was: {reason}" for layer, reason in self.left.items()]
        lines += [f"Did not use {_listed(self.unused)}"] if self.unused else []
        return "\n".join(map(printable, lines))


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more


def _find_file(source: PathLike) -> Path:
    path, name = Path(source).expanduser(), os.fspath(source)
    if path.suffix in _PICKLE_SUFFIXES:
        raise CheckpointError(
            f"{path} is a PyTorch pickle, which can run code; save its state dict with safetensors.torch.save_file()"
        )
    if (path / _HUB_FILE).is_file():
        return path / _HUB_FILE
    is_local = path.exists() or path.parent.is_dir() or path.suffix == ".safetensors"
    if is_local or not isinstance(source, str) or not _HUB_NAME.fullmatch(name):
        return find_checkpoint(path)
    hub = import_extra("huggingface_hub", f"there is no file {name}, and fetching it from Hugging Face")
    try:
        return Path(hub.hf_hub_download(name, _HUB_FILE))
    except Exception as error:  # its errors, and those of its HTTP client, have no common base
        cause = str(error).strip().partition("\n")[0]
        raise CheckpointError(
            f"there is no file {name}, and Hugging Face gave no {_HUB_FILE} for it: {cause}"
        ) from None


def _read_foreign(file: Path) -> dict[str, Array] | None:
    """None for a checkpoint of ours, or of the originals."""
    if not is_safetensors(file):
        return None
    import safetensors

    try:
        with safetensors.safe_open(file, "numpy") as opened:
            if any(key.startswith("convnet.") for key in opened.metadata() or {}):
                return None
        stored = safetensors.deserialize(file.read_bytes())  # as bytes, since its NumPy side has no bfloat16
    except safetensors.SafetensorError as error:
        raise DamageError(f"cannot read {file}: it is damaged: {error}") from None
    except OSError as error:
        raise CheckpointError(f"cannot read {file}: {error}") from None
    tensors = {}
    for name, tensor in sorted(stored, key=lambda item: item[0]):
        if tensor["dtype"] in _FLOAT_TYPES:  # the others are counters, such as num_batches_tracked
            values = np.frombuffer(tensor["data"], _FLOAT_TYPES[tensor["dtype"]]).reshape(tensor["shape"])
            if tensor["dtype"] == "BF16":
                values = (values.astype(np.uint32) << 16).view(np.float32)
            tensors[_WRAPPERS.sub("", name)] = values
    return tensors


def _kernel(keys: dict[str, str]) -> tuple[int, int]:
    width = int(keys["filterSize"].partition(",")[0])
    return int(keys.get("filterSizeY", "").partition(",")[0] or width), width


def _torch_shape(kind: str, own: Array, keys: dict[str, str]) -> tuple[int, ...]:
    """The shape that PyTorch gives this tensor: outputs first, and a filter as (channels, height, width)."""
    if kind != "weights.0":
        return (own.size,)
    if "filterSize" not in keys:
        return own.shape[::-1]
    height, width = _kernel(keys)
    return own.shape[1], own.shape[0] // (height * width), height, width


def _with_channels(filters: Array, channels: int) -> Array:
    """Of (filters, channels, taps). An image whose channels are all alike gets the response that it had."""
    had = filters.shape[1]
    wide = filters.astype(np.float32)
    if channels < had:
        return np.stack([wide[:, first::channels].sum(axis=1) for first in range(channels)], axis=1)
    sources = np.arange(channels) % had
    return np.asarray(wide[:, sources] / np.bincount(sources)[sources, None].astype(np.float32))


def _adapt_first_layers(net: _core.Net, tensors: dict[str, Array], stored: _core.Snapshot | None) -> dict[str, str]:
    """Changes the filters of each convolution on the data to its number of channels. `stored` is None for PyTorch's."""
    nodes, keys, adapted = {node["name"]: node for node in net.graph.nodes()}, layer_keys(net.graph.spec), {}
    their_keys = {} if stored is None else layer_keys(stored.spec)
    for layer, node in nodes.items():
        name = f"{layer}.weight" if stored is None else f"{layer}.weights.0"
        if node["type"] != "conv" or nodes[node["inputs"][0]]["type"] != "data" or name not in tensors:
            continue
        outputs, kernel, filters = node["shape"][0], _kernel(keys[layer]), tensors[name]
        channels = node["parameters"][0]["size"] // (outputs * math.prod(kernel))
        if stored is not None and "filterSize" in their_keys[layer]:
            filters = filters.T.reshape(filters.shape[1], -1, *_kernel(their_keys[layer]))
        is_alike = filters.shape[2:] == kernel and len(filters) == outputs and keys[layer]["groups"] == "1"
        if is_alike and (had := filters.shape[1]) != channels:
            changed = _with_channels(filters.reshape(outputs, had, -1), channels).reshape(outputs, channels, *kernel)
            tensors[name] = changed if stored is None else changed.reshape(outputs, -1).T
            adapted[layer] = f"from {had} channels to {channels}"
    return adapted


def _warn_of_misfit(report: InitReport, head: str, source: PathLike) -> None:
    """Only a new last layer is to be expected, in place of the source's own."""
    spare = list(dict.fromkeys(_PARTS.split(name)[0] for name in report.unused))
    spare = [layer for layer in spare if layer not in report.left]
    if head in report.left and len(spare) == 1 and spare[0] not in report.loaded:
        spare = []
    faults = [f"it has tensors that the net lacks, of {_listed(spare)}"] if spare else []
    if untrained := [layer for layer in report.left if layer != head]:
        faults.append(f"it leaves the layers {_listed(untrained)} untrained: {report.left[untrained[0]]}")
    if faults:
        warnings.warn(f"{source} does not fit this net: {'; '.join(faults)}", CheckpointWarning, stacklevel=4)


def load_matching(net: _core.Net, source: PathLike) -> InitReport:
    file = _find_file(source)
    foreign = _read_foreign(file)
    stored = read_snapshot(file) if foreign is None else None
    tensors = (foreign or {}) if stored is None else named_tensors(stored)
    keys = layer_keys(net.graph.spec)
    adapted = _adapt_first_layers(net, tensors, stored)
    taken: dict[str, dict[str, str]] = {layer: {} for layer in keys}  # each layer's names, ours to theirs
    left: dict[str, str] = {}
    state = net.state_dict()
    for name, own in state.items():
        layer, kind = _PARTS.split(name, maxsplit=1)
        theirs = name if foreign is None else f"{layer}.{_TORCH_KINDS.get(kind, kind)}"
        shape = own.shape if foreign is None else _torch_shape(kind, own, keys[layer])
        taken[layer][name] = theirs
        if theirs not in tensors:
            left[layer] = f"the source has no {theirs}"
        elif tensors[theirs].shape != shape:
            left[layer] = f"{theirs} is {tensors[theirs].shape} there, and {shape} here"
    # A layer is loaded whole or not at all: biases that were trained with other weights are worse than none.
    loaded = {layer: names for layer, names in taken.items() if names and layer not in left}
    if not loaded:
        example = next((f"; for '{layer}', {left[layer]}" for layer in keys if layer in left), "")
        raise CheckpointError(f"{source} has the weights of none of the net's layers{example}")
    new = {}
    for name, theirs in (pair for names in loaded.values() for pair in names.items()):
        values = tensors[theirs] if foreign is None else tensors[theirs].reshape(len(tensors[theirs]), -1).T
        if not np.isfinite(values).all():
            raise CheckpointError(f"'{theirs}' in {source} holds NaN or infinity")
        new[name] = native(values.reshape(state[name].shape), f"'{theirs}'")
    net.load_state_dict(new, False)
    used = {theirs for names in loaded.values() for theirs in names.values()}
    unused = [name for name in tensors if name not in used]
    report = InitReport(
        list(loaded),
        {layer: left[layer] for layer in keys if layer in left},
        unused,
        {layer: change for layer, change in adapted.items() if layer in loaded},
    )
    _warn_of_misfit(report, [layer for layer, names in taken.items() if names][-1], source)
    return report


def init_from(net: Net, source: PathLike) -> InitReport:
    """Copies into `net` each layer that `source` has under the same name and in the same shape.

    `source` is a checkpoint, a run's folder, a safetensors file with torchvision's and timm's names, or the name of
    such a model on Hugging Face. A first convolution is adapted to the net's number of channels. Momentum,
    position and preprocessing are not copied.
    """
    return load_matching(net._core, source)
