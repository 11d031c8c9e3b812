"""Users' names in a figure."""

from collections.abc import Iterable
from contextlib import suppress

import matplotlib as mpl
from matplotlib import font_manager


def _characters_of(file: str) -> set[str]:
    with suppress(OSError, RuntimeError):
        return set(map(chr, font_manager.get_font(file).get_charmap()))
    return set()


def fonts_for(names: Iterable[str]) -> list[str]:
    """The usual families, and then installed ones that have the characters which those lack."""
    families = list(mpl.rcParams["font.family"])
    missing = {c for name in names for c in name if c.isprintable() and not c.isascii()}
    missing -= _characters_of(font_manager.findfont(font_manager.FontProperties())) if missing else set()
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: (font.style != "normal", font.name)):
        if not missing:
            break
        # Matplotlib's last resort has one box for each script.
        if not font.name.startswith("Last Resort") and (found := missing & _characters_of(font.fname)):
            families.append(font.name)
            missing -= found
    return families
