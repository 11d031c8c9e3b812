"""Writes a net as an ONNX model."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from convnet._common.config import PathLike
from convnet._common.extras import import_extra
from convnet.errors import CheckpointError

if TYPE_CHECKING:
    from convnet.net import Net


def export_onnx(net: Net, path: PathLike, *, layer: str | None = None, preprocess: bool = True) -> None:
    """Writes what `net.predict` computes, or with `layer` what `net.features` does, in float32 for any batch size.

    With `preprocess`, the model takes stored images and does the net's cropping and scaling itself. A layer that it
    cannot express gives a `ConfigError` that names it.
    """
    import_extra("onnx", "exporting")
    from convnet.interop.export.model import build_model

    data = build_model(net, layer, preprocess).SerializeToString()
    target = Path(path).expanduser()
    partial = target.with_name(f".{target.name}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(target)
    except OSError as error:
        raise CheckpointError(f"cannot write {target}: {error.strerror}") from None
    finally:
        if partial.exists():
            partial.unlink()
