"""`image`: batches of JPEGs. Worker processes decode them; the GPU crops, flips and adds noise."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from convnet import _core
from convnet._common.arguments import Array, native
from convnet.data.pickles import Fields
from convnet.data.preprocessing import Preprocessing
from convnet.data.provider import ProviderOptions
from convnet.errors import ConfigError, DataError
from convnet.legacy.compat import sub_batches
from convnet.legacy.providers.batch_folder import FolderProvider
from convnet.legacy.providers.decoding import Decoder

_CHANNELS = 3


@dataclass(frozen=True)
class _Decoded:
    pixels: Array  # a row for each image, channels innermost
    sizes: Array  # height and width
    labels: list[list[int]]


class ImageProvider(FolderProvider):
    def __init__(self, options: ProviderOptions) -> None:
        flags = options.flags
        super().__init__(options)
        self._seed = options.seed
        self._ranges = {False: flags.train_batch_range or [], True: flags.test_batch_range or []}
        self._only_batch: dict[bool, _Decoded] = {}
        meta = self._folder.meta
        self._label_offset = int(meta.array("label_offset").item()) if "label_offset" in meta.values else 0
        size = int(meta.array("num_vis").item())
        side = math.isqrt(max(size, 0) // _CHANNELS)
        if side == 0 or _CHANNELS * side * side != size:
            raise DataError(f"'num_vis' in {meta.path} is {size}, which is no square RGB image")
        self._decoder = Decoder(side)
        self._crop = flags.inner_size or side
        if self._crop > side:
            raise ConfigError(f"--inner-size={self._crop} exceeds the images' side of {side}")
        self.inputs = [[_CHANNELS, self._crop, self._crop], [1], [len(self.class_names)]]
        self.preprocessing = Preprocessing(
            (_CHANNELS, side, side),
            crop=self._crop,
            mean=flags.scalar_mean if flags.scalar_mean >= 0 else meta.array("data_mean"),
            random_crop=True,
            random_flip=True,
            color_noise=max(flags.color_noise, 0),
            color_basis=self._color_basis() if flags.color_noise > 0 else None,
        )

    def _color_basis(self) -> Array:
        parts = [native(part, "'color_pca'") for part in self._folder.meta.sequence("color_pca")]
        if [part.size for part in parts] != [3, 9]:
            raise DataError(f"'color_pca' in {self._folder.meta.path} must be 3 deviations and a 3x3 matrix")
        return np.asarray(parts[1].reshape(3, 3) * parts[0].reshape(1, 3))

    def load(self, epoch: int, batch: int, test: bool) -> _core.Dataset:
        decoded = self._take(batch, test)
        random = np.random.default_rng([self._seed, epoch, batch, test])
        counts = np.array([len(labels) for labels in decoded.labels])
        picks = random.integers(np.maximum(counts, 1))
        one = [
            labels[pick] if labels else self._label_offset - 1
            for labels, pick in zip(decoded.labels, picks, strict=True)
        ]
        every = np.zeros((len(counts), len(self.class_names)), np.uint8)
        for case, labels in enumerate(decoded.labels):
            every[case, labels] = 1
        return _core.Dataset([decoded.pixels, np.array(one, np.int32).reshape(-1, 1), every], False, decoded.sizes)

    def _take(self, batch: int, test: bool) -> _Decoded:
        """A range of one batch is decoded once."""
        if self._ranges[test] != [batch]:
            return self._decode(batch, test)
        if test not in self._only_batch:
            self._only_batch[test] = self._decode(batch, test)
        return self._only_batch[test]

    def close(self) -> None:
        self._decoder.close()

    def _decode(self, batch: int, test: bool) -> _Decoded:
        path = self._folder.batch_path(batch)
        jpegs: list[bytes] = []
        names: list[str] = []
        labels: list[list[int]] = []
        for part in map(Fields, sub_batches(path) if path.is_dir() else [path]):
            own_jpegs, own_labels = part.sequence("data"), part.sequence("labels")
            if len(own_jpegs) != len(own_labels) or not all(isinstance(jpeg, bytes) for jpeg in own_jpegs):
                raise DataError(f"{part.path} must hold a list of JPEGs as bytes, and a list of labels for each")
            jpegs += own_jpegs
            names += [f"{part.path}: image {index}" for index in range(len(own_jpegs))]
            labels += [self._labels(given, part.path, index) for index, given in enumerate(own_labels)]
        if not jpegs:
            raise DataError(f"{path} holds no images")
        wanted = self.share(len(jpegs), not test) if self.share else [True] * len(jpegs)
        pixels, sizes = self._decoder.decode(
            [jpeg if read else None for jpeg, read in zip(jpegs, wanted, strict=True)], names
        )
        sizes[~np.array(wanted)] = self._crop
        for name, (height, width) in zip(names, sizes.tolist(), strict=True):
            if min(height, width) < self._crop:
                raise DataError(f"{name} is {width}x{height}, which is smaller than the crop of {self._crop}")
        return _Decoded(pixels, sizes, labels)

    def _labels(self, given: Any, path: Path, index: int) -> list[int]:
        try:
            labels = [
                int(label) + self._label_offset for label in (given if isinstance(given, list) else np.ravel(given))
            ]
        except (TypeError, ValueError, OverflowError):
            raise DataError(f"{path}: the labels of image {index} are not numbers") from None
        if any(not 0 <= label < len(self.class_names) for label in labels):
            raise DataError(
                f"{path}: image {index} has the labels {labels}, but the classes are 0 to {len(self.class_names) - 1}"
            )
        return labels
