"""Finds and opens checkpoints."""

import re
from pathlib import Path

from convnet import _core
from convnet._config import PathLike
from convnet.errors import CheckpointError

_NUMBERED = re.compile(r"(\d+)\.(\d+)(\.safetensors)?")


def newest_in(folder: Path) -> Path | None:
    """The checkpoint of the latest position. Other files are passed over."""
    try:
        names = [_NUMBERED.fullmatch(entry.name) for entry in folder.iterdir() if entry.is_file()]
    except OSError as error:
        raise CheckpointError(f"cannot read {folder}: {error.strerror}") from None
    newest = max(filter(None, names), key=lambda name: (int(name[1]), int(name[2]), bool(name[3])), default=None)
    return None if newest is None else folder / newest[0]


def find_checkpoint(path: PathLike) -> Path:
    place = Path(path).expanduser()
    if not place.is_dir():
        return place
    if file := newest_in(place):
        return file
    runs = sorted(run.name for run in place.glob("ConvNet__*"))
    hint = f"; did you mean {place / runs[-1]}?" if runs else ""
    raise CheckpointError(f"{place} holds no checkpoint named <epoch>.<batch>{hint}")


def read_snapshot(file: Path) -> _core.Snapshot:
    return _core.Snapshot.read(file)
