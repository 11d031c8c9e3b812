"""A run that Python has asked for: in this process, or on the ranks that it starts."""

import argparse
import signal
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from convnet import _core
from convnet._common.callbacks import Callback
from convnet._common.checkpoints import BEST, read_snapshot
from convnet._common.run_folder import new_folder
from convnet._common.signals import ending_after_save
from convnet.errors import ConfigError, DivergenceError, Error, RankError
from convnet.net import Net, load
from convnet.training import gradient_check, runs
from convnet.training.keywords import from_keywords
from convnet.training.recipe import Recipe
from convnet.training.run_setup import checkpoint_to_load, listed_gpus, start

_DIVERGED = 1
_INTERRUPTED = 128 + signal.SIGINT


def call(keywords: Mapping[str, Any], callbacks: list[Callback], verbose: bool) -> Net:
    arguments, words = from_keywords(keywords)
    typed = runs.settle(arguments)
    if "" in (typed.save_file_override, typed.save_path) and not (
        typed.save_file_override or typed.save_path or typed.load_file
    ):
        raise ConfigError("save_file or save_path is empty; name a folder, or leave both out to save nothing")
    if callbacks and (typed.check_grads or typed.test_only):
        raise ConfigError("callbacks hear of epochs of training, and this run only tests")
    if typed.check_grads:
        run = start(gradient_check.in_float64(arguments), verbose)
        if failures := gradient_check.count_failures(run):
            raise Error(f"the gradient check failed for {failures} of the parameters")
        return run.as_net()
    if runs.starts_ranks(typed):
        if callbacks:
            raise ConfigError("callbacks cannot reach the ranks that gpu= starts; run this program under a launcher")
        return _on_ranks(typed, words, verbose)
    speaks = runs.join_ranks(arguments)
    with ending_after_save():
        return runs.run_here(arguments, callbacks, verbose and speaks)


def _saves_in(folder: Path) -> dict[Path, int]:
    return {file: file.stat().st_mtime_ns for file in (_core.checkpoints_in(folder) if folder.is_dir() else [])}


def _on_ranks(typed: Recipe, words: list[str], verbose: bool) -> Net:
    """The net comes back through its checkpoint, onto the first of the GPUs."""
    with ExitStack() as stack:
        resumed = checkpoint_to_load(typed)
        if typed.save_file_override:
            folder = Path(typed.save_file_override).expanduser()
        elif resumed is not None and not typed.save_path:
            folder = resumed.parent
        else:
            parent = typed.save_path or stack.enter_context(tempfile.TemporaryDirectory(prefix="convnet-"))
            folder = new_folder(Path(parent).expanduser())
            words = [*words, f"--save-file={folder}"]
        before = _saves_in(folder)
        status = runs.start_ranks(typed, words, verbose)
        if status == _INTERRUPTED:
            raise KeyboardInterrupt
        if status != 0:
            error = DivergenceError if status == _DIVERGED else RankError
            raise error(f"the ranks ended with status {status}; their message is on standard error")
        saved = [file for file, time in _saves_in(folder).items() if before.get(file) != time]
        if (last := saved[0] if saved else resumed) is None:
            raise ConfigError("the ranks had no epoch to train, so there is no net to return")
        last = folder / BEST if (folder / BEST).is_file() else last
        precision = Recipe(argparse.Namespace(), read_snapshot(last).record.flags).precision
        return load(last, f"cuda:{listed_gpus(typed)[0]}", precision, backend=typed.backend, read_path=typed.read_path)
