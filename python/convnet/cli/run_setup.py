"""From flags to a net and its data, for a new run or a stored one."""

import argparse
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

from convnet import _core
from convnet._checkpoints import find_checkpoint, newest_in, read_snapshot
from convnet._config import find_definition, layer_keys, read_spec, reread_parameters
from convnet._init_functions import graph_options
from convnet.cli.flags import ALL_FLAGS, Settings
from convnet.errors import ConfigError, ConfigWarning
from convnet.providers.base import Provider, ProviderOptions
from convnet.providers.registry import make_provider


@dataclass(frozen=True)
class Run:
    settings: Settings
    net: _core.Net
    provider: Provider
    checkpoint: Path | None  # that it was loaded from

    @property
    def dialect(self) -> str:
        return self.net.graph.spec.dialect

    def close(self) -> None:
        self.provider.close()


def require(settings: Settings, *names: str) -> None:
    if missing := [flag.option for flag in ALL_FLAGS if flag.name in names and getattr(settings, flag.name) is None]:
        raise ConfigError(f"this needs {', '.join(missing)}")


def run_options(settings: Settings) -> _core.RunOptions:
    device = settings.device
    if device == "auto" and _core.cuda_status()["gpus"] == 0:
        print(f"convnet: using the CPU: {_core.cuda_status()['problem']}", file=sys.stderr)
    elif device in ("auto", "cuda") and settings.gpu and settings.gpu[0] >= 0:
        device = f"cuda:{settings.gpu[0]}"
        if len(settings.gpu) > 1:
            print(f"convnet: using {device} alone, with the same maths as on all of --gpu", file=sys.stderr)
    return _core.RunOptions(device, settings.precision, settings.backend, settings.read_path, True)


def _in_layer_path(settings: Settings, name: str | None) -> Path | None:
    return Path(settings.layer_path).expanduser() / Path(name).expanduser() if name else None


def read_config(settings: Settings) -> _core.NetSpec:
    definition = _in_layer_path(settings, settings.layer_def)
    if definition is None:
        raise ConfigError("this needs --layer-def, the net's definition file")
    return read_spec(definition, _in_layer_path(settings, settings.layer_params), settings.dialect, settings.strict)


def _reread_parameters(spec: _core.NetSpec, settings: Settings) -> None:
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


def _checkpoint_to_load(settings: Settings) -> Path | None:
    # A run that has saved goes on from there, even if it first started from --load-file.
    folder = Path(settings.save_file_override).expanduser() if settings.save_file_override else None
    saved = newest_in(folder) if folder is not None and folder.is_dir() else None
    return saved or (find_checkpoint(settings.load_file) if settings.load_file else None)


def _new_run(settings: Settings) -> Run:
    require(settings, "layer_def", "dp_type")
    spec = read_config(settings)
    provider = make_provider(
        settings.dp_type, _provider_options(settings, spec, settings.seed or 0, _core.Position(0, -1))
    )
    options = graph_options(len(provider.class_names), settings.seed or 0)
    net = _core.Net(spec, provider.inputs, settings.minibatch_size, options, run_options(settings))
    if settings.unshare_weights or settings.conv_to_local:
        _operate(snapshot := net.snapshot(), settings)
        net = _core.Net(snapshot, run_options(settings))
    return Run(settings, net, provider, None)


def _provider_options(settings: Settings, spec: _core.NetSpec, seed: int, position: _core.Position) -> ProviderOptions:
    indices = [keys["dataIdx"] for keys in layer_keys(spec).values() if "dataIdx" in keys]
    inputs = 1 + max((int(index) for index in indices if index.isdecimal() and len(index) < 4), default=0)
    if not (batches := settings.train_batch_range):
        return ProviderOptions(settings, spec.dialect, inputs, seed)
    done = _core.BatchRun(batches, batches, 1, 1, False, False).batches_done(position)
    return ProviderOptions(
        settings, spec.dialect, inputs, seed, (done // len(batches) + 1, batches[done % len(batches)])
    )


def _operate(snapshot: _core.Snapshot, settings: Settings) -> None:
    if settings.unshare_weights:
        snapshot.unshare_weights(settings.unshare_weights)
    if settings.conv_to_local:
        snapshot.conv_to_local(settings.conv_to_local)


def _stored_run(arguments: argparse.Namespace, checkpoint: Path) -> Run:
    snapshot = read_snapshot(checkpoint)
    stored = Settings(argparse.Namespace(), snapshot.record.flags)
    settings = Settings(arguments, snapshot.record.flags)
    for name, option in (("inner_size", "--inner-size"), ("crop_border", "--crop-border")):
        if snapshot.record.flags and getattr(settings, name) != getattr(stored, name):
            raise ConfigError(f"{option} cannot be changed: the net was made for {getattr(stored, name)}")
    require(settings, "dp_type")
    if not snapshot.record.flags and snapshot.preprocessing is not None:
        settings.own_preprocessing = True
        settings.inner_size = snapshot.preprocessing.fields()["crop"][0]
    _reread_parameters(snapshot.spec, settings)
    if "minibatch_size" in settings.given:
        snapshot.batch_size = settings.minibatch_size
    settings.minibatch_size = snapshot.batch_size
    if settings.seed is not None:
        snapshot.seed = settings.seed
    provider = make_provider(
        settings.dp_type, _provider_options(settings, snapshot.spec, snapshot.seed, snapshot.record.position)
    )
    snapshot.set_inputs(provider.inputs)

    if not settings.load_file or checkpoint == find_checkpoint(settings.load_file):  # and not again on resuming
        _operate(snapshot, settings)
    return Run(settings, _core.Net(snapshot, run_options(settings)), provider, checkpoint)


def start(arguments: argparse.Namespace) -> Run:
    checkpoint = _checkpoint_to_load(Settings(arguments))
    run = _new_run(Settings(arguments)) if checkpoint is None else _stored_run(arguments, checkpoint)
    if not run.settings.own_preprocessing:
        preprocessing = run.provider.preprocessing
        run.net.set_preprocessing(None if preprocessing is None else preprocessing._to_core())
    if run.settings.testing_freq is None:
        run.settings.testing_freq = 50 if run.dialect == "v1" else 57
    record = run.net.record()
    record.class_names = run.provider.class_names
    record.flags = run.settings.to_json()
    run.net.set_record(record)
    return run
