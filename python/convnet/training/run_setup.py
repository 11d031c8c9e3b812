"""From flags to a net and its data, for a new run or a stored one."""

import argparse
import json
import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from convnet import _core
from convnet._common.checkpoints import BEST, find_checkpoint, read_snapshot
from convnet._common.config import find_definition, graph_options, is_shipped, layer_keys, read_spec, reread_parameters
from convnet._common.devices import announced, chosen
from convnet._common.progress import printable, say
from convnet._common.sizes import both_sides
from convnet.data.heads import check_answer, with_head
from convnet.data.provider import Provider, ProviderOptions
from convnet.data.recipe import adjusted
from convnet.data.recognised import RECOGNISED, make_provider
from convnet.data.record import DataRecord, has_command_flags
from convnet.data.scale_slips import warn_of_moments_in_flags
from convnet.data.scales import BYTES, WORDS
from convnet.data.tasks import CLASSIFY
from convnet.distributed import joining
from convnet.errors import ConfigError, ConfigWarning, DataError
from convnet.interop.pretrained import load_matching
from convnet.interop.weights import Weights
from convnet.interop.zoo import ZooModel, is_model_name, open_model
from convnet.net import Net, Placing
from convnet.training import fine_tuning
from convnet.training.flags import ALL_FLAGS
from convnet.training.idle_flags import refuse_idle_flags, warn_of_idle_flags
from convnet.training.imported import Imported, import_model, outline
from convnet.training.moved_data import follow_data, warn_if_trained_on
from convnet.training.recipe import Recipe, run_defaults
from convnet.training.resuming import checkpoint_to_load, takes_newest, warn_of_edits
from convnet.training.tuning import join_assignments, set_step_options, tune, untuned

__all__ = [
    "Run",
    "checkpoint_to_load",
    "imported_for",
    "listed_gpus",
    "named_model",
    "read_config",
    "require",
    "run_options",
    "start",
    "take_recipe",
]

_FIXED_FLAGS = ("inner_size", "crop_border", "image_size")


@dataclass(frozen=True)
class Run:
    settings: Recipe
    net: _core.Net
    provider: Provider
    checkpoint: Path | None  # that it was loaded from
    verbose: bool = True

    @cached_property  # reading it copies the whole spec
    def dialect(self) -> str:
        return self.net.graph.spec.dialect

    @property
    def has_recognised_data(self) -> bool:
        return bool(self.settings.dp_type == RECOGNISED)

    def say(self, text: str, flush: bool = False) -> None:
        if self.verbose:
            say(text, flush=flush)

    def as_net(self, snapshot: _core.Snapshot | None = None) -> Net:
        """Its own net, or one that is placed alike."""
        settings, parallel = self.settings, joining.current() is not None
        device = self.net.device if parallel or listed_gpus(settings) else settings.device
        placing = Placing(device, settings.precision, settings.backend, settings.read_path, parallel=parallel)
        return Net._around(self.net if snapshot is None else _core.Net(snapshot, run_options(settings)), placing)

    def close(self) -> None:
        self.provider.close()


def require(settings: Recipe, *names: str) -> None:
    if missing := [flag.option for flag in ALL_FLAGS if flag.name in names and getattr(settings, flag.name) is None]:
        raise ConfigError(f"this needs {', '.join(missing)}")


def listed_gpus(settings: Recipe) -> list[int]:
    """Empty if --gpu leaves the choice to us, or --device has made it."""
    is_open = settings.device in ("auto", "cuda") and settings.gpu and min(settings.gpu) >= 0
    return list(settings.gpu) if is_open else []


def run_options(settings: Recipe) -> _core.RunOptions:
    device, world, gpus = settings.device, joining.current(), listed_gpus(settings)
    if world is not None:
        device = world.device
    elif gpus and (device == "cuda" or _core.auto_device()[0] != "cpu"):
        device = f"cuda:{gpus[0]}"
        if len(gpus) > 1:
            print(f"convnet: using {device} alone, with the same maths as on all of --gpu", file=sys.stderr)
    return _core.RunOptions(
        chosen(device), settings.precision, settings.backend, settings.read_path, _core.Fusion.ALL, world
    )


def _in_layer_path(settings: Recipe, name: str | None) -> Path | None:
    return Path(settings.layer_path).expanduser() / Path(name).expanduser() if name else None


