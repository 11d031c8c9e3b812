"""Brings the labels of a set that `open_data` has numbered by itself to the numbers that a net has for their names."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from convnet.data.class_names import numbering
from convnet.data.dataset import Dataset
from convnet.data.tasks import CLASSIFY, REGRESS


def are_only_counted(names: Sequence[str]) -> bool:
    return all(name == str(label) for label, name in enumerate(names))


def renumbered(data: Dataset, wanted: Sequence[str]) -> Dataset:
    own, record = list(data._class_names), data._record
    if record is None or not wanted or own == list(wanted):
        return data
    label_of, task = numbering(own, wanted), record.task
    if strangers := [name for name in own if name not in label_of]:
        if not are_only_counted(own) and not are_only_counted(wanted):
            warnings.warn(
                f"the net has no class or target '{strangers[0]}', so the data's are taken in their order; "
                "open the data with classes=net.class_names, or set net.class_names",
                stacklevel=1,
            )
        return data
    places, (images, labels) = [label_of[name] for name in own], data._arrays
    if task.kind == CLASSIFY:
        labels = np.array(places, np.int32)[labels]
    elif task.kind != REGRESS:
        labels, given = np.zeros((len(labels), len(wanted)), labels.dtype), labels
        labels[:, places] = given
    elif len(own) == len(wanted):  # or else the net says what it takes
        order = np.argsort(places).tolist()
        labels = labels[:, order]
        centres, spreads = (tuple(values[place] for place in order) for values in (task.centres, task.spreads))
        task = replace(task, centres=centres, spreads=spreads)
    result = Dataset([images, labels])
    result._record = replace(record, task=task)
    return result
