"""Finds and reads config files."""

import json
import os
import warnings
from pathlib import Path

from convnet import _core
from convnet._common import hooks
from convnet.errors import ConfigError, ConfigWarning

PathLike = str | os.PathLike[str]

_SHIPPED = Path(__file__).parents[1] / "nets"


def shipped_nets() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.cfg"))


def find_definition(name: PathLike) -> Path:
    """A file, or else one of the nets that ship."""
    path = Path(name).expanduser()
    shipped = os.fspath(name).removesuffix(".cfg")
    if shipped in shipped_nets() and not path.is_file():
        return _SHIPPED / f"{shipped}.cfg"
    if not path.exists() and len(path.parts) == 1:
        raise ConfigError(f"there is no file {path}, and the nets that ship are {', '.join(shipped_nets())}")
    return path


def is_shipped(name: PathLike) -> bool:
    return find_definition(name).parent == _SHIPPED


def _warn(message: bytes) -> None:
    warnings.warn(message.decode(errors="replace"), ConfigWarning, stacklevel=4)


def read_spec(definition: PathLike, parameters: PathLike | None, dialect: str | None, strict: bool) -> _core.NetSpec:
    parameter_file = None if parameters is None else Path(parameters).expanduser()
    return _core.NetSpec.read(find_definition(definition), parameter_file, dialect, strict, _warn)


def reread_parameters(spec: _core.NetSpec, parameters: PathLike, strict: bool) -> None:
    spec.reread_parameters(Path(parameters).expanduser(), strict, _warn)


def layer_keys(spec: _core.NetSpec) -> dict[str, dict[str, str]]:
    """Each layer's keys as text, with the defaults filled in."""
    return {layer["name"]: layer["keys"] for layer in json.loads(spec.to_json())["layers"]}


def graph_options(classes: int, seed: int) -> _core.GraphOptions:
    return _core.GraphOptions(classes, seed, hooks.call_init_function)
