"""The data sets that are known by name, and their way into the cache."""

import hashlib
import shutil
import sys
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

from convnet._common.arguments import Array
from convnet.data.storage import PIECE_BYTES, cache_folder
from convnet.errors import DataError

_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Download:
    address: str  # of the folder that has the files
    checksums: dict[str, str]  # MD5, as torchvision lists them


NAMED = {
    "cifar10": Download(
        "https://www.cs.toronto.edu/~kriz/", {"cifar-10-python.tar.gz": "c58f30108f718f92721af3b95e74349a"}
    ),
    "cifar100": Download(
        "https://www.cs.toronto.edu/~kriz/", {"cifar-100-python.tar.gz": "eb9058c3a382ffc7106e4002c42a8d85"}
    ),
    "fashion-mnist": Download(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        {
            "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
        },
    ),
    "mnist": Download(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        {
            "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
}

_FASHION_LABELS_SHA256 = "657fbd221bfc9f4198cc14b5619cc33ec57c58dd0e47af4d99d6650759e869a7"
_FASHION_CLASSES = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"


def class_names_of(labels: Array) -> list[str] | None:
    """IDX files hold no names, but Fashion-MNIST's training labels give it away, wherever the files came from."""
    is_fashion = hashlib.sha256(labels.tobytes()).hexdigest() == _FASHION_LABELS_SHA256
    return _FASHION_CLASSES.split(",") if is_fashion else None


def _download(address: str, checksum: str, target: Path) -> None:
    import http.client  # these are slow to import
    import urllib.request

    from tqdm import tqdm

    print(f"convnet: downloading {address}", file=sys.stderr)
    digest = hashlib.md5(usedforsecurity=False)
    try:
        with (
            urllib.request.urlopen(address, timeout=_TIMEOUT_SECONDS) as response,
            target.open("wb") as file,
            tqdm(total=response.length, unit="B", unit_scale=True, leave=False, disable=None) as bar,
        ):
            while piece := response.read(PIECE_BYTES):
                digest.update(piece)
                bar.update(file.write(piece))
    except (OSError, http.client.HTTPException) as error:
        if isinstance(error, urllib.error.HTTPError):
            error.close()
        raise DataError(f"cannot download {address}: {error}; fetch the set by hand, and name its folder") from None
    if digest.hexdigest() != checksum:
        raise DataError(f"{address} came with the MD5 checksum {digest.hexdigest()}, not {checksum}; nothing was kept")


def _unpack(archive_path: Path) -> None:
    """Only regular files, and only under their last names, so that none can land outside the folder."""
    with tarfile.open(archive_path) as archive:
        for member in archive:
            if member.isfile() and (source := archive.extractfile(member)):
                with (archive_path.parent / Path(member.name).name).open("wb") as target:
                    shutil.copyfileobj(source, target)
    archive_path.unlink()


def fetch(name: str) -> Path:
    """The set's folder in the cache. It appears only once every file has passed its check."""
    folder, download = cache_folder() / name, NAMED[name]
    if folder.is_dir() and any(folder.iterdir()):
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{name}.", dir=folder.parent) as scratch:
        (partial := Path(scratch) / name).mkdir()
        for file, checksum in download.checksums.items():
            _download(download.address + file, checksum, partial / file)
            if file.endswith(".tar.gz"):
                _unpack(partial / file)
        try:
            partial.rename(folder)
        except OSError:
            if not folder.is_dir():  # else another process was quicker
                raise
    return folder
