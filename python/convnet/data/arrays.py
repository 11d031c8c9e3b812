"""From arrays of any type and layout to checked cases."""

import warnings
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from convnet._common.arguments import Array
from convnet.data.array_targets import checked_targets, kind_of, settled_masks, target_names
from convnet.data.axes import channels_first
from convnet.data.cases import Cases, Contents, Request
from convnet.data.class_names import as_number, numbering
from convnet.data.scales import Scale, depth_of
from convnet.data.storage import case_runs, join, runs
from convnet.data.tasks import CLASSIFY, SEGMENT, Task
from convnet.errors import DataError

MOST_CLASSES = 1_000_000
_MOST_RATIO_OF_RANGES = 16


@dataclass(frozen=True)
class Part:
    """The images and labels of one file, as they are stored."""

    name: str
    images: Array
    labels: Array


def _one_label_a_case(part: Part) -> Array:
    labels, cases = part.labels, len(part.images)
    if labels.dtype.kind in "OT" and all(isinstance(label, str) for label in labels.flat):  # as pandas keeps text
        labels = np.array(labels.tolist())
    is_one_hot = labels.ndim == 2 and len(labels) == cases and labels.shape[1] > 1 and labels.dtype.kind in "biuf"
    if is_one_hot and ((labels == 0) | (labels == 1)).all() and (labels.sum(axis=1) == 1).all():
        return np.asarray(labels.argmax(axis=1))
    if labels.size != cases or labels.dtype.kind not in "biufSU":
        raise DataError(f"{part.name}: {cases} images need one label each, not {labels.dtype} of {labels.shape}")
    return np.char.decode(labels, errors="replace").ravel() if labels.dtype.kind == "S" else labels.ravel()


def _class_names(parts: Sequence[Part], own: Sequence[str] | None, request: Request) -> list[str]:
    if isinstance(request.classes, Sequence):
        return list(request.classes)
    if own is not None:
        return list(own)
    labels = np.concatenate([part.labels for part in parts])
    if labels.dtype.kind == "U":
        return [str(name) for name in np.unique(labels)]
    count = request.classes or 1 + int(labels[labels < MOST_CLASSES].max(initial=0))
    if not request.classes and count > 2 * len(np.unique(labels)):
        part = next(part for part in parts if (part.labels >= count - 1).any())
        warnings.warn(
            f"{part.name}: case {np.argmax(part.labels >= count - 1)} has the label {count - 1}, which makes {count} "
            "classes, most of them with no case",
            stacklevel=1,
        )
    return [str(label) for label in range(count)]


def _as_names(part: Part, own: Sequence[str] | None, wanted: Sequence[str]) -> Part:
    """Labels that are numbers become names where the net may number the same classes in another way."""
    if part.labels.dtype.kind == "U" or list(own or ()) == list(wanted):
        return part
    labels = part.labels.tolist()
    if own is None:  # folders named 0 to 10 are numbered in the order of their names
        if not set(labels) <= set(map(as_number, wanted)):
            return part
        return replace(part, labels=np.array([str(int(label)) for label in labels]))
    if not numbering(own, wanted):
        if list(wanted) != [str(label) for label in range(len(wanted))]:
            warnings.warn(f"{part.name}: none of its classes has a name of the net's; taking their order", stacklevel=1)
        return part
    name_of = dict(enumerate(own))
    return replace(part, labels=np.array([name_of.get(label, str(label)) for label in labels]))


def _warn_of_spare_names(parts: Sequence[Part], names: Sequence[str]) -> None:
    """One name too many at the front would give every label the wrong name."""
    used = 1 + max(int(part.labels.max()) for part in parts)
    if 0 < used < len(names):
        warnings.warn(
            f"{parts[0].name}: there are {len(names)} class names, but no label is above {used - 1}; so label 0 is "
            f"'{names[0]}', and '{names[-1]}' has no case",
            stacklevel=1,
        )


def _warn_of_other_scales(parts: Sequence[Part]) -> None:
    ranges = []
    for part in parts:
        first = next(case_runs(part.images))
        values = part.images[first][part.labels[first] >= 0]
        if values.size and (low := float(values.min())) < (high := float(values.max())):
            ranges.append((high - low, f"{part.name} has values from {low:g} to {high:g}"))
    if ranges and max(ranges)[0] > _MOST_RATIO_OF_RANGES * min(ranges)[0]:
        warnings.warn(f"{max(ranges)[1]}, but {min(ranges)[1]}; they should be on one scale", stacklevel=1)


def _numbered(part: Part, names: list[str], request: Request) -> Array:
    """The labels as int32, with -1 for the cases to leave out."""
    labels = part.labels
    if labels.dtype.kind == "U":
        numbers = numbering(np.unique(labels).tolist(), names)
        labels = np.array([numbers.get(name, -1) for name in labels.tolist()])
    is_good = (labels >= 0) & (labels < len(names)) & (labels == np.trunc(labels))
    for case in np.flatnonzero(~is_good):
        request.reject(
            f"{part.name}: case {case} has the label {part.labels[case]}, but the classes are 0 to {len(names) - 1}"
        )
    return _finite_only(part, np.where(is_good, labels.astype(np.float64), -1).astype(np.int32), request)


