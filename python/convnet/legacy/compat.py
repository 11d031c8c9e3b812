"""The base classes and helpers that users' data providers were written against.

While `--data-provider module:Class` imports a module, this one also answers to the originals' names `python_util.data`,
`python_util.util`, `data` and `util`.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from convnet.data.pickles import read_pickle, write_pickle
from convnet.errors import DataError

__all__ = [
    "DataProvider",
    "DataProviderException",
    "LabeledDataProvider",
    "LabeledMemoryDataProvider",
    "MemoryDataProvider",
    "pickle",
    "unpickle",
]

Batch = tuple[int, int, Any]


class DataProviderException(DataError):  # noqa: N818
    pass


def pickle(path: str | os.PathLike[str], value: Any) -> None:
    write_pickle(Path(path), value)


def unpickle(path: str | os.PathLike[str]) -> Any:
    """Through the allow-list. Python 2's strings become `str` if they are UTF-8, which a JPEG never is."""
    return read_pickle(Path(path), DataError, decode_strings=True)


def natural_order(name: str) -> list[tuple[str, int]]:
    return [(words, int(digits or -1)) for words, digits in re.findall(r"(\D*)(\d*)", name)]


class DataProvider:
    registered: ClassVar[dict[str, type[DataProvider]]] = {}

    def __init__(
        self,
        data_dir: str,
        batch_range: list[int] | None = None,
        init_epoch: int = 1,
        init_batchnum: int | None = None,
        dp_params: dict[str, Any] | None = None,
        test: bool = False,
    ) -> None:
        self.data_dir = data_dir
        self.batch_range = self.get_batch_nums(data_dir) if batch_range is None else batch_range
        self.batch_idx = self.batch_range.index(init_batchnum) if init_batchnum in self.batch_range else 0
        self.curr_epoch = init_epoch
        self.curr_batchnum = self.batch_range[self.batch_idx]
        self.dp_params = dp_params or {}
        self.test = test
        self.batch_meta = self.get_batch_meta(data_dir)
        self.data_dic: Any = None

    def get_next_batch(self) -> Batch:
        if self.data_dic is None or len(self.batch_range) > 1:
            self.data_dic = self.get_batch(self.curr_batchnum)
        return self._advance_from(self.data_dic)

    def _advance_from(self, data: Any) -> Batch:
        current = (self.curr_epoch, self.curr_batchnum, data)
        self.advance_batch()
        return current

    def get_data_dims(self, idx: int = 0) -> int:
        return int(self.batch_meta["num_vis"]) if idx == 0 else 1

    def advance_batch(self) -> None:
        self.batch_idx = self.get_next_batch_idx()
        self.curr_batchnum = self.batch_range[self.batch_idx]
        if self.batch_idx == 0:
            self.curr_epoch += 1

    def get_next_batch_idx(self) -> int:
        return (self.batch_idx + 1) % len(self.batch_range)

    def get_next_batch_num(self) -> int:
        return self.batch_range[self.get_next_batch_idx()]

    def get_data_file_name(self, batchnum: int | None = None) -> str:
        return str(Path(self.data_dir) / f"data_batch_{self.curr_batchnum if batchnum is None else batchnum}")

    def get_batch(self, batch_num: int) -> Any:
        """A folder of sub-batches gives a list of dicts; the files `.1`, `.2`... are joined into one."""
        path = Path(self.get_data_file_name(batch_num))
        if path.is_dir():
            return [unpickle(part) for part in sub_batches(path)]
        if not Path(f"{path}.1").exists():
            return unpickle(path)
        joined, number = unpickle(f"{path}.1"), 2
        while Path(f"{path}.{number}").exists():
            self._join_batches(joined, unpickle(f"{path}.{number}"))
            number += 1
        return joined

    def _join_batches(self, main_batch: dict[str, Any], sub_batch: dict[str, Any]) -> None:
        main_batch["data"] = np.concatenate([main_batch["data"], sub_batch["data"]])
        if "labels" in main_batch:
            labels = np.asarray(main_batch["labels"])
            axis = 1 if labels.ndim == 2 and len(labels) == 1 else 0
            main_batch["labels"] = np.concatenate([labels, sub_batch["labels"]], axis)

    @staticmethod
    def get_batch_meta(data_dir: str) -> Any:
        return unpickle(Path(data_dir) / "batches.meta")

    @staticmethod
    def get_batch_filenames(data_dir: str) -> list[str]:
        names = (entry.name for entry in Path(data_dir).iterdir())
        return sorted((name for name in names if re.fullmatch(r"data_batch_\d+(\.\d+)?", name)), key=natural_order)

    @staticmethod
    def get_batch_nums(data_dir: str) -> list[int]:
        return sorted({natural_order(name)[0][1] for name in DataProvider.get_batch_filenames(data_dir)})

    @staticmethod
    def get_num_batches(data_dir: str) -> int:
        return len(DataProvider.get_batch_nums(data_dir))

    @staticmethod
    def register_data_provider(name: str, description: str, provider: type[DataProvider]) -> None:
        """After this, `module:name` finds the class."""
        if name in DataProvider.registered:
            raise DataProviderException(f"the data provider '{name}' is already registered")
        DataProvider.registered[name] = provider


def sub_batches(folder: Path) -> list[Path]:
    """Without the hidden files that file managers leave."""
    return sorted(
        (part for part in folder.iterdir() if not part.name.startswith(".")), key=lambda part: natural_order(part.name)
    )


class LabeledDataProvider(DataProvider):
    def get_num_classes(self) -> int:
        return len(self.batch_meta["label_names"])


class MemoryDataProvider(DataProvider):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.data_dic = [self.get_batch(number) for number in self.batch_range]

    def get_next_batch(self) -> Batch:
        return self._advance_from(self.data_dic[self.batch_idx])


class LabeledMemoryDataProvider(MemoryDataProvider, LabeledDataProvider):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        for batch in self.data_dic:
            batch["labels"] = np.asarray(batch["labels"], np.float32).reshape(-1, 1)
