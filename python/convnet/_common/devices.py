"""Tells the user, once, when they get less than they might expect: the CPU, fp32, or a slower back end."""

import logging
from functools import cache

from convnet import _core
from convnet._common.progress import printable
from convnet.errors import ConfigError


@cache
def _tell(notice: str) -> None:
    if notice:
        logging.getLogger("convnet").warning("convnet: %s", printable(notice))


def device_name(device: object) -> str:
    """PyTorch's devices print as our names."""
    if not isinstance(device, str) and not (hasattr(device, "type") and hasattr(device, "index")):
        raise ConfigError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    return str(device)


def chosen(device: str) -> str:
    if device != "auto":
        return device
    device, notice = _core.auto_device()
    _tell(notice)
    return device


def announced(net: _core.Net) -> _core.Net:
    _tell(net.notice)
    return net
