"""Trains convolutional nets from layer config files."""

from convnet import _blas, _core, ops
from convnet.data import Dataset
from convnet.errors import CheckpointError, ConfigError, ConfigWarning, DataError, DeviceError, DivergenceError, Error
from convnet.export import export_onnx
from convnet.labelled_images import LabelledImages, open_data
from convnet.matrix import NVMatrix
from convnet.net import Net, load
from convnet.preprocessing import Preprocessing
from convnet.pretrained import InitReport, init_from

__all__ = [
    "CheckpointError",
    "ConfigError",
    "ConfigWarning",
    "DataError",
    "Dataset",
    "DeviceError",
    "DivergenceError",
    "Error",
    "InitReport",
    "LabelledImages",
    "NVMatrix",
    "Net",
    "Preprocessing",
    "export_onnx",
    "init_from",
    "load",
    "open_data",
    "ops",
]
__version__: str = _core.version

_blas.suggest_installed_openblas()
