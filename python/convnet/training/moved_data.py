"""What follows when a run's data is no longer where its checkpoint has it."""

import warnings
from pathlib import Path

from convnet import _core
from convnet.data.provider import Provider
from convnet.data.recognised import RECOGNISED
from convnet.errors import DataError
from convnet.training.recipe import Recipe


def _is_gone(path: str | None) -> bool:
    """A name of a set is stored as it is, and a path in full."""
    return path is not None and Path(path).is_absolute() and not Path(path).exists()


def follow_data(settings: Recipe, stored: Recipe) -> None:
    """A table within the data moves with it."""
    if settings.dp_type != RECOGNISED or not stored.data_path:
        return
    if "data_path" not in settings.given and _is_gone(stored.data_path):
        raise DataError(f"the run's data is no longer at {stored.data_path}; name its place with --data-path")
    if "label_table" in settings.given or not _is_gone(stored.label_table):
        return
    table = Path(stored.label_table)
    if table.is_relative_to(stored.data_path):
        table = Path(settings.data_path).expanduser() / table.relative_to(stored.data_path)
    if table.exists():
        settings.label_table = str(table)
        settings.given.add("label_table")
    elif not settings.test_only or "data_path" not in settings.given:
        raise DataError(f"the run's table is no longer at {stored.label_table}; name its place with --labels")


def warn_if_trained_on(settings: Recipe, stored: Recipe, provider: Provider, history: _core.RunRecord) -> None:
    """Of a set at another path, all of which is about to be tested."""
    if provider.has_own_tests or not stored.held_out or not history.train_history or not history.test_history:
        return
    if sum(provider.case_counts) == history.train_history[-1].costs.cases + history.test_history[-1].costs.cases:
        share = f"--held-out {stored.held_out:g}" if stored.dp_type else "the run's --held-out"  # Python stores none
        warnings.warn(
            f"{settings.data_path} has as many images as the run's own set, and all are tested; if it is that set, "
            f"pass {share} to test only those that it held out",
            stacklevel=1,
        )
