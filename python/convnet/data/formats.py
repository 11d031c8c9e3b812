"""Which files are images."""

from functools import cache

from PIL import Image

# Pillow knows these, but they are not pictures or need another program.
_NOT_PICTURES = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
# Pillow needs a plug-in for these. They are photos all the same, and must not be passed over in silence.
PHONE_SUFFIXES = {".heic", ".heif"}


@cache
def picture_formats() -> list[str]:
    Image.init()
    return [kind for kind in Image.OPEN if kind not in _NOT_PICTURES]


def image_suffixes() -> set[str]:
    """In lower case, with their dots."""
    formats = picture_formats()
    return {suffix for suffix, kind in Image.registered_extensions().items() if kind in formats} | PHONE_SUFFIXES
