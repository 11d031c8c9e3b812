"""Writes JPEG batches for the `image` provider, from class folders or the archives of ILSVRC 2012."""

import argparse
import math
import os
import shlex
import shutil
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from convnet._common.arguments import Array
from convnet._common.progress import say
from convnet.data.pickles import write_pickle
from convnet.errors import DataError
from convnet.legacy.make_data.pictures import Statistics, prepare
from convnet.legacy.make_data.sources import Picture, find_pictures
from convnet.training.flags import counting

_SUB_BATCH = 1024
_VALIDATION_START_MULTIPLE = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--src-dir",
        type=Path,
        required=True,
        help="a folder for each class, there or under train/ and val/; or the archives",
    )
    parser.add_argument("--tgt-dir", type=Path, required=True, help="where to write; it must hold no batches yet")
    parser.add_argument("--size", type=counting(1, 4096), default=256, help="side of the stored images (default 256)")
    parser.add_argument("--batch-size", type=counting(1), default=3072, help="images in a batch (default 3072)")
    parser.add_argument("--seed", type=counting(0), default=0, help="of the training images' order (default 0)")
    parser.add_argument("--skip-broken", action="store_true", help="warn of an unreadable image and go on")


class _Writer:
    def __init__(self, arguments: argparse.Namespace, pool: ThreadPoolExecutor) -> None:
        self._arguments = arguments
        self._pool = pool
        self.statistics = Statistics(arguments.size)

    def _prepare(self, picture: Picture) -> tuple[bytes, Array] | DataError:
        try:
            return prepare(picture, self._arguments.size)
        except DataError as error:
            return error

    def _write_part(self, path: Path, pictures: list[Picture], training: bool) -> int:
        jpegs, labels = [], []
        for picture, result in zip(pictures, self._pool.map(self._prepare, pictures), strict=True):
            if isinstance(result, DataError):
                if not self._arguments.skip_broken:
                    raise DataError(f"{result}; remove it, or pass --skip-broken")
                warnings.warn(f"{result}; it is left out", stacklevel=1)
                continue
            jpegs.append(result[0])
            labels.append([picture.label])
            if training:
                self.statistics.add(result[1])
        write_pickle(path, {"data": jpegs, "labels": labels}, protocol=4)
        return len(jpegs)

    def write(self, pictures: list[Picture], first: int, kind: str) -> range:
        size = self._arguments.batch_size
        numbers = range(first, first + math.ceil(len(pictures) / size))
        for index, number in enumerate(numbers):
            began = time.perf_counter()
            batch = pictures[index * size : (index + 1) * size]
            folder = self._arguments.tgt_dir / f"data_batch_{number}"
            folder.mkdir(exist_ok=True)
            written = 0
            for part, start in enumerate(range(0, len(batch), _SUB_BATCH)):
                written += self._write_part(
                    folder / f"{folder.name}.{part}", batch[start : start + _SUB_BATCH], kind == "training"
                )
            if written == 0:
                raise DataError(f"no image of {folder} could be read")
            print(
                f"Wrote {folder} ({kind} batch {index + 1} of {len(numbers)}) ({time.perf_counter() - began:.2f} sec)",
                flush=True,
            )
        return numbers


def run(arguments: argparse.Namespace) -> None:
    found = find_pictures(arguments.src_dir.expanduser())
    target = arguments.tgt_dir = arguments.tgt_dir.expanduser()
    if (target / "batches.meta").exists() or any(target.glob("data_batch_*")):
        raise DataError(f"{target} already holds batches; name another folder, or remove them")
    target.mkdir(parents=True, exist_ok=True)
    shuffled = [found.training[i] for i in np.random.RandomState(arguments.seed).permutation(len(found.training))]
    try:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            writer = _Writer(arguments, pool)
            training = writer.write(shuffled, 0, "training")
            first = math.ceil(len(training) / _VALIDATION_START_MULTIPLE) * _VALIDATION_START_MULTIPLE
            validation = writer.write(found.validation, first, "validation")
    except BaseException:
        # The folder held no batches before, so these are ours; without their meta file they are of no use.
        for folder in target.glob("data_batch_*"):
            shutil.rmtree(folder)
        raise
    meta = {
        "batch_size": arguments.batch_size,
        "num_vis": 3 * arguments.size**2,
        "label_names": found.class_names,
        "dp_type": "image",
    }
    meta |= {"data_mean": writer.statistics.mean_image(), "color_pca": writer.statistics.colour_components()}
    write_pickle(target / "batches.meta", meta)
    tests = validation or training
    say(f"{len(found.class_names)} classes; {len(found.training)} images to train, {len(found.validation)} to test:")
    ranges = f"--train-range 0-{training[-1]} --test-range {tests[0]}-{tests[-1]}"
    say(f"  --data-provider image --data-path {shlex.quote(str(target))} {ranges}")
