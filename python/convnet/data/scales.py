"""The one scale that all pixels of a set are on, and how a file of another depth comes onto it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from convnet._common.arguments import Array

BYTES, WORDS, NUMBERS = DEPTHS = ("uint8", "uint16", "other")
_FULL_RANGES = {BYTES: 255, WORDS: 65535}
_OVERSHOOT = 0.1  # as resampling leaves


def depth_of(dtype: np.dtype[Any]) -> str:
    return dtype.name if dtype.name in _FULL_RANGES else NUMBERS


@dataclass(frozen=True)
class Scale:
    """Images of its `depth` keep their values. `--mean` and `--std` call `black` 0 and `white` 1."""

    depth: str = BYTES
    black: float = 0
    white: float = 255  # with `black`, 0 if the values are not pixels
    keeps_detail: bool = True  # whether a file is refused that would lose it; the first release took any

    def __post_init__(self) -> None:
        """Floats, so that a checkpoint spells them alike before and after a run is resumed."""
        vars(self).update(black=float(self.black), white=float(self.white))

    def __str__(self) -> str:
        return f"pixels from {self.black:g} to {self.white:g}" if self.span else "values that are not pixels"

    @property
    def span(self) -> float:
        return self.white - self.black

    @property
    def dtype(self) -> np.dtype[Any]:
        """That images are kept in."""
        return np.dtype(np.uint8 if self.depth == BYTES else np.float32)

    @classmethod
    def of(cls, ranges: Sequence[tuple[str, float, float]]) -> Scale:
        """From the depth and the least and greatest value of some images. Most of them decide."""
        deep = [entry for entry in ranges if entry[0] != BYTES]
        if not deep or 2 * len(deep) < len(ranges):
            return cls()
        depths = [depth for depth, _, _ in deep]
        depth = max((WORDS, NUMBERS), key=depths.count)
        low, high = min(e[1] for e in deep if e[0] == depth), max(e[2] for e in deep if e[0] == depth)
        if high <= low:
            return cls(depth, min(low, 0), max(high, 1))
        # A sensor's whole range, as a power of two, if the values fill much of that.
        white = 1 if high <= 1 + _OVERSHOOT else 2 ** int(np.ceil(np.log2(high + 1))) - 1
        fills_it = low >= -_OVERSHOOT * white and 4 * (high - low) >= white
        return cls(depth, 0, white) if fills_it else cls(depth, low, high)

    def take(self, values: Array) -> Array:
        """An image's values on this scale, as float32. Raises ValueError with the reason if there is no sound way."""
        depth, low, high = depth_of(values.dtype), float(values.min()), float(values.max())
        if not np.isfinite([low, high]).all():
            raise ValueError("it holds NaN or infinity")
        if depth == self.depth or (not self.span and depth != BYTES):
            return values.astype(np.float32)
        if not self.span:
            raise ValueError("it holds bytes, and the net was trained on values that are not pixels")
        margin = _OVERSHOOT * self.span
        lies_within = self.black - margin <= low and high <= self.white + margin
        if depth == NUMBERS:
            is_unit = values.dtype.kind == "f" and low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT and self.span > 2
            full = 1 if is_unit else None if lies_within else 0
        else:
            keeps_values = depth == WORDS and self.depth == NUMBERS and lies_within and self.span > 2
            # 12 bits in a 16-bit file would be all but black.
            is_dim = depth == WORDS and self.keeps_detail and low < high < 4096
            full = None if keeps_values else 0 if is_dim else _FULL_RANGES[depth]
        if full == 0:
            raise ValueError(f"it holds {values.dtype.name} from {low:g} to {high:g}, but the other images have {self}")
        floats = values.astype(np.float32)
        return floats if full is None else floats * np.float32(self.span / full) + np.float32(self.black)
