"""Flags as Python's keywords. A value is spelt as it would be typed, and so passes the flag's own checks."""

import argparse
import os
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from convnet._common.arguments import host_array, in_brief, in_order
from convnet._common.devices import device_name
from convnet._common.overrides import as_text
from convnet._common.synonyms import likely_meant
from convnet.errors import ConfigError
from convnet.training.flags import (
    ALL_FLAGS,
    MOST_BATCHES,
    Flag,
    assignments,
    batch_range,
    class_weights,
    gpu_list,
    names,
    numbers,
)

_FLAGS = {flag.keyword: flag for flag in ALL_FLAGS}


def _flag(keyword: str) -> Flag:
    if keyword not in _FLAGS:
        stored = [flag.keyword for flag in ALL_FLAGS if flag.name == keyword]
        close = stored[0] if stored else likely_meant(keyword, _FLAGS)
        hint = f"did you mean '{close}'?" if close else "the keywords are the flags of 'convnet train --help'"
        raise ConfigError(f"unknown keyword '{keyword}'; {hint}")
    return _FLAGS[keyword]


def _text(flag: Flag, value: Any) -> str:
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    if flag.name == "device":
        return device_name(value)
    if flag.parse is str:
        hint = "; Net.fit takes arrays and opened sets" if flag.name == "data_path" else ""
        raise argparse.ArgumentTypeError(f"expected a string or a path, not {in_brief(value)}{hint}")
    if hasattr(value, "__dlpack__"):  # an array or a tensor
        array = host_array(value, flag.keyword)
        value = list(array) if array.ndim else array[()]
    if flag.alone is not None and isinstance(value, bool):
        return str(flag.alone if value else "none" if isinstance(flag.alone, str) else 0)
    if flag.parse is assignments and isinstance(value, Mapping):
        return "\n".join(f"{target}={as_text(item, f'set[{target!r}]')}" for target, item in value.items())
    if flag.parse is assignments and isinstance(value, Iterable):
        return "\n".join(map(str, value))
    if flag.name in ("image_size", "inner_size") and isinstance(value, list | tuple):
        return "x".join(map(str, value))
    if not isinstance(value, Iterable) or flag.parse not in (batch_range, class_weights, gpu_list, names, numbers):
        return str(value)
    if isinstance(value, Mapping) and flag.parse is not class_weights:
        raise argparse.ArgumentTypeError("expected a list, not a dict")
    if flag.parse in (class_weights, numbers):
        value = in_order(value, flag.keyword)
    items = [str(item) for item in islice(value, MOST_BATCHES + 1)]
    if flag.parse is not batch_range:
        return ",".join(items)
    text = f"{items[0]}-{items[-1]}" if items else ""
    if [str(batch) for batch in batch_range(text)] != items:
        raise argparse.ArgumentTypeError("expected batches that follow each other, such as '1-5' or range(1, 6)")
    return text


def from_keywords(keywords: Mapping[str, Any]) -> tuple[argparse.Namespace, list[str]]:
    """What parsing the command would give, and that command's words. None stands for a flag that is left out."""
    arguments, words = argparse.Namespace(), []
    for keyword, value in keywords.items():
        flag = _flag(keyword)
        if value is None:
            continue
        try:
            text = _text(flag, value)
        except argparse.ArgumentTypeError as error:
            raise ConfigError(f"{keyword}: {error}") from None
        setattr(arguments, flag.name, flag.read(text, keyword))
        words.append(f"{flag.option}={text}")
    return arguments, words
