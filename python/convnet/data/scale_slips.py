"""Warns where pixels, or their mean and deviation, are given from 0 to 1 in place of 0 to 255, or the reverse."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from convnet import _core
from convnet.data.record import DataRecord
from convnet.data.scales import Scale

_ABOVE_UNIT = 2


def warn_of_moments_in_flags(values: Mapping[str, Any], scale: Scale) -> None:
    for name in ("mean", "std"):
        if scale.span > _ABOVE_UNIT and (top := max(values.get(name) or [0])) > _ABOVE_UNIT:
            warnings.warn(
                f"--{name} is for pixels from 0 to 1, and has {top:g}; if that is in the stored values, "
                f"divide it by {scale.span:g}",
                stacklevel=1,
            )


def _are_stored_images(images: Any, fields: Mapping[str, Any]) -> bool:
    return isinstance(images, np.ndarray) and math.prod(images.shape[1:]) == math.prod(fields["shape"])


def warn_of_moments(net: _core.Net, images: Any, scale: Scale) -> None:
    """As PyTorch's users know them, for a net's first training images."""
    if scale.span <= _ABOVE_UNIT or (preprocessing := net.preprocessing()) is None:
        return
    fields = preprocessing.fields()
    are_small = fields["mean"] and fields["std"] and max(*fields["mean"], *fields["std"]) <= fields["scale"] == 1
    if are_small and _are_stored_images(images, fields) and images[:1].max(initial=0) > 16 * _ABOVE_UNIT:
        warnings.warn(
            f"the preprocessing's mean and std are for pixels from 0 to 1, but the data has {scale}; "
            f"multiply both by {scale.span:g}",
            stacklevel=1,
        )


def _lie_within_unit(images: Any) -> bool:
    return bool(images.size and 0 <= images.min() < images.max() <= 1)


def warn_of_images(net: _core.Net, images: Any, record: DataRecord) -> None:
    """The first case decides whether to look further, so that a sound call stays quick."""
    if not record.is_settled or not isinstance(images, np.ndarray) or images.ndim < 2:
        return
    if images.dtype.kind == "f":
        is_off = record.scale.span > _ABOVE_UNIT and _lie_within_unit(images[:1]) and _lie_within_unit(images)
    else:
        is_off = 0 < record.scale.span <= 1 and images[:1].max(initial=0) > record.scale.white + _ABOVE_UNIT
    if is_off and (preprocessing := net.preprocessing()) and _are_stored_images(images, preprocessing.fields()):
        warnings.warn(
            f"the net was trained on {record.scale}, but input 0 has values from {images.min():g} to "
            f"{images.max():g}; bring them to that scale",
            stacklevel=1,
        )
