"""Labelled images from files, folders, names or arrays."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from convnet import _core
from convnet._common.arguments import LARGEST_IMAGE_SIDE, Array, host_array, whole
from convnet._common.config import PathLike
from convnet.data.cases import Contents, Request
from convnet.data.dataset import Dataset
from convnet.errors import ConfigError, DataError


class LabelledImages:
    """What `open_data` gives. `train` and `validation` are for `Net.fit` and `Net.evaluate`."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._world: _core.ProcessGroup | None = None  # set only where all its ranks ask for the moments
        train, tests = contents.train, contents.validation
        self.train = Dataset([train.images, train.labels])
        self.validation = None if tests is None else Dataset([tests.images, tests.labels])
        self.class_names = list(contents.class_names)
        self.shape: tuple[int, int, int] = train.images.shape[1:]

    def __repr__(self) -> str:
        return f"<convnet.LabelledImages: {self._summary()}>"

    @property
    def mean(self) -> Array:
        """Of each channel of the training images, on the scale that they are stored on."""
        return self._moments[0].copy()

    @property
    def std(self) -> Array:
        """Likewise. It is 1 for a channel that never changes, so it can always be divided by."""
        return self._moments[1].copy()

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        from convnet.data.moments import channel_moments

        return channel_moments(self._contents.train.images, self._world or _core.ProcessGroup.alone())

    def _summary(self) -> str:
        tests = f"{len(self.validation or ()):,} {'held out ' * self._contents.is_held_out}to validate"
        shape = "x".join(map(str, self.shape))
        return f"{len(self.train):,} images to train and {tests}, of {shape}, in {len(self.class_names)} classes"


def open_data(
    source: PathLike | Sequence[Any] | Mapping[str, Any],
    *,
    image_size: int | None = None,
    classes: int | Sequence[str] | None = None,
    held_out: float = 0.1,
    skip_broken: bool = False,
    parallel: bool = True,
) -> LabelledImages:
    """Opens class folders, CIFAR, IDX or .npz files, a set known by name, or arrays. docs/data.md has the formats.

    Arrays are `(images, labels)`, or a dict with the keys of an .npz file. Image files are brought to squares of
    `image_size`. `classes` fixes their number, or their names and order, as those of a trained net. Where the source
    has no validation part, the share `held_out` of each class becomes one. With `skip_broken`, an unreadable image or
    a label out of range gives a warning and is left out.

    Under mpirun, srun or torchrun every rank makes this call, and they share the decoding of class folders, unless
    `parallel` is false.
    """
    from convnet.data import arrays, npz, recognition  # only now, to keep `import convnet` quick

    if not (isinstance(held_out, int | float) and 0 <= held_out < 1):
        raise ConfigError(f"held_out must be at least 0 and below 1, not {held_out!r}")
    side = None if image_size is None else whole(image_size, "image_size", least=1, most=LARGEST_IMAGE_SIDE)
    if isinstance(classes, Sequence) and not isinstance(classes, str):
        classes = [str(name) for name in classes]
    elif classes is not None:
        classes = whole(classes, "classes", least=1, most=arrays.MOST_CLASSES)
    request = Request(None if side is None else (3, side, side), classes, held_out, skip_broken, parallel=parallel)
    if isinstance(source, str | os.PathLike):
        return LabelledImages(recognition.read_source(source, request))
    if isinstance(source, list | tuple) and len(source) == 2:
        source = {"x": source[0], "y": source[1]}
    if not isinstance(source, Mapping):
        raise DataError(f"expected a path, a name, (images, labels) or a dict of arrays, not {type(source).__name__}")
    named = {str(key): values for key, values in source.items()}
    return LabelledImages(npz.from_named(named, lambda key: host_array(named[key], f"'{key}'"), "the data", request))
