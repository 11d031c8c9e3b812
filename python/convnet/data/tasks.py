"""What a net is to learn from its labels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from convnet._common.arguments import Array

CLASSIFY, MULTILABEL, REGRESS, SEGMENT = KINDS = ("classify", "multilabel", "regress", "segment")
_MOST_NAMED = 4


@dataclass(frozen=True)
class Task:
    kind: str = CLASSIFY
    columns: tuple[str, ...] = ()  # of the table, that hold the labels
    # Of each regression target in training. The net learns (target - centre) / spread.
    centres: tuple[float, ...] = ()
    spreads: tuple[float, ...] = ()
    mask_values: tuple[int, ...] = ()  # what a mask file holds for each class; a colour is 0xRRGGBB

    @property
    def needs_whole_images(self) -> bool:
        """A count, a place or a mask depends on all of the image, and on where things lie in it."""
        return self.kind in (REGRESS, SEGMENT)

    def fitted_to(self, targets: Array) -> Task:
        """With the centres and spreads of these training targets, unless it has some."""
        if self.kind != REGRESS or self.centres:
            return self
        values = np.asarray(targets, np.float64)
        spreads = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1)
        return replace(self, centres=tuple(values.mean(axis=0).tolist()), spreads=tuple(spreads.tolist()))

    def standardised(self, targets: Array) -> Array:
        return (
            np.asarray((np.asarray(targets, np.float64) - self.centres) / self.spreads, np.float32)
            if self.centres
            else targets
        )

    def in_users_units(self, outputs: Array) -> Array:
        return np.asarray(outputs.astype(np.float64) * self.spreads + self.centres) if self.centres else outputs

    def describe(self, names: Sequence[str]) -> str:
        """As the end of a sentence about images. `names` are those of the classes or the targets."""
        if self.kind == REGRESS:
            return f"with the targets {', '.join(names[:_MOST_NAMED])}{' and more' * (len(names) > _MOST_NAMED)}"
        wordings = {CLASSIFY: "in {} classes", MULTILABEL: "with any of {} labels", SEGMENT: "with masks of {} classes"}
        return wordings[self.kind].format(len(names))
