"""What other trainers call our flags. The nearest spelling of such a name is often a flag of another meaning."""

import difflib
from collections.abc import Collection

_OURS = {
    **dict.fromkeys(("batch-size", "batch", "bs"), "mini"),
    **dict.fromkeys(("resume", "checkpoint"), "load-file"),
    **dict.fromkeys(("pretrained", "weights"), "init-from"),
    **dict.fromkeys(("output", "output-dir", "save-dir"), "save-file"),
    **dict.fromkeys(("val-split", "validation-split"), "held-out"),
    "learning-rate": "lr",
    "weight-decay": "wd",
    "label-smoothing": "smoothing",
    "model": "layer-def",
}


def likely_meant(name: str, known: Collection[str]) -> str | None:
    """Names are without their first dashes, and may have underscores for the others."""
    spelt = {option.replace("_", "-"): option for option in known}
    typed = name.lower().replace("_", "-")
    close = [_OURS[typed]] if _OURS.get(typed) in spelt else difflib.get_close_matches(typed, spelt, n=1)
    return spelt[close[0]] if close else None
