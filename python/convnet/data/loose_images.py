"""Tells images that are given one by one from the arrays of a net's inputs."""

import math
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from convnet._common.arguments import Array, host_array
from convnet._common.config import PathLike
from convnet.errors import DataError

Images = PathLike | Sequence[Any]  # also a PIL image, or an array of one image
Shapes = Sequence[Sequence[int]]


def _is_file_or_pillow(item: Any) -> bool:
    pillow = sys.modules.get("PIL.Image")
    return isinstance(item, str | os.PathLike) or (pillow is not None and isinstance(item, pillow.Image))


def loose_images(data: Any, inputs: Shapes, image_shapes: Shapes) -> Sequence[Any] | None:
    """None if it is an array for each input. `image_shapes` are those that the net takes as input 0."""
    if isinstance(data, np.ndarray) and data.dtype.kind in "UO" and data.ndim == 1:  # of paths
        data = data.tolist()
    items = data if isinstance(data, list | tuple) else [data]
    if any(map(_is_file_or_pillow, items)):
        return items
    shapes = [tuple(getattr(item, "shape", ())) for item in items]
    if not shapes or not shapes[0]:
        return None
    sizes = {math.prod(shape) for shape in (inputs[0], *image_shapes)}
    case_sizes = [math.prod(shape[1:]) if shape else None for shape in shapes]
    is_batch = case_sizes[0] in sizes
    # The next input would have to be of the same size.
    is_repeated = len(items) > 1 and shapes[1][1:] == shapes[0][1:] and len(shapes[1]) > 1
    is_repeated = is_repeated and (len(inputs) < 2 or (math.prod(inputs[1]) not in sizes and len(inputs[1]) < 3))
    if is_batch and not is_repeated:
        return None
    if is_batch and any(shape[:1] != (1,) for shape in shapes):
        raise DataError("this is a list of minibatches, where one array for each input belongs; concatenate them")
    if is_batch or all(math.prod(shape) in sizes and shape == shapes[0] for shape in shapes):
        return items
    channels = {1, 3, 4, *(shape[0] for shape in image_shapes)}
    is_picture = [len(shape) == 3 and shape[2] in channels for shape in shapes]
    is_list_of_pictures = len(items) > 1 and all(len(shape) in (2, 3) and shape[1] > 1 for shape in shapes)
    return items if image_shapes and (all(is_picture) or (is_list_of_pictures and len(items) > len(inputs))) else None


def stacked(images: Sequence[Any], image_shapes: Shapes, can_be_read: bool) -> Array | None:
    """One array of them, if they are all arrays of a shape that the net takes as it is."""
    shapes = {None if _is_file_or_pillow(image) else tuple(getattr(image, "shape", ())) for image in images}
    if len(shapes) > 1 or (shape := shapes.pop()) is None:
        return None
    is_last = any(shape in ((height, width, count), (height, width)) for count, height, width in image_shapes)
    is_first = list(shape) in image_shapes or len(shape) not in (2, 3) or not image_shapes
    if not is_first and (can_be_read or not is_last):
        return None
    stack = np.stack([host_array(image, f"image {place}") for place, image in enumerate(images)])
    return stack.transpose(0, 3, 1, 2) if not is_first and len(shape) == 3 else stack
