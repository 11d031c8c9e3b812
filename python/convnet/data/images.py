"""Brings an image to the form that a set is kept in. Training and prediction both read through this."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from convnet._common.arguments import Array
from convnet.data import deep_images
from convnet.data.archives import ImageFile
from convnet.data.opening import MOST_PIXELS, naming, open_within_limits, opened, orientation_of
from convnet.data.scales import BYTES, Scale
from convnet.errors import DataError

Shape = tuple[int, int, int]

_MODES = {1: "L", 3: "RGB"}
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_TURNS = dict(
    enumerate(
        (
            *(Image.Transpose.FLIP_LEFT_RIGHT, Image.Transpose.ROTATE_180, Image.Transpose.FLIP_TOP_BOTTOM),
            *(Image.Transpose.TRANSPOSE, Image.Transpose.ROTATE_270),
            *(Image.Transpose.TRANSVERSE, Image.Transpose.ROTATE_90),
        ),
        start=2,
    )
)


@dataclass(frozen=True)
class Form:
    shape: Shape
    fit: str = "crop"
    scale: Scale = field(default_factory=Scale)
    averages_boxes: bool = False  # shrinks as make-data does
    box_in: Callable[[int, int], tuple[float, float, float, float]] | None = (
        None  # of a width and height; overrides `fit`
    )


@dataclass(frozen=True)
class Bands:
    """An image that is not 8-bit grey or colour."""

    values: Array  # (height, width, bands)
    has_alpha: bool = False


Picture = Image.Image | Bands


def upright(image: Image.Image) -> Image.Image:
    turn = _TURNS.get(orientation_of(image))
    return image if turn is None else image.transpose(turn)


def as_picture(image: Image.Image | Array) -> Picture:
    """An array has its channels last, if it has any."""
    if isinstance(image, Image.Image):
        turned = upright(image)
        if turned.mode != "F" and not turned.mode.startswith("I"):
            return turned
        # Some versions of Pillow widen the 16 bits of a PNG, and all those of a PGM.
        is_widened = turned.mode == "I" and image.format in ("PNG", "PPM")
        return Bands(np.asarray(turned, np.uint16 if is_widened else None)[..., None])
    values = np.atleast_3d(image * np.uint8(255) if image.dtype == bool else image)
    if values.dtype == np.uint8 and values.shape[2] in (1, 3, 4):
        return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
    return Bands(values)


@contextmanager
def picture_in(file: ImageFile, least_side: int | None = None, only_pillow: bool = False) -> Iterator[Picture]:
    """Upright. A JPEG may come at a fraction of its size, which is several times quicker, down to `least_side`."""
    with naming(str(file)), ExitStack() as stack:
        try:
            image = stack.enter_context(open_within_limits(file))
        except UnidentifiedImageError:
            if not deep_images.is_tiff(file):
                raise
            image = None
        if image is None or (image.format == "TIFF" and not only_pillow and not deep_images.is_plain_tiff(image)):
            values, has_alpha = deep_images.read_tiff(file, 4 * MOST_PIXELS)
            is_ordinary = values.shape[2] in _MODES or (has_alpha and values.shape[2] == 4 and values.dtype == np.uint8)
            yield as_picture(values) if is_ordinary else Bands(values, has_alpha)
        elif not only_pillow and deep_images.is_deep_colour_png(image):
            values, has_alpha = deep_images.read_deep_colour_png(file)
            if (turn := _TURNS.get(orientation_of(image))) is not None:
                bands = (Image.fromarray(band).transpose(turn) for band in values.transpose(2, 0, 1))
                values = np.dstack([np.asarray(band) for band in bands])
            yield Bands(values, has_alpha)
        else:
            if least_side is not None:
                image.draft(None, (least_side, least_side))
            yield as_picture(image)


def upright_size(file: Path) -> tuple[int, int]:
    """Width and height."""
    with suppress(DataError), opened(file, str(file)) as image:
        if image.format == "JPEG" and "exif" not in image.info and "xmp" not in image.info:
            return image.size
    with picture_in(file) as picture:
        return picture.size if isinstance(picture, Image.Image) else (picture.values.shape[1], picture.values.shape[0])


def _on_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _as_bytes(values: Array) -> Array:
    return np.asarray(np.rint(np.clip(values, 0, 255)), np.uint8)


def to_rgb(image: Image.Image) -> Image.Image:
    """Upright, in 8 bits, and on white where it is transparent."""
    picture = as_picture(image)
    if isinstance(picture, Bands):
        picture = Image.fromarray(_as_bytes(Scale().take(picture.values))[..., 0])
    return _on_white(picture)


def centre(
    image: Image.Image,
    width: int,
    height: int,
    shrinking: Image.Resampling,
    growing: Image.Resampling = Image.Resampling.BICUBIC,
) -> Image.Image:
    """Scales the image until it just covers `width` by `height`, and cuts that out of the middle."""
    box = centre_box(image.size, width, height)
    return image.resize((width, height), shrinking if width < image.width and height < image.height else growing, box)


def centre_box(size: tuple[int, int], width: int, height: int) -> tuple[float, float, float, float]:
    """Only the part that is kept is resized, so a long thin picture never becomes huge."""
    scale = max(width / size[0], height / size[1])
    full_width, full_height = round(size[0] * scale), round(size[1] * scale)
    left, top = (full_width - width) // 2, (full_height - height) // 2
    return (
        left * size[0] / full_width,
        top * size[1] / full_height,
        (left + width) * size[0] / full_width,
        (top + height) * size[1] / full_height,
    )


def padded_box(size: tuple[int, int], width: int, height: int) -> tuple[int, int, int, int]:
    """Where the whole of an image of this size lies, in the middle of `width` by `height`."""
    scale = min(width / size[0], height / size[1])
    across, down = max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
    left, top = (width - across) // 2, (height - down) // 2
    return left, top, left + across, top + down


def fitted(image: Image.Image, form: Form, resampling: Image.Resampling | None = None, fill: float = 0) -> Image.Image:
    _, height, width = form.shape
    growing = Image.Resampling.BICUBIC if resampling is None else resampling
    if form.box_in is not None:
        return image.resize((width, height), growing, form.box_in(*image.size))
    if form.fit == "crop":
        return centre(image, width, height, Image.Resampling.BOX if form.averages_boxes else growing, growing)
    if form.fit == "stretch":
        return image.resize((width, height), growing)
    left, top, right, bottom = padded_box(image.size, width, height)
    canvas = Image.new(image.mode, (width, height), fill if image.mode == "F" else int(fill))
    canvas.paste(image.resize((right - left, bottom - top), growing), (left, top))
    return canvas


def _with_channels(bands: Bands, form: Form) -> Array:
    """On the form's scale."""
    channels, scale = form.shape[0], form.scale
    values = scale.take(bands.values)
    if bands.has_alpha and channels != values.shape[2]:
        full = np.iinfo(bands.values.dtype).max if bands.values.dtype.kind in "iu" else 1
        opacity = bands.values[..., -1:] / np.float32(full)
        values = values[..., :-1] * opacity + np.float32(scale.white) * (1 - opacity)
    if (values.shape[2], channels) == (3, 1):
        return np.asarray(values @ _LUMA)[..., None]
    if values.shape[2] != channels and (values.shape[2], channels) != (1, 3):
        raise ValueError(f"it has {values.shape[2]} bands, but the set's images have {channels} (see --channels)")
    return values


