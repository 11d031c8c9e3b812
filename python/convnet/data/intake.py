"""From data in any form that a Net's methods take, to what the library's net does."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convnet import _core
from convnet._common.arguments import Array
from convnet.data.dataset import Dataset, images_in, record_of, to_core, with_targets_for
from convnet.data.loose_images import loose_images, stacked
from convnet.data.minibatches import are_minibatches, each_minibatch, joined, length_of
from convnet.data.record import DataRecord
from convnet.data.renumbering import are_only_counted, renumbered
from convnet.data.scale_slips import warn_of_images, warn_of_moments
from convnet.data.tasks import REGRESS
from convnet.errors import DataError

_READY_TYPES = (np.dtype(np.uint8), np.dtype(np.float32))


def image_shapes_of(net: _core.Net) -> list[list[list[int]]]:
    """For each input, the image shapes that the net takes there: its own, and that before the crop."""
    shapes = [[shape] if len(shape) == 3 else [] for shape in net.graph.inputs]
    if preprocessing := net.preprocessing():
        fields = preprocessing.fields()
        shapes[0].append(list(fields["shape"]))
        for own in shapes[1:]:  # masks
            own += [[shape[0], *fields["shape"][1:]] for shape in own if shape[1:] == list(fields["crop"])]
    return shapes


@dataclass(frozen=True)
class Intake:
    net: _core.Net
    image_shapes: Sequence[Sequence[Sequence[int]]]

    def record(self) -> DataRecord:
        return DataRecord.read(self.net.flags(), is_trained=self.net.history_lengths()[0] > 0)

    def are_minibatches(self, data: Any) -> bool:
        if isinstance(data, np.ndarray):
            return False
        return are_minibatches(data, [math.prod(shape) for shape in (self.net.graph.inputs[0], *self.image_shapes[0])])

    def class_names(self) -> list[str]:
        """Without a copy of the history, which grows with every call."""
        return self.net.record_since(*self.net.history_lengths()).class_names

    def set_class_names(self, names: Iterable[str]) -> None:
        record = self.net.record()
        record.class_names = list(names)
        self.net.set_record(record)

    def dataset(
        self, data: Any, reused: bool = False, record: DataRecord | None = None, renumbers: bool = True
    ) -> _core.Dataset:
        record = record or self.record()
        if isinstance(data, Dataset) and data._by_position is not None and record.by_position:
            data = data._by_position()
        if renumbers and isinstance(data, Dataset) and data._class_names:
            data = renumbered(data, self.class_names())
        if record.task.kind == REGRESS:
            data = with_targets_for(data, record.task)
        converted = to_core(data, self.image_shapes, reused, self.net.device)
        warn_of_images(self.net, images_in(data), record)
        return converted

    def training_set(self, data: Any, reused: bool = False) -> _core.Dataset:
        """The net keeps how its first was read, so that files are later read alike."""
        if (record := self.record()).is_settled:
            return self.dataset(data, reused, record)
        names = data._class_names if isinstance(data, Dataset) else ()
        if not record.by_position:
            data = renumbered(data, self.class_names()) if names else data
            record = record_of(data, self.net.preprocessing(), record.task)
        training = self.dataset(data, reused, record, renumbers=record.by_position)
        self.net.check(training)
        warn_of_moments(self.net, images_in(data), record.scale)
        if not are_only_counted(names) and not self.class_names():
            self.set_class_names(names)
        self.net.set_flags(replace(record, is_settled=True).added_to(self.net.flags()))
        return training

    def test_set(self, data: Any) -> _core.Dataset:
        """In one piece, to go with arrays to train on."""
        return self.dataset(joined(data) if self.are_minibatches(data) else data, reused=True)

    def minibatch_source(self, data: Any, validation: Any, epochs: int) -> _core.DataSource:
        if epochs > 1 and any(isinstance(each, Iterator) for each in (data, validation)):
            raise DataError("a generator lasts for one epoch; pass a list or a DataLoader, or call fit for each epoch")

        def passes(over: Any, convert: Callable[[Any], _core.Dataset]) -> Iterator[_core.Dataset | None]:
            while True:
                yield from map(convert, self._parts(over))
                yield None

        training, tests = passes(data, self.training_set), passes(validation, self.dataset)
        return _core.MinibatchSource(
            lambda test: next(tests if test else training), length_of(data), validation is not None
        )

    def costs(self, data: Any, multiview: bool = False) -> _core.CostReport:
        reports = (self.net.evaluate(self.dataset(part), multiview) for part in self._parts(data))
        return sum(reports, _core.CostReport([], 0))

    def outputs(self, data: Any, node: int, multiview: bool) -> Array:
        results = [self.net.features(part, node, multiview) for part in self._queries(data)]
        return results[0] if len(results) == 1 else np.concatenate(results)

    def _parts(self, data: Any) -> Iterable[Any]:
        return each_minibatch(data) if self.are_minibatches(data) else [data]

    def _is_ready(self, data: Any) -> bool:
        """Whether it is images as the library takes them. Looking further would take as long as a small net."""
        if type(data) is not np.ndarray or data.ndim < 2 or data.size == 0 or not data.flags.carray:
            return False
        case = list(data.shape[1:])
        is_of_images = any(case in (shape, [math.prod(shape)]) for shape in self.image_shapes[0])
        return is_of_images and any(data.dtype is each for each in _READY_TYPES)

    def _queries(self, data: Any) -> Iterator[_core.Dataset]:
        if self._is_ready(data):
            warn_of_images(self.net, data, self.record())
            return iter([_core.Dataset([data.reshape(len(data), -1)], False)])
        data = list(data) if isinstance(data, Iterator) else data  # as Path.glob() gives
        images = loose_images(data, self.net.graph.inputs, self.image_shapes[0])
        if images is None:
            return (self.dataset(part, renumbers=False) for part in self._parts(data))
        preprocessing = self.net.preprocessing()
        if (stack := stacked(images, self.image_shapes[0], preprocessing is not None)) is not None:
            return map(self.dataset, [stack])
        from convnet.data.queries import batches_of, form_of, refuse  # Pillow is slow to import

        return (batch for _, batch in batches_of(images, form_of(preprocessing, self.record()), refuse))
