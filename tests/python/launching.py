"""Starts ranks, and compares what they give."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import convnet
from convnet import _core
from samples import CIFAR_FLAGS, assert_close_to_scale

CONVNET = [sys.executable, "-m", "convnet"]
ROUNDING = 2e-5


def torchrun(ranks):
    pytest.importorskip("torch")
    return [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"]


def mpirun(ranks):
    try:
        _core.mpi_file()
    except convnet.DeviceError as error:
        pytest.skip(str(error))
    if not shutil.which("mpirun"):
        pytest.skip("needs Open MPI's mpirun")
    return ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", str(ranks)]


def run(*words, status=0):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=200)
    assert done.returncode == status, done.stdout[-2000:] + done.stderr[-4000:]
    return done


def results_of(ranks):
    return [pickle.loads(Path(f"results-{rank}").read_bytes()) for rank in range(ranks)]


def assert_alike(got, wanted, tolerance=ROUNDING):
    for name, values in wanted.items():
        assert_close_to_scale(got[name], np.asarray(values), tolerance, name)


def train_words(device, ranks, net="hybrid", data=CIFAR_FLAGS):
    """On a GPU, the command starts the ranks itself."""
    flags = [
        f"--layer-def={net}.cfg",
        *data,
        "--inner-size=6",
        "--std=0.25",
        "--precision=fp32",
        "--save-file=run",
    ]
    if device == "cpu":
        return [*(mpirun(ranks) if ranks > 1 else []), *CONVNET, *flags, "--device=cpu"]
    return [*CONVNET, *flags, "--gpu=" + ",".join("0" * ranks)]
