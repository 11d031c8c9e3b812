"""Tells the user, once, when they get less than they might expect: the CPU, fp32, or a slower back end."""

import logging
from functools import cache

from convnet import _core
from convnet._common.progress import printable


@cache
def _tell(notice: str) -> None:
    if notice:
        logging.getLogger("convnet").warning("convnet: %s", printable(notice))


def chosen(device: str) -> str:
    if device != "auto":
        return device
    device, notice = _core.auto_device()
    _tell(notice)
    return device


def announced(net: _core.Net) -> _core.Net:
    _tell(net.notice)
    return net
