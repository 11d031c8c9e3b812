"""Tells the library where pip put OpenBLAS, cuBLAS, NCCL and nvJPEG. Each is loaded only when it is first needed."""

from importlib.util import find_spec
from pathlib import Path

from convnet import _core


def _folders(package: str) -> list[Path]:
    spec = find_spec(package)
    return [Path(folder) for folder in spec.submodule_search_locations or []] if spec else []


def suggest_installed() -> None:
    for folder in _folders("scipy_openblas32"):
        for library in folder.glob("lib/libscipy_openblas*.so"):
            _core.suggest_blas(str(library))
    for folder in _folders("nvidia"):
        for library in folder.glob("*/lib/libcublas.so.*"):
            _core.suggest_cublas(library.parent)
        for library in folder.glob("*/lib/libnccl.so.2"):
            _core.suggest_nccl(library)
        for library in folder.glob("*/lib/libnvjpeg.so.*"):
            _core.suggest_nvjpeg(library.parent)
