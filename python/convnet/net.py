"""A net that can be trained, tested and saved."""

from __future__ import annotations

import math
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from convnet import _core
from convnet._common.arguments import Array, ShapeLike, Unset, in_brief, in_order, native, seed_from, sides, whole
from convnet._common.callbacks import Callback, Callbacks, checked
from convnet._common.checkpoints import find_checkpoint, newest_in, read_snapshot
from convnet._common.config import Config, PathLike, graph_options, is_shipped, name_of, read_spec, reread_parameters
from convnet._common.devices import announced, chosen, device_name
from convnet._common.overrides import Overrides, apply_overrides
from convnet._common.progress import Costs, Observer, ProgressBar
from convnet._common.run_folder import difference, has_passed, saving_in
from convnet._common.signals import ending_after_save
from convnet._common.step_options import change_step_options
from convnet.data import Data
from convnet.data.heads import answer_of, gives_masks, with_head
from convnet.data.intake import Intake, image_shapes_of
from convnet.data.loose_images import Images
from convnet.data.minibatches import Minibatches
from convnet.data.preprocessing import Preprocessing
from convnet.data.record import DataRecord
from convnet.data.tasks import CLASSIFY, KINDS, MULTILABEL, REGRESS, SEGMENT, Task
from convnet.distributed.joining import current, join
from convnet.errors import CheckpointError, CheckpointWarning, ConfigError, DataError

PRECISIONS = {"bfloat16": "bf16", "float32": "fp32", "float64": "fp64"}


def _indices(cases: ArrayLike, count: int) -> list[int]:
    given = np.asarray(cases)
    if given.dtype == bool and given.shape == (count,):
        given = np.flatnonzero(given)
    if given.ndim != 1 or given.size == 0 or given.dtype.kind not in "iu":
        raise DataError(f"cases must be indices, or a mask of {count} flags, and must pick at least one case")
    if given.min() < 0 or given.max() >= count:
        raise DataError(f"there is no case {given.min() if given.min() < 0 else given.max()}; the data has {count}")
    return [int(index) for index in given.tolist()]


def _shares(progress: Any, count: int) -> list[float]:
    with suppress(TypeError, ValueError):
        shares = [float(share) for share in (progress if count > 1 else [progress])]
        if len(shares) == count:
            if not all(0 <= round(share, 6) <= 1 for share in shares):
                warnings.warn(f"progress is a share of the run, from 0 to 1, but is {progress}", stacklevel=3)
            return shares
    wanted = "(begin, end), as shares" if count > 1 else "a share"
    raise ConfigError(f"progress must be {wanted} of the run from 0 to 1, not {in_brief(progress)}")


@dataclass(frozen=True)
class Placing:
    """Where and how a net runs, as it was asked for. A checkpoint keeps none of it."""

    device: str
    precision: str
    backend: str
    read_path: str
    fuse: bool | _core.Fusion = True
    parallel: bool = True

    def to_core(self) -> _core.RunOptions:
        name = device_name(self.device)
        device, world = join(name) if self.parallel else (chosen(name), None)
        fuse = self.fuse
        fusion = fuse if isinstance(fuse, _core.Fusion) else _core.Fusion.ALL if fuse else _core.Fusion.NONE
        return _core.RunOptions(device, str(self.precision), str(self.backend), str(self.read_path), fusion, world)


