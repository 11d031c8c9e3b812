"""Images that stay in their files, and are decoded each time that a net takes them. docs/streaming.md has the rules."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from convnet import _core
from convnet._common.arguments import Array
from convnet.errors import DataError

DECODERS = ("auto", "hardware", "hybrid", "host")
_MOST_SAMPLED = 512
_MOST_SAMPLED_VALUES = 128 << 20


@dataclass(frozen=True, eq=False)
class StreamedImages:
    """Stands in for the array of a set's images."""

    core: _core.ImageFiles
    shape: tuple[int, int, int, int]
    dtype: np.dtype[Any]
    read: Callable[[int], Array]  # one image, on the host

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, places: slice) -> Array:
        from concurrent.futures import ThreadPoolExecutor  # only now, to keep `import convnet` quick

        with ThreadPoolExecutor(self.core.threads) as pool:
            return np.stack(list(pool.map(self.read, range(len(self))[places])))

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise DataError("these images are streamed from their files; for an array, open them with stream=False")

    def sample(self) -> Array:
        """Spread evenly over the set."""
        most = min(_MOST_SAMPLED, max(1, _MOST_SAMPLED_VALUES // math.prod(self.shape[1:])))
        return self[:: math.ceil(len(self) / most)]


class Tally(NamedTuple):
    on_gpu: int = 0  # images decoded
    on_host: int = 0
    seconds: float = 0  # that passes took
    seconds_waited: float = 0  # of those, with the steps waiting for images

    @classmethod
    def of(cls, parts: Iterable[StreamedImages]) -> Tally:
        return cls(*map(sum, zip(*(part.core.tally() for part in parts), strict=True)))

    def wait_since(self, earlier: Tally) -> float:
        """As a share of the time."""
        return (self.seconds_waited - earlier.seconds_waited) / (self.seconds - earlier.seconds or 1)
