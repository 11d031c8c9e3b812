"""What every provider offers, and the folder of batches that most of them read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from convnet import _core
from convnet._arguments import Array, native
from convnet._pickles import read_pickle, text
from convnet.compat import DataProvider
from convnet.errors import DataError
from convnet.preprocessing import Preprocessing


@dataclass(frozen=True)
class ProviderOptions:
    flags: Any  # each flag of the run, as an attribute under its stored name
    dialect: str
    input_count: int  # that the net reads
    seed: int
    next_position: tuple[int, int | None] = (1, None)  # the epoch and batch that training starts at
    classes: int | list[str] | None = None  # that the net has fixed
    stored: _core.Snapshot | None = None  # that the net comes from


class Provider(ABC):
    inputs: list[list[int]]  # the shape of each dataIdx
    class_names: list[str]
    preprocessing: Preprocessing | None = None
    white: float = 255  # the stored value of a white pixel, or 0 if the values are not pixels
    summary = ""  # of the data, for the log
    tested_on = "test images"

    # Among several ranks: from a batch's size and whether it is for training, to the cases whose images are read.
    share: Callable[[int, bool], list[bool]] | None = None

    @abstractmethod
    def load(self, epoch: int, batch: int, test: bool) -> _core.Dataset: ...

    def check_present(self, batches: Sequence[int]) -> None:  # noqa: B027
        """Reports a missing batch before the run starts, and not hours into it."""

    def meta(self) -> dict[str, Any]:
        return {}

    def close(self) -> None:  # noqa: B027
        """Stops reading ahead."""

    def pictures(self, data: _core.Dataset) -> Array:
        """The centres of the images, as (cases, height, width, 3) from 0 to 1."""
        if self.preprocessing is None:
            raise DataError("this data provider has no pictures to show")
        (down, across), rows, sizes = self.preprocessing._to_core().fields()["crop"], data.input(0), data.image_sizes()
        if sizes is None:
            images = list(rows.reshape(-1, *self.preprocessing.shape).transpose(0, 2, 3, 1))
        else:
            images = [
                row[: 3 * height * width].reshape(height, width, 3)
                for row, (height, width) in zip(rows, sizes, strict=True)
            ]
        crops = np.stack([x[(len(x) - down) // 2 :, (x.shape[1] - across) // 2 :][:down, :across] for x in images])
        colours = crops[..., :3] if crops.shape[3] >= 3 else crops[..., :1].repeat(3, axis=3)
        return np.asarray(colours / np.float32(self.white or 1), np.float16)


class BatchFolder:
    """`batches.meta` and `data_batch_<N>`."""

    def __init__(self, path: str | None) -> None:
        if not path:
            raise DataError("this provider needs --data-path, the folder that holds batches.meta")
        self.path = Path(path).expanduser()
        if not self.path.is_dir():
            raise DataError(f"--data-path: there is no folder {self.path}")
        self.meta = Fields(self.path / "batches.meta")

    def batch_path(self, number: int) -> Path:
        return self.path / f"data_batch_{number}"

    def check_present(self, batches: Sequence[int]) -> None:
        present = DataProvider.get_batch_nums(str(self.path))
        if missing := sorted(set(batches) - set(present)):
            found = f"{len(present)} batches, from {present[0]} to {present[-1]}" if present else "no batches"
            raise DataError(f"{self.batch_path(missing[0])} is missing; the folder has {found}")

    def class_names(self) -> list[str]:
        return [text(name) for name in self.meta.sequence("label_names")]


class FolderProvider(Provider):
    def __init__(self, options: ProviderOptions) -> None:
        self._folder = BatchFolder(options.flags.data_path)
        self.class_names = self._folder.class_names()

    def meta(self) -> dict[str, Any]:
        return dict(self._folder.meta.values)

    def check_present(self, batches: Sequence[int]) -> None:
        self._folder.check_present(batches)


class Fields:
    """The dict in a pickle, with errors that name the file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.values = read_pickle(path, DataError)
        if not isinstance(self.values, dict):
            raise DataError(f"{path} must hold a dict, not {type(self.values).__name__}")

    def get(self, key: str) -> Any:
        if key not in self.values:
            raise DataError(f"{self.path} has no '{key}'; it has {', '.join(map(str, self.values))}")
        return self.values[key]

    def sequence(self, key: str) -> list[Any]:
        if not isinstance(self.get(key), list | tuple | np.ndarray) or np.isscalar(self.get(key)):
            raise DataError(f"'{key}' in {self.path} must be a list")
        return list(self.get(key))

    def array(self, key: str) -> Array:
        return native(self.get(key), f"'{key}' in {self.path}")


def check_labels(labels: Array, classes: int, source: Path) -> None:
    wrong = np.flatnonzero(~((labels >= 0) & (labels < classes) & (labels == np.trunc(labels))))
    if wrong.size:
        raise DataError(
            f"{source}: case {wrong[0]} has the label {labels.flat[wrong[0]]}, but the classes are 0 to {classes - 1}"
        )
