"""Where labelled images come from: class folders, or the archives of ILSVRC 2012."""

import io
import tarfile
from dataclasses import dataclass
from pathlib import Path

from convnet.data.class_names import numbering
from convnet.data.folders import find_classes
from convnet.errors import DataError

_TRAIN_ARCHIVE = "ILSVRC2012_img_train.tar"
_VALIDATION_ARCHIVE = "ILSVRC2012_img_val.tar"
_DEVKIT_ARCHIVE = "ILSVRC2012_devkit_t12.tar.gz"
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


def _from_folders(folder: Path) -> Collection:
    training, held_out = find_classes(folder)
    if not training:
        raise DataError(f"{folder} needs a folder of images for each class, there or under train/ and val/")
    labels = numbering([*training, *held_out], list(training))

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
