"""Finds and opens checkpoints."""

import warnings
from pathlib import Path

from convnet import _core
from convnet._common import hooks
from convnet._common.arguments import Array
from convnet._common.config import PathLike
from convnet.errors import CheckpointError, CheckpointWarning, DamageError

BEST = "best.safetensors"
IMPORTED = "model.safetensors"  # as `convnet import` writes it
# What gets there when arguments are swapped. Any other file may be a pickle of the originals.
_OTHER_FILES = {
    **dict.fromkeys((".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp"), "an image"),
    **dict.fromkeys((".csv", ".tsv"), "a table"),
    ".cfg": "a config file",
    ".onnx": "an exported model",
}


def newest_in(folder: Path) -> Path | None:
    """The checkpoint of the latest position that is not damaged. Other files are passed over."""
    return _first_sound(_core.checkpoints_in(folder))


def best_in(folder: Path) -> Path | None:
    """The one that --keep-best has kept, or else the newest."""
    return _first_sound([folder / BEST] * (folder / BEST).is_file() + _core.checkpoints_in(folder))


def _first_sound(files: list[Path]) -> Path | None:
    if len(files) < 2:
        return files[0] if files else None
    damage: list[DamageError] = []
    for file in files:
        try:
            read_snapshot(file)
        except DamageError as error:
            damage.append(error)
            continue
        for passed_over in damage:
            warnings.warn(f"{passed_over}; using {file.name} instead", CheckpointWarning, stacklevel=1)
        return file
    raise damage[0]


def find_checkpoint(path: PathLike, newest: bool = False) -> Path:
    """A folder stands for its best checkpoint, and for training to go on from, for its `newest`."""
    place = Path(path).expanduser()
    if not place.is_dir():
        return place
    if file := newest_in(place) if newest else best_in(place):
        return file
    if (place / IMPORTED).is_file():
        return place / IMPORTED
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
        if kind := _OTHER_FILES.get(file.suffix.lower()):
            raise CheckpointError(f"{file} is {kind}, where a checkpoint or a run's folder belongs")
        return hooks.read_old_checkpoint(file)
    return _core.Snapshot.read(file)