def _names_a_model(settings: Recipe) -> bool:
    return is_model_name(settings.layer_def, settings.layer_path)


def named_model(settings: Recipe) -> ZooModel | None:
    return open_model(settings.layer_def) if _names_a_model(settings) else None


def imported_for(settings: Recipe, model: ZooModel, shape: list[int], classes: int, **options: Any) -> Imported:
    parameters = _in_layer_path(settings, settings.layer_params)
    return import_model(model, shape, classes or None, seed=settings.seed or 0, parameters=parameters, **options)


def read_config(settings: Recipe) -> _core.NetSpec:
    """Of a model of timm or torchvision, only the outline."""
    if (model := named_model(settings)) is not None:
        return outline(model)
    definition = _in_layer_path(settings, settings.layer_def)
    if definition is None:
        raise ConfigError("this needs --layer-def, the net's definition file")
    return read_spec(definition, _in_layer_path(settings, settings.layer_params), settings.dialect, settings.strict)


def _reread_parameters(spec: _core.NetSpec, settings: Recipe) -> None:
    has_file = spec.dialect == "v3" and not _names_a_model(settings)
    definition = _in_layer_path(settings, settings.layer_def) if has_file else None
    for name, path in (("layer_def", definition), ("layer_params", _in_layer_path(settings, settings.layer_params))):
        if path is None:
            continue
        try:
            found = find_definition(path) if name == "layer_def" else path
        except ConfigError:
            found = path
        if found.exists() or name in settings.given:
            reread_parameters(spec, found, settings.strict)
        elif not settings.test_only:
            warnings.warn(f"{path} is not there, so the checkpoint's own rates are kept", ConfigWarning, stacklevel=1)


def _choose_provider(settings: Recipe) -> None:
    if settings.dp_type not in (None, RECOGNISED):
        if isinstance(settings.inner_size, tuple):
            raise ConfigError(f"the data provider '{settings.dp_type}' takes one side for --inner-size")
        return
    settings.data_path = settings.data_path or None  # an unset shell variable does not mean the current folder
    require(settings, "data_path")
    if settings.given & {"train_batch_range", "test_batch_range"}:
        raise ConfigError("--train-range and --test-range need --data-provider; without one, leave them out")
    if settings.held_out >= 1:
        raise ConfigError("--held-out=1 leaves nothing to train on")
    settings.dp_type, settings.train_batch_range, settings.test_batch_range = RECOGNISED, [1], [2]
    if (path := Path(settings.data_path).expanduser()).exists():
        settings.data_path = str(path.absolute())  # so that the checkpoint finds it from any folder
    if settings.label_table:
        table = Path(settings.label_table).expanduser()
        settings.label_table = str(
            (table if table.exists() or not (path / table).exists() else path / table).absolute()
        )


def _has_shipped_net(settings: Recipe) -> bool:
    """Or a model of timm or torchvision: any net that is not the user's own file."""
    definition = _in_layer_path(settings, settings.layer_def)
    return definition is not None and (_names_a_model(settings) or is_shipped(definition))