class Net:
    """A net with new weights, from its config files.

    `layers` is a definition file, its text, a dict of its sections, or the name of a net that ships; `params` is its
    parameter file, if it has one. `overrides` changes keys by pattern, as {"layer1.frozen": True, "*.wc": 0} does.
    `inputs` has one size or (channels, height, width) for each dataIdx. `classes` is the size of an fc layer that has
    no `outputs`. With `task` "multilabel" or "regress", a classifier gets the last layers and the cost for that, with
    as many outputs as input 1 has values. docs/python.md explains the options.

    `ema`, `clip`, `mixup`, `cutmix`, `layer_decay` and `head_rate` act in each training step, as the flags of those
    names do.

    Data is a list of arrays with the cases first, one for each dataIdx, or a `Dataset`.

    Under mpirun, srun or torchrun the ranks share the work, unless `parallel` is false. Every rank then makes each call
    on the net, with the same arguments, and gets the same result.
    """

    # These outrank the options of a run that fit() resumes.
    _asked_of_steps: Mapping[str, float | None] = MappingProxyType({})
    _is_changed = False  # by load(), in its keys or its batch size

    def __init__(
        self,
        layers: Config,
        params: Config | None = None,
        *,
        inputs: Sequence[ShapeLike],
        batch_size: int = 128,
        device: str = "auto",
        precision: str = "auto",
        seed: int = 0,
        preprocessing: Preprocessing | None = None,
        backend: str = "auto",
        read_path: str = "auto",
        fuse: bool = True,
        dialect: str | None = None,
        strict: bool = False,
        classes: int | None = None,
        parallel: bool = True,
        task: str = CLASSIFY,
        overrides: Overrides | None = None,
        ema: float | None = None,
        clip: float | None = None,
        mixup: float | None = None,
        cutmix: float | None = None,
        layer_decay: float | None = None,
        head_rate: float | None = None,
    ) -> None:
        if not isinstance(inputs, Sequence) or not inputs:
            raise ConfigError(f"inputs must list a shape for each dataIdx, such as [(3, 32, 32), 1], not {inputs!r}")
        self._placing = Placing(device, precision, backend, read_path, fuse, parallel)
        if task not in KINDS:
            raise ConfigError(f"task must be one of {', '.join(KINDS)}, not {task!r}")
        spec = read_spec(layers, params, dialect, strict)
        apply_overrides(spec, overrides)
        if task == CLASSIFY and gives_masks(spec):
            task = SEGMENT
        shapes = [sides(shape, f"input {index}") for index, shape in enumerate(inputs)]
        classes = 0 if classes is None else whole(classes, "classes", least=1)
        if task in (MULTILABEL, REGRESS):
            classes = classes or math.prod(shapes[-1])
        self._core = _core.Net(
            with_head(spec, shapes, task, classes, name_of(layers), resizes=bool(classes) and is_shipped(layers)),
            shapes,
            whole(batch_size, "batch_size", least=1),
            graph_options(classes, seed_from(seed)),
            self._placing.to_core(),
        )
        announced(self._core)
        if task != CLASSIFY:
            self._core.set_flags(DataRecord(task=Task(task), is_settled=False).added_to(""))
        self.preprocessing = preprocessing
        self._ask_of_steps(ema=ema, clip=clip, mixup=mixup, cutmix=cutmix, layer_decay=layer_decay, head_rate=head_rate)

    def _ask_of_steps(self, **options: float | None) -> None:
        change_step_options(self._core, options)
        self._asked_of_steps = options

    @classmethod
    def _around(cls, core: _core.Net, placing: Placing) -> Net:
        net = cls.__new__(cls)
        net._core, net._placing = core, placing
        net._image_shapes = image_shapes_of(core)
        return net

    def __getstate__(self) -> dict[str, Any]:
        """For pickle and deepcopy: a checkpoint in memory, from which training goes on exactly."""
        placing = replace(self._placing, parallel=self.ranks > 1)
        return vars(self) | {"_core": self._core.snapshot().to_bytes(), "_placing": asdict(placing)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        placing = Placing(**state["_placing"])
        core = announced(_core.Net(_core.Snapshot.from_bytes(state["_core"]), placing.to_core()))
        vars(self).update(state, _core=core, _placing=placing)

    def __copy__(self) -> Net:
        """It shares the weights."""
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __repr__(self) -> str:
        return f"<convnet.Net: {self._core.graph.parameter_count:,} parameters, {self.precision} on {self.device}>"

    @property
    def batch_size(self) -> int:
        return self._core.batch_size

    @property
    def device(self) -> str:
        return self._core.device

    @property
    def precision(self) -> str:
        return PRECISIONS[self._core.dtype]

    @property
    def backend(self) -> str:
        """The back end of its convolutions."""
        return self._core.backend

    @property
    def rank(self) -> int:
        """Of this process, among those that share the net."""
        return self._core.rank

    @property
    def ranks(self) -> int:
        return self._core.ranks

    @property
    def class_names(self) -> list[str]:
        """Empty if they are not known. They are saved with the net, which takes those of its first training set."""
        return self._intake.class_names()

    @class_names.setter
    def class_names(self, names: Sequence[str]) -> None:
        self._intake.set_class_names(map(str, in_order(names, "class_names")))

    @property
    def preprocessing(self) -> Preprocessing | None:
        """It applies to images of its `shape`; floats at the size of a smaller crop are taken as they are."""
        core = self._core.preprocessing()
        return None if core is None else Preprocessing._from_core(core)

    @preprocessing.setter
    def preprocessing(self, preprocessing: Preprocessing | None) -> None:
        if preprocessing is not None and not isinstance(preprocessing, Preprocessing):
            raise ConfigError(f"preprocessing must be a convnet.Preprocessing, not {in_brief(preprocessing)}")
        self._core.set_preprocessing(None if preprocessing is None else preprocessing._to_core())
        self._image_shapes = image_shapes_of(self._core)
        if preprocessing is not None:
            for message in preprocessing._idle_options(self._core.graph):
                warnings.warn(message, stacklevel=2)

    def fit(
        self,
        data: Data | Minibatches,
        epochs: int = 1,
        validation: Data | Minibatches | None = None,
        *,
        shuffle: bool = True,
        progress: tuple[float, float] = (0.0, 1.0),
        verbose: bool | None = None,
        cases: ArrayLike | None = None,
        drop_last: bool = False,
        save_file: PathLike | None = None,
        callbacks: Iterable[Callback] = (),
    ) -> list[dict[str, Any]]:
        """Trains for `epochs` more epochs, over which the schedules go from `progress[0]` to `progress[1]`.

        Returns, for each epoch, {"epoch": number, "train": costs, "validation": costs or None}. The progress bar is
        shown with `verbose`, and by default on a terminal. `cases` picks those to train on, by index or by a mask,
        without copying the data. `drop_last` leaves out each epoch's short last minibatch. An epoch that was
        interrupted goes on at the step where it stopped, and counts as the first of `epochs`.

        `save_file` is a folder, as on the command line: each epoch is saved there, and so is a run that is broken off.
        If it holds a checkpoint, the net goes on from that. `epochs` is then the last epoch's number, and all epochs
        are returned, so one call both starts and continues a run.

        `data` and `validation` may also be iterables of minibatches, such as PyTorch's DataLoader, which are gone
        through once an epoch and in their own order. Only whole epochs of those are saved.

        Each callback is called with an `Epoch` after every epoch, and can stop the run.
        """
        if getattr(epochs, "ndim", 0):
            raise ConfigError("the labels go in one list with the images: fit([images, labels], epochs)")
        epochs, (begin, end) = whole(epochs, "epochs"), _shares(progress, 2)
        observers: list[Observer] = [Callbacks(checked(callbacks), self)]
        with ExitStack() as stack:
            folder = None if save_file is None else stack.enter_context(self._saving_in(save_file))
            done, lengths = self._recent().position.epoch, self._core.history_lengths()
            before = done if folder is None else 0
            if done > before + epochs:
                raise ConfigError(
                    f"with save_file, epochs={epochs} is the last epoch's number, but the net has had {done}; "
                    "raise it to go on"
                )
            if self.rank == 0 and (sys.stderr.isatty() if verbose is None else verbose):
                bar = ProgressBar(self._core.graph, before + epochs - done)
                observers.insert(0, stack.enter_context(closing(bar)))
            source: _core.DataSource
            picked: list[int] = []
            if self._intake.are_minibatches(data):
                if cases is not None or drop_last:
                    raise ConfigError("cases and drop_last are for arrays; minibatches are taken as they come")
                source = self._intake.minibatch_source(data, validation, before + epochs - done)
            else:
                training = self._intake.training_set(data, reused=True)
                picked = [] if cases is None else _indices(cases, training.cases)
                if epochs == 1 and (len(picked) or training.cases) <= self.batch_size and (begin, end) == (0, 1):
                    self._warn_of_warm_up("the only step of this fit", "progress=(begin, end)")
                source = _core.ArraySource(training, None if validation is None else self._intake.test_set(validation))
            options = _core.TrainerOptions(before + epochs, before, begin, end, shuffle, drop_last, picked)
            _core.run_trainer(self._core, source, options, observers, folder)
        return self._history(*(lengths if folder is None else (0, 0)))

    def _recent(self) -> _core.RunRecord:
        """Without its history, which grows with every call."""
        return self._core.record_since(*self._core.history_lengths())

    def _history(self, trained: int, tested: int) -> list[dict[str, Any]]:
        record, summarize = self._core.record_since(trained, tested), self._core.graph.summarize
        tests = {test.position.epoch: summarize(test.costs) for test in record.test_history}
        return [
            {"epoch": done.position.epoch, "train": summarize(done.costs), "validation": tests.get(done.position.epoch)}
            for done in record.train_history
        ]

    def _warn_of_warm_up(self, step: str, cure: str) -> None:
        at = self._core.graph.rates_at
        if any(start <= 0 < later for start, later in zip(at(0), at(1e-6), strict=True)):
            warnings.warn(f"{step} is at the start of a warm-up, where the rate is 0; pass {cure}", stacklevel=3)

    @contextmanager
    def _saving_in(self, save_file: PathLike) -> Iterator[_core.CheckpointFolder]:
        if not isinstance(save_file, str | os.PathLike) or save_file == "":
            raise ConfigError(f"save_file must name a folder, or be None; it is {in_brief(save_file)}")
        path = Path(save_file).expanduser()
        checkpoint = newest_in(path) if path.is_dir() else None
        if checkpoint is not None:
            self._go_on_from(checkpoint)
        with ending_after_save(), saving_in(path, checkpoint, current() if self.ranks > 1 else None) as folder:
            yield folder

    def _go_on_from(self, checkpoint: Path) -> None:
        saved = read_snapshot(checkpoint)
        own = self._core.record()
        if has_passed(own, saved.record):  # as after load(), perhaps with new rates
            return
        is_earlier = has_passed(saved.record, own)
        if is_earlier and self._is_changed:  # as load() of a run's best net gives
            saved.spec, saved.batch_size = self._core.graph.spec, self.batch_size
        # Such a run keeps its split, and so the mean and the deviation that it took from that.
        is_split_otherwise = DataRecord.read(saved.record.flags, bool(saved.record.train_history)).by_position
        if part := difference(self._core.snapshot(), saved, ("mean", "std") if is_split_otherwise else ()):
            raise CheckpointError(
                f"{checkpoint} is of another run: it differs from this net in its {part}; "
                "name another folder, or open it with convnet.load()"
            )
        if own.train_history and saved.record.train_history and not is_earlier:
            warnings.warn(
                f"this net has had other training than {checkpoint}, and goes on from that with its weights; "
                "to keep a net's own, name another folder",
                CheckpointWarning,
                stacklevel=1,
            )
        names = self.class_names
        self._core = _core.Net(saved, self._placing.to_core())
        change_step_options(self._core, self._asked_of_steps)
        self.class_names = names or self.class_names

    def reset(self, seed: int = 0) -> None:
        """Starts a new run, as a new net of that seed would, but without planning or uploading data again.

        Random connections (`randSparse`) stay as they are.
        """
        self._core.reset(graph_options(0, seed_from(seed)))

    def train_step(self, data: Data, progress: float = Unset(0.0)) -> Costs:
        """One update from one minibatch, with the schedules at `progress`. Returns its costs from before the update."""
        if isinstance(progress, Unset):
            self._warn_of_warm_up("a step without progress", "progress=step / steps")
        minibatch = self._intake.training_set(data)
        if minibatch.cases > self.batch_size:
            raise DataError(
                f"a step takes at most batch_size={self.batch_size} cases, not {minibatch.cases}; use fit()"
            )
        return self._core.graph.summarize(self._core.train(minibatch, _shares(progress, 1)[0]))

    def evaluate(self, data: Data | Minibatches, *, multiview: bool = False) -> Costs:
        """Each cost layer's numbers, as means over the cases: {"logprob": [loss, top-1 error, top-k error]}."""
        return self._core.graph.summarize(self._intake.costs(data, multiview))

    def predict(self, data: Data | Images, *, multiview: bool = False) -> Array:
        """Class probabilities, (cases, classes). It needs no labels.

        For several labels, each has a probability of its own. Regression gives the targets in their own units, and a
        net of masks its maps, (cases, maps, height, width).

        Like logits() and features(), it also takes an image or a list of them: paths, PIL images, or arrays with the
        channels last. They may be of any size, and are read as `convnet predict` reads files.
        """
        graph, task = self._core.graph, self._intake.record().task
        if multiview and task.kind == SEGMENT:
            raise ConfigError("multiview cannot average masks, whose views do not lie on each other")
        answers = task.in_users_units(self._intake.outputs(data, node := answer_of(graph, task.kind), multiview))
        return answers.reshape(-1, *graph.nodes()[node]["shape"]) if task.kind == SEGMENT else answers

    def logits(self, data: Data | Images, *, multiview: bool = False) -> Array:
        """The input of the softmax that predict() reads, (cases, classes); with `multiview`, the mean over views."""
        nodes, answer = self._core.graph.nodes(), answer_of(self._core.graph, self._intake.record().task.kind)
        if nodes[answer]["type"] in ("softmax", "neuron"):
            answer = [node["name"] for node in nodes].index(nodes[answer]["inputs"][0])
        return self._intake.outputs(data, answer, multiview)

    def features(self, data: Data | Images, layer: str, before_neuron: bool = False) -> Array:
        """A layer's outputs in test mode, (cases, outputs). It needs only the inputs that the layer depends on."""
        return self._intake.outputs(data, self._core.graph.result_of(str(layer), before_neuron), False)

    def state_dict(self) -> dict[str, Array]:
        """Copies of "<layer>.weights.<input>" and "<layer>.biases". A shared matrix is listed under each user.

        A batchnorm layer has ".scales", ".biases", ".means" and ".variances".
        """
        return self._core.state_dict()

    def load_state_dict(self, state: Mapping[str, ArrayLike], strict: bool = True) -> None:
        """Sets weights and biases, and leaves momentum alone. Without `strict`, some may be left out."""
        arrays = {}
        for name, values in state.items():
            array = native(values, f"'{name}'")
            if array.ndim > 2:
                raise DataError(f"'{name}' has shape {array.shape}, but weights are matrices; see state_dict()")
            arrays[name] = array if array.ndim == 2 else array.reshape(1, -1)
        self._core.load_state_dict(arrays, strict)

    def save(self, path: PathLike) -> None:
        """Writes one safetensors file, from which training goes on exactly."""
        self._core.save(Path(path).expanduser())

    def counters(self) -> dict[str, int]:
        """Launches so far by back end and read path, such as "conv.forward.sm90" and "read.texture"."""
        return self._core.counters()

    @property
    def _intake(self) -> Intake:
        return Intake(self._core, self._image_shapes)


def load(
    path: PathLike,
    device: str = "auto",
    precision: str = "auto",
    *,
    params: Config | None = None,
    batch_size: int | None = None,
    backend: str = "auto",
    read_path: str = "auto",
    fuse: bool = True,
    parallel: bool = True,
    overrides: Overrides | None = None,
    ema: float | None = None,
    clip: float | None = None,
    mixup: float | None = None,
    cutmix: float | None = None,
    layer_decay: float | None = None,
    head_rate: float | None = None,
) -> Net:
    """Opens a checkpoint, or a run's folder: its best net if it kept one, and else its newest good checkpoint.

    `params` and `overrides` change the keys that may change on resuming, such as the rates. `ema` and the options after
    it replace the stored ones.
    """
    snapshot = read_snapshot(find_checkpoint(path))
    if params is not None:
        reread_parameters(snapshot.spec, params, strict=False)
    apply_overrides(snapshot.spec, overrides, is_stored=True)
    if batch_size is not None:
        snapshot.batch_size = whole(batch_size, "batch_size", least=1)
    placing = Placing(device, precision, backend, read_path, fuse, parallel)
    net = Net._around(announced(_core.Net(snapshot, placing.to_core())), placing)
    net._is_changed = any(change is not None for change in (params, overrides, batch_size))
    net._ask_of_steps(ema=ema, clip=clip, mixup=mixup, cutmix=cutmix, layer_decay=layer_decay, head_rate=head_rate)
    return net
