"""From flags to a net and its data, for a new run or a stored one."""

import argparse
import json
import sys
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

from convnet import _core
from convnet._common.checkpoints import find_checkpoint, newest_in, read_snapshot
from convnet._common.config import find_definition, graph_options, layer_keys, read_spec, reread_parameters
from convnet._common.devices import announced, chosen
from convnet.data.provider import Provider, ProviderOptions
from convnet.data.recipe import adjusted
from convnet.data.recognised import RECOGNISED, make_provider
from convnet.distributed import joining
from convnet.errors import ConfigError, ConfigWarning, DataError
from convnet.interop.pretrained import load_matching
from convnet.net import Net, Placing
from convnet.training.flags import ALL_FLAGS, IMAGE_FLAGS
from convnet.training.recipe import Recipe, run_defaults

_ONLY_FOR_BATCHES = ("crop_border", "color_noise", "scalar_mean")
_ONLY_FOR_RECOGNISED_DATA = ("image_size", "held_out", "skip_broken")


@dataclass(frozen=True)
class Run:
    settings: Recipe
    net: _core.Net
    provider: Provider
    checkpoint: Path | None  # that it was loaded from
    verbose: bool = True

    @property
    def dialect(self) -> str:
        return self.net.graph.spec.dialect

    @property
    def has_recognised_data(self) -> bool:
        return bool(self.settings.dp_type == RECOGNISED)

    def say(self, text: str, flush: bool = False) -> None:
        if self.verbose:
            print(text, flush=flush)

    def as_net(self) -> Net:
        settings, parallel = self.settings, joining.current() is not None
        device = self.net.device if parallel or listed_gpus(settings) else settings.device
        placing = Placing(device, settings.precision, settings.backend, settings.read_path, parallel=parallel)
        return Net._around(self.net, placing)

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


def read_config(settings: Recipe) -> _core.NetSpec:
    definition = _in_layer_path(settings, settings.layer_def)
    if definition is None:
        raise ConfigError("this needs --layer-def, the net's definition file")
    return read_spec(definition, _in_layer_path(settings, settings.layer_params), settings.dialect, settings.strict)


def _reread_parameters(spec: _core.NetSpec, settings: Recipe) -> None:
    definition = _in_layer_path(settings, settings.layer_def) if spec.dialect == "v3" else None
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


def checkpoint_to_load(settings: Recipe) -> Path | None:
    # A run that has saved goes on from there, even if it first started from --load-file.
    folder = Path(settings.save_file_override).expanduser() if settings.save_file_override else None
    saved = newest_in(folder) if folder is not None and folder.is_dir() else None
    return saved or (find_checkpoint(settings.load_file) if settings.load_file else None)


def _choose_provider(settings: Recipe) -> None:
    if settings.dp_type not in (None, RECOGNISED):
        return
    require(settings, "data_path")
    if settings.given & {"train_batch_range", "test_batch_range"}:
        raise ConfigError("--train-range and --test-range need --data-provider; without one, leave them out")
    if settings.held_out >= 1:
        raise ConfigError("--held-out=1 leaves nothing to train on")
    settings.dp_type, settings.train_batch_range, settings.test_batch_range = RECOGNISED, [1], [2]
    if (path := Path(settings.data_path).expanduser()).exists():
        settings.data_path = str(path.absolute())  # so that the checkpoint finds it from any folder


