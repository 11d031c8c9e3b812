"""Trains a net from its config files, or goes on from a checkpoint. It takes the flags of both cuda-convnets."""

import argparse
import os
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout, suppress
from itertools import count
from pathlib import Path

from convnet import _core
from convnet._common.config import layer_keys
from convnet._common.progress import Observers, ProgressBar, printable
from convnet.cli import gradient_check, log, test
from convnet.cli.flags import ALL_FLAGS, Settings, add_flags
from convnet.cli.metrics import Metrics
from convnet.cli.run_setup import Run, listed_gpus, require, start
from convnet.distributed import joining
from convnet.distributed.launchers import find_rank_info, writes_to_terminal
from convnet.distributed.supervisor import supervise
from convnet.errors import CheckpointError, ConfigError, Error


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, ALL_FLAGS)


def run(arguments: argparse.Namespace) -> int:
    words = vars(arguments).pop("words")
    typed = Settings(arguments)
    if typed.check_grads:
        return gradient_check.check(arguments)
    if (typed.write_features or typed.test_out) and (typed.load_file or typed.save_file_override):
        arguments.test_only = typed.test_only = True
    if not (typed.load_file or typed.save_file_override or typed.save_path or typed.test_only):
        raise ConfigError("a new run needs --save-path or --save-file for its checkpoints, and an old one --load-file")
    gpus = listed_gpus(typed)
    if find_rank_info() is None:
        if _starts_ranks(typed, gpus):
            return supervise([sys.executable, "-m", "convnet", "train", *words], len(gpus))
    elif not typed.test_only and (world := joining.join(typed.device, gpus)[1]) and world.rank > 0:
        arguments.metrics = arguments.tensorboard = ""
        warnings.simplefilter("ignore", UserWarning)  # the first rank gives the same ones
        with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
            return _run_here(arguments)
    return _run_here(arguments)


def _starts_ranks(typed: Settings, gpus: list[int]) -> bool:
    """A command for more GPUs than there are runs on the first, with the same maths."""
    wanted = len(gpus) > 1 and not typed.test_only and os.environ.get("CONVNET_PARALLEL") != "0"
    return wanted and max(gpus) < _core.cuda_status()["gpus"] and _core.auto_device()[0] != "cpu"


def _run_here(arguments: argparse.Namespace) -> int:
    with closing(start(arguments)) as started:
        if started.checkpoint is None:
            log.print_layers(started)
        if started.provider.summary and not started.settings.test_only:
            print(f"Data: {started.provider.summary}")
        if not started.settings.test_only:
            _train(started)
            return 0
        test.test(started)
        if started.settings.force_save:
            with _folder(started, _folder_path(started)) as folder:
                print(f"Saved checkpoint to {started.net.save_in(folder).parent}")
    return 0


def _folder_path(started: Run) -> Path:
    settings = started.settings
    if settings.save_file_override:
        return Path(settings.save_file_override).expanduser()
    if started.checkpoint is not None and "save_path" not in settings.given:
        return started.checkpoint.parent
    require(settings, "save_path")
    parent, world = Path(settings.save_path).expanduser(), joining.current()
    if world is None:
        return _new_folder(parent)
    return parent / world.text_of(0, _new_folder(parent).name if world.rank == 0 else "")


def _new_folder(parent: Path) -> Path:
    name = time.strftime("ConvNet__%Y-%m-%d_%H.%M.%S")
    # Two runs can start in the same second, and only one of them can make the folder.
    for copy in count():
        folder = parent / (f"{name}_{copy}" if copy else name)
        try:
            parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                folder.mkdir()
                break
        except OSError as error:
            raise CheckpointError(f"cannot save checkpoints in {parent}: {error.strerror}") from None
    return folder


@contextmanager
def _folder(started: Run, path: Path) -> Iterator[_core.CheckpointFolder]:
    with closing(_core.CheckpointFolder(path, started.settings.max_filesize_mb << 20, joining.current())) as folder:
        if started.checkpoint is not None:
            folder.adopt(started.checkpoint)
        try:
            yield folder
        except BaseException as error:
            newest = folder.last_saved() or started.checkpoint
            if newest and isinstance(error, Error):
                error.args = (f"{error}; the run can go on from {newest}",)
            elif newest:
                with suppress(OSError):  # the terminal may be gone
                    print(f"convnet: the run can go on from {printable(str(newest))}", file=sys.stderr)
            raise


def _train(started: Run) -> None:
    settings, net = started.settings, started.net
    require(settings, "train_batch_range", "test_batch_range")
    if settings.write_features or settings.test_out:
        raise ConfigError("--write-features and --test-out need a checkpoint, from --load-file")
    if settings.multiview_test:
        test.require_views(started)
    started.provider.check_present(settings.train_batch_range + settings.test_batch_range)
    ranges = (settings.train_batch_range, settings.test_batch_range)
    plan = _core.BatchRun(
        *ranges,
        settings.num_epochs,
        settings.testing_freq,
        settings.test_one,
        settings.multiview_test,
        shuffle=started.has_recognised_data,
        drop_last=settings.drop_last,
    )
    position = net.record().position
    done = plan.batches_done(position)
    rounds = settings.num_epochs * len(settings.train_batch_range) - done
    if rounds <= 0:
        print(f"Nothing to train: the net is past epoch {settings.num_epochs}. Raise --epochs to go on.")
        return
    # Whitening looks at the first cases on every rank.
    if net.ranks > 1 and not any(keys.get("init") == "whiten" for keys in layer_keys(net.graph.spec).values()):
        started.provider.share = net.share_of
    path = _folder_path(started)
    with _folder(started, path) as folder:
        if started.checkpoint is not None:
            print(f"Going on from {started.checkpoint}")
        on_terminal = writes_to_terminal()
        if on_terminal:
            print(f"{log.describe_device(net)}\nSaving checkpoints to {path}")
        else:
            log.print_banner(started, path)
        with (
            closing(Metrics(started, position, done)) as metrics,
            closing(ProgressBar(net.graph, rounds) if on_terminal else log.TrainingLog(started)) as display,
        ):
            net.train_batches(started.provider.load, plan, folder, Observers(display, metrics))
    log.print_accuracy(started, net.record().test_history[-1].costs)
    print("Launches:", ", ".join(f"{name} {count}" for name, count in net.counters().items()) or "none counted")
