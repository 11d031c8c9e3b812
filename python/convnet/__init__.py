"""Trains convolutional nets from layer config files."""

from convnet import _core, _libraries, ops
from convnet.data import Dataset
from convnet.errors import (
    CheckpointError,
    CheckpointWarning,
    ConfigError,
    ConfigWarning,
    DamageError,
    DataError,
    DeviceError,
    DivergenceError,
    Error,
    OutOfMemoryError,
    PeerError,
    RankError,
)
from convnet.export import export_onnx
from convnet.labelled_images import LabelledImages, open_data
from convnet.matrix import NVMatrix
from convnet.net import Net, load
from convnet.preprocessing import Preprocessing
from convnet.pretrained import InitReport, init_from

__all__ = [
    "CheckpointError",
    "CheckpointWarning",
    "ConfigError",
    "ConfigWarning",
    "DamageError",
    "DataError",
    "Dataset",
    "DeviceError",
    "DivergenceError",
    "Error",
    "InitReport",
    "LabelledImages",
    "NVMatrix",
    "Net",
    "OutOfMemoryError",
    "PeerError",
    "Preprocessing",
    "RankError",
    "export_onnx",
    "init_from",
    "load",
    "open_data",
    "ops",
]
__version__: str = _core.version

_libraries.suggest_installed()