def _take_recipe(settings: Recipe, spec: _core.NetSpec) -> None:
    defaults = run_defaults(spec.run)
    if "image_size" in settings.given and defaults.get("image_size") and defaults.get("inner_size"):
        defaults["inner_size"] = max(1, defaults["inner_size"] * settings.image_size // defaults["image_size"])
    settings.take_defaults(defaults)


def _fixed_classes(spec: _core.NetSpec) -> int | None:
    """The outputs of the fc layer under a cost.logreg, if the file gives them."""
    layers = {layer["name"]: layer for layer in json.loads(spec.to_json())["layers"]}
    layer = next((layer for layer in layers.values() if layer["type"] == "cost.logreg"), None)
    while layer is not None and layer["type"] in ("cost.logreg", "softmax", "neuron") and layer["inputs"]:
        layer = layers.pop(layer["inputs"][-1], None)
    outputs = layer["keys"].get("outputs", "") if layer is not None and layer["type"] == "fc" else ""
    return int(outputs) if outputs.isdecimal() and len(outputs) < 7 else None


def _new_run(settings: Recipe, verbose: bool) -> Run:
    require(settings, "layer_def")
    spec = read_config(settings)
    _take_recipe(settings, spec)
    _choose_provider(settings)
    wanted = _provider_options(settings, spec, settings.seed or 0, _core.Position(0, -1))
    provider = make_provider(settings.dp_type, replace(wanted, classes=_fixed_classes(spec)))
    settings.white = provider.white
    options = graph_options(len(provider.class_names), settings.seed or 0)
    net = _core.Net(spec, provider.inputs, settings.minibatch_size, options, run_options(settings))
    if settings.init_from:
        report = load_matching(net, settings.init_from)
        if verbose:
            print(report)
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


def _scale(white: float) -> str:
    return f"pixels from 0 to {white:g}" if white else "values that are not pixels"


def _is_same_path(first: str | None, second: str | None) -> bool:
    return Path(first or "").expanduser().resolve() == Path(second or "").expanduser().resolve()


def _stored_run(arguments: argparse.Namespace, checkpoint: Path) -> Run:
    snapshot = read_snapshot(checkpoint)
    stored = Recipe(argparse.Namespace(), snapshot.record.flags)
    settings = Recipe(arguments, snapshot.record.flags)
    for name, option in (
        ("inner_size", "--inner-size"),
        ("crop_border", "--crop-border"),
        ("image_size", "--image-size"),
    ):
        if snapshot.record.flags and getattr(settings, name) != getattr(stored, name):
            raise ConfigError(f"{option} cannot be changed: the net was made for {getattr(stored, name) or 'its data'}")
    if settings.init_from and settings.load_file:
        raise ConfigError("--init-from starts a new run and --load-file goes on with an old one; give only one")
    _choose_provider(settings)
    if (
        settings.test_only
        and not _is_same_path(settings.data_path, stored.data_path)
        and "held_out" not in settings.given
    ):
        settings.held_out = 0  # none of this data was trained on, so all of it is tested
    if not snapshot.record.flags and snapshot.preprocessing is not None:
        settings.own_preprocessing = True
        settings.inner_size = snapshot.preprocessing.fields()["crop"][0]
    _reread_parameters(snapshot.spec, settings)
    if "minibatch_size" in settings.given:
        snapshot.batch_size = settings.minibatch_size
    settings.minibatch_size = snapshot.batch_size
    if settings.seed is not None:
        snapshot.seed = settings.seed
    wanted = _provider_options(settings, snapshot.spec, snapshot.seed, snapshot.record.position)
    classes = snapshot.record.class_names or _fixed_classes(snapshot.spec)
    provider = make_provider(settings.dp_type, replace(wanted, classes=classes, stored=snapshot))
    if snapshot.record.flags and provider.white != settings.white:
        raise DataError(
            f"the net was trained on {_scale(settings.white)}, but {settings.data_path} holds {_scale(provider.white)}"
        )
    settings.white = provider.white
    snapshot.set_inputs(provider.inputs)

    has_surgery = settings.unshare_weights or settings.conv_to_local
    if has_surgery and (not settings.load_file or checkpoint == find_checkpoint(settings.load_file)):  # and only once
        _operate(snapshot, settings)
    return Run(settings, _core.Net(snapshot, run_options(settings)), provider, checkpoint)


def _refuse_idle_flags(run: Run) -> None:
    """A flag that is typed and would do nothing is a mistake. One in a net's [run] section is not."""
    idle = set(_ONLY_FOR_BATCHES if run.has_recognised_data else _ONLY_FOR_RECOGNISED_DATA)
    if run.provider.preprocessing is None or (run.settings.own_preprocessing and not run.has_recognised_data):
        idle |= {flag.name for flag in IMAGE_FLAGS}
    if typed := [flag.option for flag in ALL_FLAGS if flag.name in idle & run.settings.given]:
        run.close()
        raise ConfigError(f"{typed[0]} does not apply to this net with the data provider '{run.settings.dp_type}'")


def _set_preprocessing(run: Run) -> None:
    settings, provider = run.settings, run.provider
    if settings.own_preprocessing and not run.has_recognised_data:
        return
    if provider.preprocessing is not None:
        # Recognised data comes with the stored flags and the net's defaults already in its preprocessing.
        values = settings.typed() if run.has_recognised_data else vars(settings)
        provider.preprocessing = adjusted(provider.preprocessing, values, provider.white)
    run.net.set_preprocessing(None if provider.preprocessing is None else provider.preprocessing._to_core())


def start(arguments: argparse.Namespace, verbose: bool = True) -> Run:
    checkpoint = checkpoint_to_load(Recipe(arguments))
    run = _new_run(Recipe(arguments), verbose) if checkpoint is None else _stored_run(arguments, checkpoint)
    run = replace(run, verbose=verbose)
    announced(run.net)
    _refuse_idle_flags(run)
    _set_preprocessing(run)
    if run.settings.testing_freq is None:
        run.settings.testing_freq = 1 if run.has_recognised_data else 50 if run.dialect == "v1" else 57
    record = run.net.record()
    record.class_names = run.provider.class_names
    record.flags = run.settings.to_json()
    run.net.set_record(record)
    return run
