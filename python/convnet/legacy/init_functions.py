"""The Python functions that `initWFunc`, `initBFunc` and `initCFunc` name. They run only when a net is first made."""

import importlib
import re
import sys
from pathlib import Path
from types import ModuleType

from convnet._common.arguments import Array, native
from convnet.errors import ConfigError, Error
from convnet.legacy import initw

_CALL = re.compile(r"(?P<module>[\w.]+)\.(?P<function>\w+)\s*(?:\((?P<arguments>.*)\))?", re.DOTALL)


def import_users_module(name: str) -> ModuleType:
    """From Python's path or the current folder, where the originals found users' modules."""
    folder = str(Path.cwd())
    sys.path.append(folder)
    try:
        return importlib.import_module(name)
    finally:
        sys.path.remove(folder)


def call_init_function(kind: str, text: str, layer: str, index: int, shape: list[int]) -> Array:
    call = _CALL.fullmatch(text)
    if call is None:
        raise ConfigError(f"layer '{layer}': '{text}' must be written as module.function or module.function(a,b)")
    arguments = [layer, tuple(shape)] if kind == "biases" else [layer, index, tuple(shape)]
    try:
        ours = initw.FUNCTIONS.get(call["function"]) if call["module"] == "initw" else None
        function = ours or getattr(import_users_module(call["module"]), call["function"])
        made = native(function(*arguments, params=call["arguments"].split(",") if call["arguments"] else []), "it")
    except Error as error:
        raise ConfigError(f"layer '{layer}': {text}: {error}") from error
    except Exception as error:
        raise ConfigError(f"layer '{layer}': {text} failed with {type(error).__name__}: {error}") from error
    return made if made.ndim == 2 else made.reshape(1, -1)
