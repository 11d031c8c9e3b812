"""Packages that only some features need."""

import importlib
from types import ModuleType

from convnet.errors import ConfigError


def import_extra(module: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(f"{purpose} needs the package {module} ({error}): pip install {module}") from None
