"""The folder of numbered batches that most providers read."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from convnet._common.arguments import Array
from convnet.data.pickles import Fields, text
from convnet.data.provider import Provider, ProviderOptions
from convnet.errors import DataError
from convnet.legacy.compat import DataProvider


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


def check_labels(labels: Array, classes: int, source: Path) -> None:
    wrong = np.flatnonzero(~((labels >= 0) & (labels < classes) & (labels == np.trunc(labels))))
    if wrong.size:
        raise DataError(
            f"{source}: case {wrong[0]} has the label {labels.flat[wrong[0]]}, but the classes are 0 to {classes - 1}"
        )
