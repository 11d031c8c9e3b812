"""Where labelled images come from: class folders, or the archives of ILSVRC 2012."""

import io
import tarfile
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from convnet.errors import DataError

_TRAIN_ARCHIVE = "ILSVRC2012_img_train.tar"
_VALIDATION_ARCHIVE = "ILSVRC2012_img_val.tar"
_DEVKIT_ARCHIVE = "ILSVRC2012_devkit_t12.tar.gz"
_VALIDATION_FOLDERS = ("val", "valid", "validation", "test")
_WORDNET_ID_LENGTH = 9


@dataclass(frozen=True, slots=True)
class Picture:
    name: str
    label: int
    file: Path
    offset: int = 0  # in an archive
    size: int = -1

    def read(self) -> bytes:
        with self.file.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.size)


@dataclass(frozen=True)
class Collection:
    class_names: list[str]
    training: list[Picture]
    validation: list[Picture]


def find_pictures(folder: Path) -> Collection:
    if not folder.is_dir():
        raise DataError(f"--src-dir: there is no folder {folder}")
    if not any((folder / name).exists() for name in (_TRAIN_ARCHIVE, _VALIDATION_ARCHIVE, _DEVKIT_ARCHIVE)):
        return _from_folders(folder)
    try:
        return _from_archives(folder)
    except (tarfile.TarError, EOFError, LookupError, ValueError) as error:
        raise DataError(f"cannot read the ILSVRC archives in {folder}: {error}") from None


def _is_visible(path: Path) -> bool:
    return not path.name.startswith((".", "__MACOSX"))


def _class_folders(folder: Path) -> dict[str, list[Path]]:
    suffixes = {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}

    def images(directory: Path) -> list[Path]:
        files = (file for file in directory.rglob("*") if file.suffix.lower() in suffixes and file.is_file())
        return sorted(
            file for file in files if all(_is_visible(Path(part)) for part in file.relative_to(directory).parts)
        )

    found = {entry.name: images(entry) for entry in sorted(folder.iterdir()) if entry.is_dir() and _is_visible(entry)}
    return {name: files for name, files in found.items() if files}


def _from_folders(folder: Path) -> Collection:
    parts = {entry.name.lower(): entry for entry in folder.iterdir() if entry.is_dir()}
    is_split = "train" in parts and bool(_class_folders(parts["train"]))
    training = _class_folders(parts["train"] if is_split else folder)
    if not training:
        raise DataError(f"{folder} needs a folder of images for each class, there or under train/ and val/")
    held_out = next((_class_folders(parts[name]) for name in _VALIDATION_FOLDERS if is_split and name in parts), {})
    if strangers := sorted(set(held_out) - set(training)):
        raise DataError(f"the validation class '{strangers[0]}' has no training images")
    labels = {name: label for label, name in enumerate(training)}

    def pictures(classes: dict[str, list[Path]]) -> list[Picture]:
        return [Picture(str(file), labels[name], file) for name, files in classes.items() for file in files]

    return Collection(list(training), pictures(training), pictures(held_out))


def _devkit_file(devkit: tarfile.TarFile, name: str) -> bytes:
    file = devkit.extractfile(f"ILSVRC2012_devkit_t12/data/{name}")
    if file is None:
        raise ValueError(f"{name} is not a file")
    return file.read()


def _from_archives(folder: Path) -> Collection:
    try:
        from scipy.io import loadmat
    except ImportError:
        raise DataError("reading the ILSVRC devkit needs SciPy: pip install scipy") from None
    with tarfile.open(folder / _DEVKIT_ARCHIVE) as devkit:
        synsets = loadmat(io.BytesIO(_devkit_file(devkit, "meta.mat")), squeeze_me=True)["synsets"]
        truth = [int(word) - 1 for word in _devkit_file(devkit, "ILSVRC2012_validation_ground_truth.txt").split()]
    # A label is the devkit's number less 1. The classes come first there; the rest are WordNet's inner nodes.
    leaves = sorted(
        (synset for synset in synsets if synset["num_children"] == 0), key=lambda synset: int(synset["ILSVRC2012_ID"])
    )
    labels = {str(synset["WNID"]): label for label, synset in enumerate(leaves)}

    training = []
    path = folder / _TRAIN_ARCHIVE
    with tarfile.open(path, "r:") as outer:
        for archive in filter(tarfile.TarInfo.isfile, outer):
            with tarfile.open(fileobj=outer.extractfile(archive), mode="r:") as inner:
                for member in filter(tarfile.TarInfo.isfile, inner):
                    label = labels[Path(member.name).name[:_WORDNET_ID_LENGTH]]
                    training.append(
                        Picture(member.name, label, path, archive.offset_data + member.offset_data, member.size)
                    )

    path = folder / _VALIDATION_ARCHIVE
    with tarfile.open(path, "r:") as images:
        members = sorted(filter(tarfile.TarInfo.isfile, images), key=lambda member: member.name)
    if len(members) != len(truth):
        raise ValueError(f"there are {len(members)} validation images and {len(truth)} labels")
    validation = [Picture(m.name, label, path, m.offset_data, m.size) for m, label in zip(members, truth, strict=True)]
    return Collection([str(synset["words"]) for synset in leaves], training, validation)
