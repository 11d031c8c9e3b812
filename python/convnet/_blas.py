"""Tells the library where pip put OpenBLAS. It is loaded only when the CPU first multiplies."""

from importlib.util import find_spec
from pathlib import Path

from convnet import _core


def suggest_installed_openblas() -> None:
    spec = find_spec("scipy_openblas32")
    if spec is not None and spec.origin is not None:
        for library in Path(spec.origin).parent.glob("lib/libscipy_openblas*.so"):
            _core.suggest_blas(str(library))
