"""Which axis of an array of images has the channels."""

import math
import warnings

from convnet._common.arguments import Array
from convnet.data.cases import Request
from convnet.errors import DataError

_USUAL_CHANNELS = (1, 3, 4)


def _has_channels_last(shape: tuple[int, ...], name: str, request: Request) -> bool:
    first, middle, last = shape
    if request.image_shape in (shape, (last, first, middle)) and len({first, middle, last}) > 1:
        return request.image_shape != shape
    if request.channels is not None and (first == request.channels) != (last == request.channels):
        return last == request.channels
    if (first in _USUAL_CHANNELS) != (last in _USUAL_CHANNELS):
        return last in _USUAL_CHANNELS
    is_last = first not in _USUAL_CHANNELS and (first == middle != last or (middle != last and last < first))
    channels, *sides = (last, first, middle) if is_last else shape
    if channels > min(sides) or (channels == min(sides) and sides[0] != sides[1]):
        warnings.warn(
            f"{name}: cases of {shape} are read as {channels} channels of {sides[0]}x{sides[1]}; --channels settles it",
            stacklevel=1,
        )
    return is_last


def channels_first(images: Array, name: str, request: Request) -> Array:
    if images.dtype.kind not in "biuf" or not 2 <= images.ndim <= 4 or images.size == 0:
        raise DataError(f"{name}: expected images with the cases first, not {images.dtype} of {images.shape}")
    if images.ndim == 2:
        size, counts = images.shape[1], (request.channels,) if request.channels else (1, 3)
        squares = [(channels, *[math.isqrt(size // channels)] * 2) for channels in counts]
        return images.reshape(-1, *next((shape for shape in squares if math.prod(shape) == size), (1, 1, size)))
    if images.ndim == 3:
        return images[:, None]
    return images.transpose(0, 3, 1, 2) if _has_channels_last(images.shape[1:], name, request) else images
