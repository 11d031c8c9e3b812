"""Brings any picture to the batches' form, and gathers the statistics of the results."""

import io

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from convnet._arguments import Array
from convnet.errors import DataError
from convnet.make_data.sources import Picture

_QUALITY = 95


def _to_rgb(image: Image.Image) -> Image.Image:
    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith("I"):  # 16-bit grey, which convert() would clip
        upright = Image.fromarray(np.rint(np.clip(np.asarray(upright), 0, 65535) / 257).astype(np.uint8))
    return (upright.convert("RGBA") if upright.has_transparency_data else upright).convert("RGB")


def prepare(picture: Picture, side: int) -> tuple[bytes, Array]:
    """The centre square as a JPEG, and as pixels with the channels innermost."""
    try:
        with Image.open(io.BytesIO(picture.read())) as stored:
            image = _to_rgb(stored)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = "it is not an image" if isinstance(error, UnidentifiedImageError) else error
        raise DataError(f"cannot read {picture.name}: {cause}") from None
    scale = side / min(image.size)
    width, height = round(image.width * scale), round(image.height * scale)
    # Only the part that is kept is resized, so a long thin picture never becomes huge.
    left, top = (width - side) // 2, (height - side) // 2
    box = (
        left * image.width / width,
        top * image.height / height,
        (left + side) * image.width / width,
        (top + side) * image.height / height,
    )
    square = image.resize((side, side), Image.Resampling.BOX if scale < 1 else Image.Resampling.BICUBIC, box)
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
