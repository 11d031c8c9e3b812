"""The images that a net is asked about, in any form, as the rows that it takes."""

import math
import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from convnet import _core
from convnet._common.arguments import Array, host_array
from convnet.data.image_files import Reject, decode
from convnet.data.images import Form, as_picture, prepared
from convnet.data.opening import naming
from convnet.data.record import DataRecord
from convnet.errors import CheckpointError, DataError

_MOST_BYTES_AT_ONCE = 64 << 20


def form_of(preprocessing: _core.Preprocessing | None, record: DataRecord, owner: str = "this net") -> Form:
    """That the net's training images were brought to."""
    if preprocessing is None:
        raise CheckpointError(
            f"{owner} does not say how images are prepared for its net; in Python, set net.preprocessing and "
            "save it again, or give net.predict() prepared arrays"
        )
    return Form(preprocessing.fields()["shape"], record.fit, record.scale, record.averages_boxes)


def refuse(fault: str) -> None:
    raise DataError(fault)


def _in_memory(image: Any, place: int, form: Form) -> Array:
    name = f"image {place}"
    if not isinstance(image, Image.Image):
        image = host_array(image, name)
        if image.dtype.kind not in "biuf" or image.ndim not in (2, 3) or image.size == 0:
            raise DataError(f"{name} must be (height, width) or (height, width, channels), not {image.shape}")
        if image.ndim == 3 and image.shape[0] == form.shape[0] and image.shape[2] not in (form.shape[0], 1, 3, 4):
            image = image.transpose(1, 2, 0)
    with naming(name):
        return prepared(as_picture(image), form)


def batches_of(images: Sequence[Any], form: Form, reject: Reject) -> Iterator[tuple[list[int], _core.Dataset]]:
    """The places of those that can be read, and their pixels."""
    step = max(1, _MOST_BYTES_AT_ONCE // (math.prod(form.shape) * form.scale.dtype.itemsize))
    numbered = enumerate(images)
    while given := dict(islice(numbered, step)):
        files = {
            place: Path(image).expanduser() for place, image in given.items() if isinstance(image, str | os.PathLike)
        }
        pixels = {place: _in_memory(image, place, form) for place, image in given.items() if place not in files}
        places = list(files)
        pixels |= {places[index]: values for index, values in decode(list(files.values()), form, reject)}
        if places := sorted(pixels):
            yield places, _core.Dataset([np.stack([pixels[place].ravel() for place in places])], False)
