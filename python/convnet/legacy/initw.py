"""What config files know as the module `initw`: init functions that take weights from a checkpoint."""

from collections.abc import Callable

import numpy as np

from convnet._common.arguments import Array
from convnet._common.checkpoints import find_checkpoint, named_tensors, read_snapshot
from convnet.errors import ConfigError

Shape = tuple[int, int]


def _joined(params: list[str], layers: list[str], part: str) -> Array:
    if not params or not layers:
        raise ConfigError("it needs a checkpoint, and for joining the names of layers")
    tensors = named_tensors(read_snapshot(find_checkpoint(params[0].strip())))
    wanted = [f"{layer.strip()}.{part}" for layer in layers]
    if missing := [name for name in wanted if name not in tensors]:
        raise ConfigError(f"{params[0]} has no '{missing[0]}'")
    return np.hstack([tensors[name] for name in wanted])


def makew(name: str, index: int, shape: Shape, params: list[str]) -> Array:
    return _joined(params, [name], f"weights.{index}")


def makeb(name: str, shape: Shape, params: list[str]) -> Array:
    return _joined(params, [name], "biases")


def makewcat(name: str, index: int, shape: Shape, params: list[str]) -> Array:
    return _joined(params, params[1:], f"weights.{index}")


def makebcat(name: str, shape: Shape, params: list[str]) -> Array:
    return _joined(params, params[1:], "biases")


def makeb_vec(name: str, shape: Shape, params: list[str]) -> Array:
    return np.array([[float(value) for value in params]], np.float32)


FUNCTIONS: dict[str, Callable[..., Array]] = {
    function.__name__: function for function in (makew, makeb, makewcat, makebcat, makeb_vec)
}
