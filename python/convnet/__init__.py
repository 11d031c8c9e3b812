"""Trains convolutional nets from layer config files."""

from convnet import _blas, _core, ops
from convnet.data import Dataset
from convnet.errors import CheckpointError, ConfigError, ConfigWarning, DataError, DeviceError, DivergenceError, Error
from convnet.matrix import NVMatrix
from convnet.net import Net, load
from convnet.preprocessing import Preprocessing

__all__ = [
    "CheckpointError",
    "ConfigError",
    "ConfigWarning",
    "DataError",
    "Dataset",
    "DeviceError",
    "DivergenceError",
    "Error",
    "NVMatrix",
    "Net",
    "Preprocessing",
    "load",
    "ops",
]
__version__: str = _core.version

_blas.suggest_installed_openblas()
