"""Labelled images from files, folders, names or arrays."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from convnet import _core
from convnet._common.arguments import (
    LARGEST_IMAGE_SIDE,
    MOST_CHANNELS,
    Array,
    ShapeLike,
    Unset,
    host_array,
    in_brief,
    in_order,
    pair,
    whole,
)
from convnet._common.config import PathLike
from convnet._common.progress import printable
from convnet.data.cases import Contents, Request
from convnet.data.dataset import Dataset
from convnet.data.record import FITS, DataRecord
from convnet.data.streamed import DECODERS, StreamedImages, Tally
from convnet.data.tasks import KINDS, SEGMENT, Task, ignored_values_in
from convnet.errors import ConfigError, DataError


class LabelledImages:
    """What `open_data` gives. `train` and `validation` are for `Net.fit` and `Net.evaluate`.

    `task` is for `Net`. For regression, `class_names` are those of the targets.
    """

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._world: _core.ProcessGroup | None = None  # set only where all its ranks ask for the moments
        train, tests = contents.train, contents.validation
        self.train = Dataset([train.images, train.labels])
        self.validation = None if tests is None else Dataset([tests.images, tests.labels])
        self.class_names = list(contents.class_names)
        self.shape: tuple[int, int, int] = train.images.shape[1:]
        self.task = contents.task.kind
        parts = [train] if tests is None or tests is train else [train, tests]
        self._streamed = [part.images for part in parts if isinstance(part.images, StreamedImages)]
        for part in (self.train, self.validation or self.train):
            part._record = DataRecord(contents.scale, contents.fit, contents.task)
            part._class_names = () if self.task == SEGMENT else tuple(self.class_names)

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

        images = self._contents.train.images
        measured = images.sample() if isinstance(images, StreamedImages) else images
        return channel_moments(measured, self._world or _core.ProcessGroup.alone())

    @property
    def streaming(self) -> dict[str, float] | None:
        """None unless the images are streamed. The numbers decoded so far, and the share of the time spent waiting."""
        if not self._streamed:
            return None
        tally = Tally.of(self._streamed)
        return {"on_gpu": tally.on_gpu, "on_host": tally.on_host, "data_wait": tally.wait_since(Tally())}

    def _summary(self) -> str:
        tests = f"{len(self.validation or ()):,} {'held out ' * self._contents.is_held_out}to validate"
        shape = "x".join(map(str, self.shape))
        passed_over = "".join(f"; passed over {note}" for note in self._contents.passed_over)
        return printable(
            f"{len(self.train):,} images to train and {tests}, of {shape}, "
            + self._contents.task.describe(self.class_names)
            + passed_over
        )

    def _offer_earlier_split(self, read: Callable[[], Contents]) -> None:
        """For a net that the first release trained, which must not be tested on its training images."""
        earlier = cache(lambda: LabelledImages(read()))
        self.train._by_position = lambda: earlier().train
        if self.validation is not None:
            self.validation._by_position = lambda: earlier().validation or earlier().train


def open_data(
    source: PathLike | Sequence[Any] | Mapping[str, Any],
    *,
    image_size: ShapeLike | None = None,
    classes: int | Sequence[str] | None = None,
    held_out: float = Unset(0.1),
    skip_broken: bool = False,
    parallel: bool = True,
    fit: str | None = None,
    channels: int | None = None,
    labels: PathLike | None = None,
    target: str | Sequence[str] | None = None,
    task: str | None = None,
    stream: bool | None = None,
    decoder: str = "auto",
    ignore_label: int | str = "auto",
) -> LabelledImages:
    """Opens class folders, tar shards, CIFAR, IDX or .npz files, a set known by name, or arrays. See docs/data.md.

    Arrays are `(images, labels)`, or a dict with the keys of an .npz file. Image files are brought to `image_size`, a
    side or (height, width), by `fit`: "crop", "pad" or "stretch". `classes` fixes their number, or their names and
    order, as those of a trained net. Where the source has no validation part, the share `held_out` becomes one. With
    `skip_broken`, an unreadable image or a label out of range gives a warning and is left out.

    `labels` is a CSV or TSV file with a row for each image of the folder, and `target` its column or columns to learn.
    `task` is "classify", "multilabel", "regress" or "segment"; by default the labels decide. `ignore_label` is the
    value in masks of pixels that do not count: a number, "#rrggbb" or "none". They get the label 255.

    With `stream`, and by default if they are many, image files are decoded as a net takes them. `decoder` is then
    "auto", "hardware", "hybrid" or "host"; see docs/streaming.md.

    Under mpirun, srun or torchrun every rank makes this call, and they share the decoding of class folders, unless
    `parallel` is false.
    """
    from convnet.data import arrays, npz, recognition  # only now, to keep `import convnet` quick

    if not (isinstance(held_out, int | float | np.floating) and 0 <= held_out < 1):
        raise ConfigError(f"held_out must be at least 0 and below 1, not {held_out!r}")
    size = None if image_size is None else pair(image_size, "image_size", least=1)
    for side in size or ():
        whole(side, "image_size", least=1, most=LARGEST_IMAGE_SIDE)
    if fit not in (None, *FITS):
        raise ConfigError(f"fit must be one of {', '.join(FITS)}, not {fit!r}")
    channels = None if channels is None else whole(channels, "channels", least=1, most=MOST_CHANNELS)
    if np.iterable(classes):
        classes = [str(name) for name in in_order(classes, "classes")]
    elif classes is not None:
        classes = whole(classes, "classes", least=1, most=arrays.MOST_CLASSES)
    if task not in (None, "auto", *KINDS):
        raise ConfigError(f"task must be one of auto, {', '.join(KINDS)}, not {task!r}")
    if decoder not in DECODERS:
        raise ConfigError(f"decoder must be one of {', '.join(DECODERS)}, not {decoder!r}")
    if labels is not None and not isinstance(labels, str | os.PathLike):
        raise ConfigError(f"labels is the path of a CSV or TSV file, not {in_brief(labels)}")
    columns = str(target).split(",") if isinstance(target, str | int) else () if target is None else target
    request = replace(
        Request(None, classes, held_out, skip_broken, False, parallel, size, channels, fit),
        labels=None if labels is None else Path(labels).expanduser(),
        targets=[str(name).strip() for name in columns],
        task=Task(task) if task in KINDS else None,
        stream=None if stream is None else bool(stream),
        decoder=decoder,
        ignored=ignored_values_in(ignore_label),
    )
    if isinstance(source, str | os.PathLike):
        contents = recognition.read_source(source, request)
    elif labels is not None or target is not None:
        raise ConfigError("labels and target are for a folder of image files")
    else:
        if isinstance(source, list | tuple) and len(source) == 2:
            source = {"x": source[0], "y": source[1]}
        if not isinstance(source, Mapping):
            kind = type(source).__name__
            raise DataError(f"expected a path, a name, (images, labels) or a dict of arrays, not {kind}")
        named = {str(key): values for key, values in source.items()}
        contents = npz.from_named(named, lambda key: host_array(named[key], f"'{key}'"), "the data", request)
        request.count_left_out()
    data = LabelledImages(contents)
    _warn_of_idle_options(data, request)
    if data.task == SEGMENT and task is None:
        warnings.warn("this is taken for images with masks, and not for classes; task='segment' says so", stacklevel=2)
    if (
        isinstance(source, str | os.PathLike)
        and contents.train.names
        and contents.is_held_out
        and held_out
        and contents.task == Task()
    ):
        path = source
        data._offer_earlier_split(lambda: recognition.read_source(path, replace(request, by_position=True)))
    return data


def _warn_of_idle_options(data: LabelledImages, request: Request) -> None:
    contents, idle = data._contents, []
    if not contents.train.names:
        given = {"image_size": request.image_size not in (None, data.shape[1:]), "fit": request.fit is not None}
        given["stream"] = bool(request.stream)
        given["channels"] = request.channels not in (None, data.shape[0])
        idle += [
            f"{name} has no effect on arrays, which stay {data.shape}" for name, is_idle in given.items() if is_idle
        ]
    if request.ignored is not None and data.task != SEGMENT:
        idle.append("ignore_label has no effect, since the labels are not masks")
    if request.decoder != "auto" and not data._streamed:
        idle.append("decoder has no effect, since the images are not streamed")
    if not contents.is_held_out and request.held_out and not isinstance(request.held_out, Unset):
        idle.append("held_out has no effect, since the data has a part for tests")
    if isinstance(request.classes, int) and request.classes != len(data.class_names):
        idle.append(f"classes={request.classes} has no effect, since the data names {len(data.class_names)}")
    for message in idle:
        warnings.warn(message, stacklevel=3)
