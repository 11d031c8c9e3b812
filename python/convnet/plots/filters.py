"""A layer's filters, side by side."""

import math
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from convnet import _core
from convnet._common.arguments import Array
from convnet._common.checkpoints import named_tensors
from convnet._common.config import layer_keys
from convnet._common.progress import printable
from convnet.errors import ConfigError

_PER_ROW = 16
_MOST_FILTERS = 384
_YUV_TO_RGB = np.array([[1, 0, 1.28033], [1, -0.21482, -0.38059], [1, 2.12798, 0]])


@dataclass(frozen=True)
class FilterView:
    input_index: int = 0
    channels: int = 0  # of an fc layer's input; 0 to take its producer's
    no_rgb: bool = False
    yuv_to_rgb: bool = False
    normalize: bool = False
    local_plane: int = 0


def _image_of_fc(snapshot: _core.Snapshot, producer: str, size: int, channels: int) -> list[int]:
    shape: list[int] = next(node["shape"] for node in snapshot.graph().nodes() if node["name"] == producer)
    if len(shape) == 3 and channels in (0, shape[0]):
        return shape
    side = math.isqrt(size // max(channels, 1))
    if channels * side * side != size:
        raise ConfigError(f"give --channels, so that the layer's {size} inputs can be read as a square image")
    return [channels, side, side]


def filters_of(snapshot: _core.Snapshot, name: str, view: FilterView) -> tuple[Array, int]:
    """(filters, channels, height, width), and how many go in a row."""
    nodes = {node["name"]: node for node in snapshot.graph().nodes() if node["parameters"]}
    if name not in nodes:
        raise ConfigError(f"no layer with weights is called '{name}'; there are: {', '.join(nodes)}")
    node = nodes[name]
    if view.input_index >= len(node["inputs"]):
        raise ConfigError(f"--input-idx={view.input_index}: '{name}' has the inputs 0 to {len(node['inputs']) - 1}")
    weights = named_tensors(snapshot)[f"{name}.weights.{view.input_index}"]
    if node["type"] not in ("conv", "local"):
        return weights.T.reshape(
            -1, *_image_of_fc(snapshot, node["inputs"][view.input_index], len(weights), view.channels)
        ), _PER_ROW
    keys = layer_keys(snapshot.spec)[name]
    sizes = [int(float(size)) for size in keys["filterSize"].split(",") if size.strip()]
    side = sizes[min(view.input_index, len(sizes) - 1)]
    filters, height, width = node["shape"]
    if node["type"] == "conv":
        return weights.T.reshape(filters, -1, side, side), _PER_ROW
    if view.local_plane >= filters:
        raise ConfigError(f"--local-plane={view.local_plane}: '{name}' has the filters 0 to {filters - 1}")
    return weights[:, view.local_plane].reshape(height * width, -1, side, side), width


def tile(filters: Array, per_row: int, view: FilterView) -> Array:
    """One RGB picture from 0 to 1, under one scaling, with white lines between the filters."""
    filters = filters[:_MOST_FILTERS].astype(np.float64)
    if view.yuv_to_rgb and filters.shape[1] == 3:
        filters = np.einsum("rc,ncyx->nryx", _YUV_TO_RGB, filters)
    if view.normalize:
        filters -= filters.mean(axis=(1, 2, 3), keepdims=True)
        filters /= np.maximum(filters.std(axis=(1, 2, 3), keepdims=True), np.finfo(float).tiny)
    filters = (filters - filters.min()) / (np.ptp(filters) or 1)
    if filters.shape[1] == 3 and not view.no_rgb:
        cells = filters.transpose(0, 2, 3, 1)
    else:
        per_row = max(1, math.ceil(per_row / filters.shape[1])) if per_row == _PER_ROW else per_row
        cells = np.concatenate(list(filters.transpose(1, 0, 2, 3)), axis=2)[..., None]
    count, height, width, _ = cells.shape
    per_row = min(per_row, count)
    picture = np.ones((math.ceil(count / per_row) * (height + 1) + 1, per_row * (width + 1) + 1, 3))
    for index, cell in enumerate(cells):
        top, left = index // per_row * (height + 1) + 1, index % per_row * (width + 1) + 1
        picture[top : top + height, left : left + width] = cell
    return picture


def draw_filters(figure: Figure, snapshot: _core.Snapshot, name: str, view: FilterView) -> None:
    filters, per_row = filters_of(snapshot, name, view)
    axes = figure.subplots()
    axes.imshow(tile(filters, per_row, view), interpolation="nearest")
    shown = f"the first {_MOST_FILTERS} of " if len(filters) > _MOST_FILTERS else ""
    axes.set_title(f"{printable(name)}: {shown}{len(filters)} filters of {'x'.join(map(str, filters.shape[1:]))}")
    axes.set_axis_off()