def _finite_only(part: Part, numbered: Array, request: Request) -> Array:
    for run in case_runs(part.images) if part.images.dtype.kind == "f" else ():
        for case in run.start + np.flatnonzero(~np.isfinite(part.images[run]).all(axis=(1, 2, 3))):
            request.reject(f"{part.name}: case {case} holds NaN or infinity")
            numbered[case] = -1
    return numbered


def _white(parts: Sequence[Part]) -> float:
    """The top of the scale that the values are on. A little overshoot, as resampling leaves, is allowed."""
    if all(part.images.dtype == np.uint8 for part in parts):
        return 255
    low = high = 0.0
    for part in parts:
        for run in case_runs(part.images):
            values = part.images[run][part.labels[run] >= 0]
            low, high = min(low, float(values.min(initial=0))), max(high, float(values.max(initial=0)))
    return next((top for top in (1, 255, 65535) if low >= -0.1 and high <= 1.1 * top), 0)


def scale_of(images: Array) -> Scale:
    """From the first few."""
    first = images[next(case_runs(images))]
    return Scale(depth_of(images.dtype), 0, _white([Part("", first, np.zeros(len(first)))]))


def _gather(parts: Sequence[Part], wanted: Sequence[Array], targets: Sequence[Array]) -> Cases | None:
    chosen = [np.flatnonzero(mask) for mask in wanted]
    if not (count := sum(map(len, chosen))):
        return None
    labels = np.concatenate([own[rows] for own, rows in zip(targets, chosen, strict=True)])
    first = parts[0].images
    dtype = np.dtype(np.uint8 if all(part.images.dtype == np.uint8 for part in parts) else np.float32)
    if len(parts) == 1 and count == len(first) and first.dtype == dtype and first.flags.c_contiguous:
        return Cases(first, labels)
    pieces = (
        part.images[rows[run]]
        for part, rows in zip(parts, chosen, strict=True)
        for run in runs(len(rows), part.images[:1].nbytes)
    )
    return Cases(join(pieces, count, first.shape[1:], dtype), labels)


def _as_classes(
    parts: list[Part], trained: int, own: Sequence[str] | None, request: Request
) -> tuple[list[Part], list[str]]:
    parts = [replace(part, labels=_one_label_a_case(part)) for part in parts]
    names = _class_names(parts[:trained], own, request)
    if isinstance(request.classes, Sequence):
        parts = [_as_names(part, own, names) for part in parts]
    parts = [replace(part, labels=_numbered(part, names, request)) for part in parts]
    if own is not None and not isinstance(request.classes, Sequence):
        _warn_of_spare_names(parts, names)
    return parts, names


def numbered_labels(titles: Sequence[str], labels: Sequence[Array], request: Request) -> tuple[list[Array], list[str]]:
    """For images that lie elsewhere, the first part being for training. -1 marks a case to leave out."""
    parts = [Part(title, np.empty((len(own), 0), np.uint8), own) for title, own in zip(titles, labels, strict=True)]
    parts, names = _as_classes(parts, 1, None, request)
    return [part.labels for part in parts], names


def from_parts(train: list[Part], tests: list[Part], own_names: Sequence[str] | None, request: Request) -> Contents:
    parts = [replace(part, images=channels_first(part.images, part.name, request)) for part in train + tests]
    for part in parts:
        if part.images.shape[1:] != parts[0].images.shape[1:]:
            raise DataError(
                f"{part.name} has images of {part.images.shape[1:]}, but {parts[0].name} of {parts[0].images.shape[1:]}"
            )
    task = request.task or Task(kind_of(parts[0].labels, parts[0].images))
    if task.kind == CLASSIFY:
        parts, names = _as_classes(parts, len(train), own_names, request)
        targets = [part.labels for part in parts]
    else:  # the parts' labels then only say which cases are kept, as those of one class
        checked = [checked_targets(part.name, part.labels, part.images, task.kind, request) for part in parts]
        targets = [values for values, _ in checked]
        task = settled_masks(targets, task, request) if task.kind == SEGMENT else task
        names = target_names(parts[0].name, targets, own_names, task, request)
        parts = [
            replace(part, labels=_finite_only(part, is_good.astype(np.int32) - 1, request))
            for part, (_, is_good) in zip(parts, checked, strict=True)
        ]
    _warn_of_other_scales(parts)
    train, tests = parts[: len(train)], parts[len(train) :]
    held_out = [(part.labels >= 0) & (not tests and request.validation_mask(part.labels)) for part in train]
    kept = [(part.labels >= 0) & ~mask for part, mask in zip(train, held_out, strict=True)]
    if (training := _gather(train, kept, targets[: len(train)])) is None:
        raise DataError(f"{train[0].name} has no case that can be used")
    task = task.fitted_to(training.labels)
    training = replace(training, labels=task.standardised(training.labels))
    targets = [task.standardised(values) for values in targets]
    if tests:
        validation = _gather(tests, [part.labels >= 0 for part in tests], targets[len(train) :])
    else:
        validation = _gather(train, held_out, targets)
    scale = Scale(depth_of(np.result_type(*(part.images.dtype for part in train))), 0, _white(train))
    labels = np.concatenate([part.labels for part in train])
    fingerprint = "" if tests else f"{len(labels)} {zlib.crc32(labels.tobytes())}"
    return Contents(
        training, validation, names, scale.white, not tests, scale=scale, task=task, fingerprint=fingerprint
    )
