"""`auto`: data whose format is recognised from --data-path. Each part is one batch, which training shuffles."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from convnet import _core
from convnet._common import hooks
from convnet._common.arguments import image_shape
from convnet.data.cases import Request
from convnet.data.labelled_images import LabelledImages
from convnet.data.preprocessing import Preprocessing
from convnet.data.provider import Provider, ProviderOptions
from convnet.data.recipe import preprocessing_for
from convnet.data.recognition import read_source
from convnet.distributed import joining
from convnet.errors import ConfigError, DataError

RECOGNISED = "auto"


class RecognisedProvider(Provider):
    """A new net is fitted to the data. For a stored net, the data is fitted to it."""

    def __init__(self, options: ProviderOptions) -> None:
        flags, stored = options.flags, options.stored
        shape = None if flags.image_size is None else (3, flags.image_size, flags.image_size)
        if stored is not None:
            self.inputs = stored.graph().inputs
            if stored.preprocessing is not None:
                self.preprocessing = Preprocessing._from_core(stored.preprocessing)
            sides = self.preprocessing.shape if self.preprocessing else self.inputs[0]
            shape = image_shape(sides, "the net's input") if len(sides) == 3 else None
        request = Request(
            shape,
            options.classes,
            flags.held_out,
            flags.skip_broken,
            only_tests=flags.test_only,
            parallel=joining.current() is not None,
        )
        contents = read_source(flags.data_path, request)
        self._data = LabelledImages(contents)
        self._data._world = contents.readers
        self.class_names, self.white, self.summary = contents.class_names, contents.white, self._data._summary()
        if contents.validation is not None:
            self.tested_on = "held-out images" if contents.is_held_out else "validation images"
        else:
            self.tested_on = "images" if flags.test_only else "training images"
        if stored is None:
            self._fit_net(options)
        elif shape is not None and math.prod(shape) != math.prod(self._data.shape):
            raise DataError(f"{flags.data_path} has images of {self._data.shape}, but the net takes {shape}")

    def _fit_net(self, options: ProviderOptions) -> None:
        flags, shape = options.flags, self._data.shape
        if "image_size" in flags.given and shape[1:] != (flags.image_size,) * 2:
            raise ConfigError(f"--image-size resizes only image files, and {flags.data_path} holds arrays of {shape}")
        self.preprocessing = preprocessing_for(self._data, vars(flags), flags.given)
        self.inputs = [[shape[0], *self.preprocessing._to_core().fields()["crop"]], [1]]

    def source(self, train: Sequence[int], test: Sequence[int]) -> AbstractContextManager[_core.DataSource]:
        return nullcontext(_core.ArraySource(self.load(1, 1, False), self.load(1, 1, True), batch=1))

    def load(self, epoch: int, batch: int, test: bool) -> _core.Dataset:
        return ((self._data.validation if test else None) or self._data.train)._core


def make_provider(name: str, options: ProviderOptions) -> Provider:
    """`name` is the value of --data-provider."""
    return RecognisedProvider(options) if name == RECOGNISED else hooks.make_old_provider(name, options)
