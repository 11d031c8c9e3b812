"""One numbering of the classes, whether their names come from folders, arrays or a table."""

import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence

_WHOLE = re.compile(r"([-+]?\d{1,15})(\.0*)?")


def as_number(name: str) -> int | None:
    match = _WHOLE.fullmatch(name.strip())
    return int(match[1]) if match else None


def numbering(found: Iterable[str], classes: Sequence[str]) -> dict[str, int]:
    """The label of each name that is one of the classes. 7, 07 and 7.0 are alike, unless the classes have two."""

    def key(name: str) -> int | str:
        return unicodedata.normalize("NFC", name) if (number := as_number(name)) is None else number

    exact = {name: label for label, name in enumerate(classes)}
    alike = {key(name): label for name, label in exact.items()}
    alike = alike if len(alike) == len(exact) else {}
    return {name: label for name in found if (label := exact.get(name, alike.get(key(name)))) is not None}


def warn_of_lookalikes(names: Iterable[str]) -> None:
    first: dict[str, str] = {}
    for name in names:
        # Single letters are the classes of an alphabet.
        look = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".,;")
        if len(look) > 1 and (other := first.setdefault(look, name)) != name:
            warnings.warn(f"'{other}' and '{name}' are two classes, though they look like one", stacklevel=1)
