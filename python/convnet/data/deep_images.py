"""The values of the files that Pillow would cut to 8 bits or to three bands."""

import numpy as np
from PIL import Image

from convnet._common.arguments import MOST_CHANNELS, Array
from convnet.data.archives import ImageFile

_BITS, _PHOTOMETRIC, _SAMPLES, _EXTRA_SAMPLES, _SAMPLE_FORMAT = 258, 262, 277, 338, 339  # TIFF's tags
_WHITE_IS_ZERO, _GREY, _RGB = 0, 1, 2
_ALPHAS = {1, 2}


def is_tiff(file: ImageFile) -> bool:
    with file.open("rb") as stream:
        return stream.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def _tag(image: Image.Image, number: int, default: int | None = None) -> set[int]:
    value = image.tag_v2.get(number, () if default is None else default)  # type: ignore[attr-defined]
    return set(value) if isinstance(value, tuple) else {value}


def is_plain_tiff(image: Image.Image) -> bool:
    """Whether Pillow gives all that it holds."""
    bits, kinds, (photometric, *_) = _tag(image, _BITS, 1), _tag(image, _SAMPLE_FORMAT, 1), _tag(image, _PHOTOMETRIC, 1)
    if photometric > _RGB:  # a palette, CMYK and the like
        return True
    if photometric == _GREY and getattr(image, "is_animated", False):  # the pages may be bands
        return False
    if max(bits) <= 8:
        extras = _tag(image, _EXTRA_SAMPLES)
        has_alpha = bool(extras) and extras <= _ALPHAS
        return kinds == {1} and _tag(image, _SAMPLES, 1) == {(3 if photometric == _RGB else 1) + has_alpha}
    is_one_band = _tag(image, _SAMPLES, 1) == {1} and photometric == _GREY
    return is_one_band and image.tag_v2.prefix == b"II" and (bits, kinds) != ({32}, {1})  # type: ignore[attr-defined]


def read_tiff(file: ImageFile, most_values: int) -> tuple[Array, bool]:
    """As (height, width, bands), and whether the last band is opacity."""
    try:
        import tifffile
    except ImportError:
        raise ValueError("this kind of TIFF needs a package: pip install tifffile") from None
    with file.open("rb") as stream, tifffile.TiffFile(stream) as tiff:
        series, page = tiff.series[0], tiff.pages.first
        if series.size > most_values:
            raise ValueError(f"it has {series.size:,} values, and the limit is {most_values:,}")
        values, axes = series.asarray().squeeze(), series.axes
        has_alpha = page.samplesperpixel in (2, 4) and len(page.extrasamples) == 1 and page.extrasamples[0] in _ALPHAS
        is_inverted = int(page.photometric) == _WHITE_IS_ZERO
    if values.ndim > 3 or values.dtype.kind not in "biuf":
        raise ValueError(f"it holds {values.dtype} of {values.shape}, which is not one image")
    if values.ndim < 3:
        values = values.reshape(page.imagelength, page.imagewidth, 1)
    elif not axes.endswith("S") and not (axes.startswith("Q") and values.shape[2] < min(values.shape[:2])):
        values = values.transpose(1, 2, 0)  # tifffile saves an array with its bands last as pages along Q
    if values.shape[2] > MOST_CHANNELS:
        raise ValueError(f"it has {values.shape[2]:,} bands, and the limit is {MOST_CHANNELS:,}")
    return (np.iinfo(values.dtype).max - values if is_inverted and values.dtype.kind == "u" else values), has_alpha


def _stored_mode(image: Image.Image) -> object:
    return next((tile[3] for tile in getattr(image, "tile", ())), None)


def is_deep_colour_png(image: Image.Image) -> bool:
    """Before it is loaded."""
    return image.format == "PNG" and _stored_mode(image) in ("RGB;16B", "RGBA;16B", "LA;16B")


def read_deep_colour_png(file: ImageFile) -> tuple[Array, bool]:
    """Likewise. Pillow keeps one byte of each value, so it is asked for each in turn."""

    def unpacked(change: dict[str, str]) -> Array:
        with file.open("rb") as stream, Image.open(stream, formats=["PNG"]) as image:
            *start, mode = tile = image.tile[0]
            make = getattr(tile, "_make", tuple)  # a named tuple since Pillow 11
            image.tile = [make((*start, change.get(str(mode), mode)))]  # type: ignore[list-item]
            return np.asarray(image).astype(np.uint16)

    with file.open("rb") as stream, Image.open(stream, formats=["PNG"]) as header:
        is_grey = _stored_mode(header) == "LA;16B"
    if is_grey:
        four = unpacked({"LA;16B": "RGBA"})
        return four[..., ::2] << 8 | four[..., 1::2], True
    values = unpacked({}) << 8 | unpacked({"RGB;16B": "RGB;16L", "RGBA;16B": "RGBA;16L"})
    return values, values.shape[2] == 4