def take_recipe(settings: Recipe, spec: _core.NetSpec, weights: Weights | None = None) -> None:
    defaults = run_defaults(spec.run)
    if weights is not None:
        defaults = weights.flag_defaults(defaults, _has_shipped_net(settings))
    if "image_size" in settings.given and defaults.get("image_size") and defaults.get("inner_size"):
        sides = zip(
            *map(both_sides, (defaults["inner_size"], settings.image_size, defaults["image_size"])), strict=True
        )
        height, width = (max(1, crop * wanted // usual) for crop, wanted, usual in sides)
        defaults["inner_size"] = height if height == width else (height, width)
    if "fit" in settings.given and settings.fit != "crop":  # which asks for the whole image
        defaults.pop("inner_size", None)
    settings.run_section = {key: text for key, (text, _) in spec.run.items()}
    settings.started_from = settings.init_from
    settings.take_defaults(defaults)


def _fixed_classes(spec: _core.NetSpec) -> int | None:
    """The outputs of the fc layer under a cost.logreg, if the file gives them."""
    layers = {layer["name"]: layer for layer in json.loads(spec.to_json())["layers"]}
    layer = next((layer for layer in layers.values() if layer["type"] == "cost.logreg"), None)
    while layer is not None and layer["type"] in ("cost.logreg", "softmax", "neuron") and layer["inputs"]:
        layer = layers.pop(layer["inputs"][-1], None)
    outputs = layer["keys"].get("outputs", "") if layer is not None and layer["type"] == "fc" else ""
    return int(outputs) if outputs.isdecimal() and len(outputs) < 7 else None


def _with_head(
    spec: _core.NetSpec, inputs: list[list[int]], settings: Recipe, record: DataRecord, outputs: int
) -> _core.NetSpec:
    """A net that ships takes any number of classes. A user's file means the number that it gives."""
    if settings.dp_type != RECOGNISED or not settings.layer_def:
        return spec
    return with_head(spec, inputs, record.task.kind, outputs, settings.layer_def, resizes=_has_shipped_net(settings))


def _new_run(settings: Recipe, verbose: bool) -> Run:
    require(settings, "layer_def")
    spec, model = read_config(settings), named_model(settings)
    weights = Weights.open(settings.init_from) if settings.init_from else None
    if weights is not None and model is None:
        weights.adapt(spec)
    take_recipe(settings, spec, weights)
    _choose_provider(settings)
    wanted = _provider_options(settings, spec, settings.seed or 0, _core.Position(0, -1))
    provider = make_provider(settings.dp_type, replace(wanted, classes=_fixed_classes(spec)))
    settings.white = provider.white
    provider.record = replace(provider.record, averages_boxes=settings.dp_type == "image")
    if settings.dp_type == RECOGNISED and len(provider.class_names) == 1 and provider.record.task.kind == CLASSIFY:
        warnings.warn(f"{settings.data_path} has only the class '{provider.class_names[0]}'", stacklevel=1)
    imported, trained = None, weights
    if model is not None:
        shape, kind = provider.inputs[0], provider.record.task.kind
        imported = imported_for(settings, model, shape, len(provider.class_names), task=kind, weights=weights)
        spec, trained = imported.spec, weights or (Weights(model.name, imported.state) if model.tag else None)
    spec = _with_head(spec, provider.inputs, settings, provider.record, len(provider.class_names))
    chosen_flags = ""
    if fine_tuning.is_wanted(settings, provider, _has_shipped_net(settings), trained is not None) and trained:
        chosen_flags = fine_tuning.take_defaults(settings, provider, spec, trained)
    settings.untuned = tune(spec, settings, provider)
    options = graph_options(len(provider.class_names), settings.seed or 0)
    net = _core.Net(spec, provider.inputs, settings.minibatch_size, options, run_options(settings))
    task = provider.record.task
    check_answer(net.graph, task.kind, len(provider.class_names), bool(task.ignored_values))
    if imported is not None:
        net.load_state_dict(imported.state, True)
    origin = imported.origin if imported is not None else None
    if origin is None and weights is not None:
        origin = str(load_matching(net, weights))
    if origin and verbose:
        say(f"{origin}\nFine-tuning with {chosen_flags}" if chosen_flags else origin)
    if settings.unshare_weights or settings.conv_to_local:
        _operate(snapshot := net.snapshot(), settings)
        net = _core.Net(snapshot, run_options(settings))
    return Run(settings, net, provider, None)


def _provider_options(settings: Recipe, spec: _core.NetSpec, seed: int, position: _core.Position) -> ProviderOptions:
    indices = [keys["dataIdx"] for keys in layer_keys(spec).values() if "dataIdx" in keys]
    inputs = 1 + max((int(index) for index in indices if index.isdecimal() and len(index) < 4), default=0)
    if not (batches := settings.train_batch_range):
        return ProviderOptions(settings, spec.dialect, inputs, seed)
    done = _core.batches_done(batches, position)
    return ProviderOptions(
        settings, spec.dialect, inputs, seed, (done // len(batches) + 1, batches[done % len(batches)])
    )


def _operate(snapshot: _core.Snapshot, settings: Recipe) -> None:
    if settings.unshare_weights:
        snapshot.unshare_weights(settings.unshare_weights)
    if settings.conv_to_local:
        snapshot.conv_to_local(settings.conv_to_local)


def _is_same_path(first: str | None, second: str | None) -> bool:
    return Path(first or "").expanduser().resolve() == Path(second or "").expanduser().resolve()


def _refuse_changes(settings: Recipe, stored: Recipe, snapshot: _core.Snapshot, record: DataRecord) -> None:
    """Of what the net was made for."""
    fixed = {name: getattr(stored, name) for name in _FIXED_FLAGS} if has_command_flags(snapshot.record.flags) else {}
    if snapshot.preprocessing is not None:
        fixed |= {"fit": record.fit, "image_channels": snapshot.preprocessing.fields()["shape"][0]}
    fixed |= {} if settings.task == "auto" else {"task": record.task.kind}
    for flag in ALL_FLAGS:
        if flag.name in fixed.keys() & settings.given and getattr(settings, flag.name) != fixed[flag.name]:
            made_for = flag.show(fixed[flag.name] or None) or "its data"
            raise ConfigError(f"{flag.option} cannot be changed: the net was made for {made_for}")


def _check_split(
    settings: Recipe, stored: Recipe, provider: Provider, snapshot: _core.Snapshot, old: DataRecord
) -> None:
    """No case that the net was trained on may pass for held out."""
    history = snapshot.record
    if provider.has_own_tests or not provider.case_counts[1] or not history.train_history:
        return
    by_position = bool(provider.record.cases)
    if settings.held_out != stored.held_out:
        if by_position or settings.held_out > stored.held_out:
            warnings.warn(
                f"the run had --held-out {stored.held_out:g}, so it has trained on some cases that are now held out",
                stacklevel=1,
            )
        return
    # The first release kept no fingerprint, but its history has the number of cases.
    trained, tested = provider.case_counts
    counts = [(entry.costs.cases, tested) for entry in history.test_history[-1:]]
    counts += [] if stored.drop_last or settings.test_only else [(history.train_history[-1].costs.cases, trained)]
    if by_position and (old.cases != provider.record.cases if old.cases else any(a != b for a, b in counts)):
        raise DataError(
            f"{settings.data_path} has changed, and this run holds cases out by their position, so some that it has "
            "trained on would now be held out; restore the data, pass --held-out 0, or start anew with --init-from"
        )


def _check_scale(settings: Recipe, provider: Provider, old: DataRecord) -> None:
    now, then = provider.record.scale, old.scale
    is_measured = then.depth == WORDS or (then.depth != BYTES and then.white not in (0, 1, 255, 65535))
    if now.white != then.white and not (is_measured and now.depth == then.depth):
        raise DataError(f"the net was trained on {then}, but {settings.data_path} holds {now}")


def _warn_of_edits(
    settings: Recipe, stored: Recipe, snapshot: _core.Snapshot, record: DataRecord, provider: Provider
) -> None:
    if settings.init_from and settings.started_from not in (None, settings.init_from):
        warnings.warn("--init-from has no effect, since --save-file holds a run to go on with", stacklevel=1)
    if _names_a_model(settings):  # which is not imported again, so that going on needs no PyTorch
        if settings.layer_def != stored.layer_def:
            warnings.warn(
                f"--layer-def {settings.layer_def} is not used: the run goes on with the net in its checkpoint",
                ConfigWarning,
                stacklevel=1,
            )
        return
    with_own_head = None
    # Any fault of the parameter keys has been reported, and the checkpoint needs no definition.
    with suppress(ConfigError), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConfigWarning)
        wanted = read_config(settings)
        with_own_head = _with_head(wanted, snapshot.graph().inputs, settings, record, len(snapshot.record.class_names))
        tune(with_own_head, settings, provider)
    if with_own_head is not None:
        warn_of_edits(with_own_head, wanted.run, snapshot.spec, settings)
    elif "layer_def" in settings.given:
        warnings.warn(f"--layer-def {settings.layer_def} is not used, and cannot be read", ConfigWarning, stacklevel=1)


def _stored_run(arguments: argparse.Namespace, checkpoint: Path) -> Run:
    snapshot = read_snapshot(checkpoint)
    flags = snapshot.record.flags
    stored, settings = Recipe(argparse.Namespace(), flags), Recipe(arguments, flags)
    record = DataRecord.read(flags, bool(snapshot.record.train_history or flags))
    _refuse_changes(settings, stored, snapshot, record)
    if settings.init_from and settings.load_file:
        raise ConfigError("--init-from starts a new run and --load-file goes on with an old one; give only one")
    _choose_provider(settings)
    follow_data(settings, stored)
    is_same_data = _is_same_path(settings.data_path, stored.data_path)
    if settings.test_only and not is_same_data and "label_table" not in settings.given:
        settings.label_table, settings.target_columns = "", settings.typed().get("target_columns", [])
    is_same_data = is_same_data and (not settings.test_only or _is_same_path(settings.label_table, stored.label_table))
    tests_all = settings.test_only and not is_same_data and "held_out" not in settings.given
    if tests_all:
        settings.held_out = 0  # other data is taken for new
    if not has_command_flags(flags) and snapshot.preprocessing is not None:
        settings.own_preprocessing = True
        settings.inner_size = snapshot.preprocessing.fields()["crop"][0]
    if "recipe" in settings.given and settings.recipe != (stored.recipe or "auto"):
        warnings.warn("--recipe has no effect on a run that has started", stacklevel=1)
    join_assignments(settings, stored)
    snapshot.spec = untuned(snapshot.spec, settings, str(checkpoint))
    _reread_parameters(snapshot.spec, settings)
    if "minibatch_size" in settings.given:
        snapshot.batch_size = settings.minibatch_size
    settings.minibatch_size = snapshot.batch_size
    if settings.seed is not None:
        snapshot.seed = settings.seed
    wanted = _provider_options(settings, snapshot.spec, snapshot.seed, snapshot.record.position)
    classes = snapshot.record.class_names or _fixed_classes(snapshot.spec)
    provider = make_provider(settings.dp_type, replace(wanted, classes=classes, stored=snapshot))
    if has_command_flags(flags) or DataRecord.is_in(flags):
        _check_scale(settings, provider, record)
        provider.record = replace(provider.record, scale=record.scale)
    if is_same_data and settings.dp_type == RECOGNISED:
        _check_split(settings, stored, provider, snapshot, record)
    elif tests_all and settings.dp_type == RECOGNISED:
        warn_if_trained_on(settings, stored, provider, snapshot.record)
    now = provider.record
    task = now.task if settings.dp_type == RECOGNISED else record.task
    provider.record = replace(record, scale=now.scale, task=task, cases=now.cases, is_settled=True)
    settings.white = provider.white = provider.record.scale.white
    snapshot.set_inputs(provider.inputs)
    settings.untuned = tune(snapshot.spec, settings, provider, stored)
    if not settings.test_only:
        _warn_of_edits(settings, stored, snapshot, record, provider)

    # Only once, so not on a checkpoint that the run has saved since.
    has_surgery = settings.unshare_weights or settings.conv_to_local
    if has_surgery and (
        not settings.load_file or checkpoint == find_checkpoint(settings.load_file, takes_newest(settings))
    ):
        _operate(snapshot, settings)
    return Run(settings, _core.Net(snapshot, run_options(settings)), provider, checkpoint)


def _set_preprocessing(run: Run) -> None:
    settings, provider = run.settings, run.provider
    if settings.own_preprocessing and not run.has_recognised_data:
        return
    if provider.preprocessing is not None:
        # Recognised data comes with the stored flags and the net's defaults already in its preprocessing.
        values = settings.typed() if run.has_recognised_data else vars(settings)
        provider.preprocessing = adjusted(provider.preprocessing, values, provider.white, provider.record.scale.black)
    run.net.set_preprocessing(None if provider.preprocessing is None else provider.preprocessing._to_core())


def start(arguments: argparse.Namespace, verbose: bool = True) -> Run:
    checkpoint = checkpoint_to_load(Recipe(arguments))
    run = _new_run(Recipe(arguments), verbose) if checkpoint is None else _stored_run(arguments, checkpoint)
    run = replace(run, verbose=verbose)
    announced(run.net)
    if checkpoint is not None and checkpoint.name == BEST and run.settings.test_only:
        run.say(f"Testing {printable(str(checkpoint))}, of epoch {run.net.record().position.epoch}")
    try:
        refuse_idle_flags(run.settings, run.provider)
        _set_preprocessing(run)
        set_step_options(run.net, run.settings)
        warn_of_idle_flags(run.settings, run.provider)
        values = vars(run.settings) if checkpoint is None else run.settings.typed()
        warn_of_moments_in_flags(values, run.provider.record.scale)
    except BaseException:
        run.close()
        raise
    if run.settings.testing_freq is None:
        run.settings.testing_freq = 1 if run.has_recognised_data else 50 if run.dialect == "v1" else 57
    record = run.net.record()
    record.class_names = run.provider.class_names
    record.flags = run.provider.record.added_to(run.settings.to_json())
    run.net.set_record(record)
    return run