def prepared(picture: Picture, form: Form) -> Array:
    """As (channels, height, width), in the type of the form's scale."""
    channels, height, width = form.shape
    if isinstance(picture, Image.Image):
        is_raw = len(picture.getbands()) == channels and channels not in _MODES  # its last band is data, not opacity
        if form.scale.depth == BYTES and channels in _MODES:
            image = fitted(_on_white(picture), form).convert(_MODES[channels])
            return np.asarray(image).reshape(height, width, channels).transpose(2, 0, 1)
        is_grey = picture.mode == "L" and not picture.has_transparency_data
        picture = Bands(np.atleast_3d(np.asarray(picture if is_raw or is_grey else _on_white(picture))))
    values = _with_channels(picture, form)
    planes = [
        np.asarray(fitted(Image.fromarray(np.ascontiguousarray(plane, np.float32)), form, fill=form.scale.black))
        for plane in values.transpose(2, 0, 1)
    ]
    result = np.broadcast_to(np.stack(planes), form.shape)
    return _as_bytes(result) if form.scale.depth == BYTES else result


def read_image(file: ImageFile, shape: Shape | Form) -> Array:
    form = shape if isinstance(shape, Form) else Form(shape)
    # Twice what is needed keeps the detail.
    least_side = None if form.averages_boxes else 2 * max(form.shape[1:])
    is_as_first_released = not form.scale.keeps_detail and form.scale.depth == BYTES and form.shape[0] in _MODES
    with picture_in(file, least_side, only_pillow=is_as_first_released) as picture:
        return prepared(picture, form)
