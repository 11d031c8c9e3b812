"""Ranks share the reading of image files, and each ends with what one rank alone would have."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

import convnet
import rank_jobs
from convnet import compat
from convnet.legacy.providers.decoding import Decoder
from launching import assert_alike, mpirun, results_of, run, torchrun, train_words
from samples import write_class_folders

pytestmark = pytest.mark.usefixtures("rank_nets")

RANKS = 3
BROKEN = "photos/train/class 3/999.png"


def check_shares(results):
    with pytest.warns(UserWarning, match="it is not an image; it is left out"):
        alone = rank_jobs.arrays_of(convnet.open_data("photos", image_size=8, skip_broken=True))
    files = sorted([BROKEN, *map(str, Path("photos").rglob("0*.PNG"))])
    for kind in ("in memory", "on disk", "on two machines"):
        shares = [rank[kind]["decoded"] for rank in results]
        assert sorted(file for share in shares for file in share) == files
        assert max(map(len, shares)) - min(map(len, shares)) <= 2  # one of each part
        for rank in results:
            assert rank[kind]["warnings"] == [f"cannot read {BROKEN}: it is not an image; it is left out"]
            for got, wanted in zip(rank[kind]["arrays"], alone, strict=True):
                np.testing.assert_array_equal(got, wanted)
    assert [rank["on disk"]["writes"] for rank in results] == [True, False, False]
    assert [rank["on two machines"]["writes"] for rank in results] == [True, True, False]
    assert not any(Path("cache").iterdir())


def check_mistakes(results):
    for index, rank in enumerate(results):
        assert rank["broken"].startswith(f"DataError: cannot read {BROKEN}: it is not an image; mend or remove it")
        for kind, part in {"files": "image files", "size": "image size", "calls": "calls"}.items():
            assert rank[kind].startswith(f"ConfigError: rank 2 and rank 0 differ in their {part};")
        speaker = "DataError" if index == 2 else "PeerError: rank 2 has stopped: DataError"
        assert rank["no room"].startswith(f"{speaker}: cannot keep a large data set in hybrid.cfg/cache")


@pytest.mark.parametrize(
    ("launcher", "device"), [(mpirun, "cpu"), (mpirun, "gpu"), (torchrun, "gpu")], indirect=["device"]
)
def test_each_file_of_a_class_folder_is_decoded_by_one_rank(launcher, device):
    write_class_folders()
    write_class_folders("others", parts=[("train", 31), ("val", 30)])
    Path(BROKEN).write_text("not an image")
    run(*launcher(RANKS), *[sys.executable] * (launcher is mpirun), rank_jobs.__file__, "folders", device)
    check_shares(results_of(RANKS))
    check_mistakes(results_of(RANKS))


def test_the_command_trains_on_a_class_folder_as_one_rank_does(device):
    write_class_folders()
    Path(BROKEN).write_text("not an image")
    data = ["--data-path=photos", "--skip-broken", "--epochs=2", "--mini=8"]
    run(*train_words(device, 1, data=data), "--save-file=alone")
    errors = run(*train_words(device, RANKS, data=data)).stderr
    assert len(re.findall(f"warning: cannot read .*{BROKEN}", errors)) == 1
    together, alone = (convnet.load(folder, "cpu") for folder in ("run", "alone"))
    np.testing.assert_array_equal(together.preprocessing.mean, alone.preprocessing.mean)
    assert_alike(together.state_dict(), alone.state_dict())


def test_each_rank_decodes_only_its_share_of_the_jpegs(command):
    write_class_folders(height=16, width=16)
    command("make-data", "--src-dir=photos", "--tgt-dir=data", "--size=8")
    words = ["--data-provider=image", "--train-range=0", "--test-range=1000", "--epochs=2", "--mini=8"]
    run(*train_words("cpu", 1), *words, "--save-file=alone")
    run(*train_words("cpu", 2), *words)
    assert_alike(convnet.load("run", "cpu").state_dict(), convnet.load("alone", "cpu").state_dict())

    decoder = Decoder(8)
    jpeg = compat.unpickle(compat.sub_batches(Path("data/data_batch_0"))[0])["data"][0]
    pixels, sizes = decoder.decode([None, jpeg], ["left out", "read"])
    decoder.close()
    assert (sizes.tolist(), pixels[0].any(), pixels[1].any()) == ([[0, 0], [8, 8]], False, True)
