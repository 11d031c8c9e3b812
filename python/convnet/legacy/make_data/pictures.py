"""Brings any picture to the batches' form, and gathers the statistics of the results."""

import io

import numpy as np
from PIL import Image

from convnet._common.arguments import Array
from convnet.data.images import centre, to_rgb
from convnet.data.opening import opened
from convnet.legacy.make_data.sources import Picture

_QUALITY = 95


def prepare(picture: Picture, side: int) -> tuple[bytes, Array]:
    """The centre square as a JPEG, and as pixels with the channels innermost."""
    with opened(picture.file if picture.size < 0 else io.BytesIO(picture.read()), picture.name) as stored:
        square = centre(to_rgb(stored), side, side, Image.Resampling.BOX)
    jpeg = io.BytesIO()
    square.save(jpeg, "JPEG", quality=_QUALITY)
    return jpeg.getvalue(), np.asarray(square)


class Statistics:
    """The mean image, and the principal components of the pixels' colours."""

    def __init__(self, side: int) -> None:
        self._images = 0
        self._sums = np.zeros((side, side, 3))
        self._products = np.zeros((3, 3))

    def add(self, pixels: Array) -> None:
        colours = pixels.reshape(-1, 3).astype(np.float64)
        self._images += 1
        self._sums += pixels
        self._products += colours.T @ colours

    def mean_image(self) -> Array:
        """Planar, as one column."""
        return np.asarray(self._sums / self._images, np.float32).transpose(2, 0, 1).reshape(-1, 1)

    def colour_components(self) -> tuple[Array, Array]:
        """Deviations in rising order, and the eigenvectors as columns."""
        count = self._images * self._sums.size / 3
        mean = self._sums.sum(axis=(0, 1)) / count
        variances, vectors = np.linalg.eigh(self._products / count - np.outer(mean, mean))
        return np.sqrt(np.maximum(variances, 0)).astype(np.float32), vectors.astype(np.float32)
