"""What the readers of all formats take and give."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convnet import _core
from convnet._common.arguments import Array
from convnet.errors import DataError


@dataclass(frozen=True)
class Request:
    image_shape: tuple[int, int, int] | None = None  # that image files are brought to
    classes: int | Sequence[str] | None = None  # those of the net, if it has fixed them
    held_out: float = 0.1
    skip_broken: bool = False
    only_tests: bool = False  # training images need not be decoded
    parallel: bool = False  # every rank makes this request, so they can share the decoding

    def reject(self, fault: str) -> None:
        """Returns only if the case is to be left out."""
        if not self.skip_broken:
            raise DataError(f"{fault}; mend or remove it, or pass --skip-broken (in Python, skip_broken=True)")
        warnings.warn(f"{fault}; it is left out", stacklevel=1)

    def validation_mask(self, labels: Array) -> Array:
        """The same share of each class. It does not depend on the run's seed, so all runs are tested alike."""
        chosen, random = np.zeros(len(labels), bool), np.random.RandomState(0)
        for label in np.unique(labels) if self.held_out > 0 else ():
            members = np.flatnonzero(labels == label)
            count = min(max(1, round(len(members) * self.held_out)), len(members) - 1)
            chosen[random.permutation(members)[:count]] = True
        return chosen


@dataclass(frozen=True)
class Cases:
    images: Array  # (cases, channels, height, width), bytes or float32
    labels: Array  # int32


@dataclass(frozen=True)
class Contents:
    train: Cases
    validation: Cases | None
    class_names: list[str]
    white: float = 255  # the value of a white pixel, or 0 if the values are not pixels
    is_held_out: bool = False  # the source has no validation cases of its own
    readers: _core.ProcessGroup | None = None  # that decoded it together
