"""`cifar` and `cifar-cropped`: small images that stay on the GPU as bytes, and are cropped and flipped there."""

import math

import numpy as np

from convnet import _core
from convnet._common.arguments import whole
from convnet.data.pickles import Fields
from convnet.data.preprocessing import TEN_VIEWS, Preprocessing
from convnet.data.provider import ProviderOptions
from convnet.errors import ConfigError, DataError
from convnet.legacy.providers.batch_folder import FolderProvider, check_labels

_CHANNELS = 3
_NINE_VIEWS = tuple((y, x, False) for y in range(3) for x in range(3))


class CifarProvider(FolderProvider):
    def __init__(self, options: ProviderOptions, cropped: bool) -> None:
        super().__init__(options)
        self._batches: dict[int, _core.Dataset] = {}
        mean = self._folder.meta.array("data_mean")
        self._size = mean.size
        side = math.isqrt(mean.size // _CHANNELS)
        if mean.size == 0 or _CHANNELS * side * side != mean.size:
            raise DataError(f"'data_mean' in {self._folder.meta.path} has {mean.size} values: no square RGB image")
        flags = options.flags
        if cropped:
            crop = side - 2 * whole(flags.crop_border, "--crop-border", most=(side - 1) // 2)
        else:
            crop = flags.inner_size or side
        if crop > side:
            raise ConfigError(f"--inner-size={crop} exceeds the images' side of {side}")
        # cuda-convnet's plain provider gave the images as they were stored.
        augments = cropped or options.dialect != "v1" or crop < side
        self.inputs = [[_CHANNELS, crop, crop], [1]]
        self.preprocessing = Preprocessing(
            (_CHANNELS, side, side),
            crop=crop,
            mean=mean,
            shift=flags.pixel_shift if flags.scalar_mean < 0 else -flags.scalar_mean,
            random_crop=augments,
            random_flip=augments,
            even_border=True,
            views=() if not augments else _NINE_VIEWS if options.dialect == "v2" and not cropped else TEN_VIEWS,
        )

    def load(self, epoch: int, batch: int, test: bool) -> _core.Dataset:
        if batch not in self._batches:
            self._batches[batch] = self._read(Fields(self._folder.batch_path(batch)))
        return self._batches[batch]

    def _read(self, batch: Fields) -> _core.Dataset:
        images, labels = batch.array("data"), batch.array("labels").reshape(-1, 1)
        if images.shape == (self._size, len(labels)):
            images = np.ascontiguousarray(images.T)
        elif images.shape != (len(labels), self._size):
            raise DataError(f"'data' in {batch.path} has shape {images.shape}, not ({self._size}, {len(labels)})")
        check_labels(labels, len(self.class_names), batch.path)
        return _core.Dataset([images, labels], stays_on_device=True)
