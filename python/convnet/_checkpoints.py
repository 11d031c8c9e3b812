"""Finds and opens checkpoints."""

import re
from pathlib import Path

from convnet import _core
from convnet._arguments import Array
from convnet._config import PathLike
from convnet._old_checkpoints import read_old_checkpoint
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


def is_safetensors(file: Path) -> bool:
    """Its header is JSON, after a length whose upper half is zero. No pickle, zip or gzip starts so."""
    try:
        with file.open("rb") as stream:
            return stream.read(9)[4:] == b"\0\0\0\0{" or file.suffix == ".safetensors"
    except OSError as error:
        raise CheckpointError(f"cannot read {file}: {error.strerror}") from None


def named_tensors(snapshot: _core.Snapshot) -> dict[str, Array]:
    """As Net.state_dict() gives them: a shared matrix under each user's name."""
    stored, by_index, named = snapshot.tensors, {}, {}
    for node in snapshot.graph().nodes():
        for parameter in node["parameters"]:
            name = f"{node['name']}.{parameter['name']}"
            if not parameter["shared"]:
                by_index[parameter["index"]] = stored[name]
            named[name] = by_index[parameter["index"]]
    return named


def read_snapshot(file: Path) -> _core.Snapshot:
    if not is_safetensors(file):
        return read_old_checkpoint(file)
    return _core.Snapshot.read(file)
