"""Runs the build tools. The environment steers them as docs/building.md says."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run(*words, stdin=None, **environment):
    """Standard output, of a command that must succeed."""
    done = subprocess.run(
        list(map(str, words)), env=os.environ | environment, stdin=stdin, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def build(name, **options):
    """Configures build/<name> with these CONVNET_ options, and builds all of it."""
    folder = ROOT / "build" / name
    usual = dict.fromkeys(("NCCL", "MPI", "NVJPEG"), "AUTO")
    inherited = {
        key: os.environ[f"CONVNET_{key}"] for key in ("CUDA", "ARCHITECTURES") if f"CONVNET_{key}" in os.environ
    }
    run(
        *("cmake", "-S", ROOT, "-B", folder, "-GNinja", f"-DPython_EXECUTABLE={sys.executable}"),
        f"-DGOOGLETEST_SOURCE_DIR={ROOT}/build/googletest/usr/src/googletest",
        *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        *(f"-DCONVNET_{key}={value}" for key, value in (usual | inherited | options).items()),
    )
    run("cmake", "--build", folder, "--parallel", len(os.sched_getaffinity(0)))
    return folder


def assert_needs_no_nvidia_library(binary):
    """So that it starts on a machine that has none. The driver and cuBLAS are opened on first use, and cuDNN never."""
    needed = re.findall(r"NEEDED.*\[(.*)]", run("readelf", "--dynamic", binary))
    assert "libc.so.6" in needed
    assert not [name for name in needed if re.match("libcu|libnv|libnccl|libmpi|libtorch", name)]
    assert not re.search(r"\b(cudnn|cublas|cu[A-Z])\w+", run("nm", "--dynamic", "--undefined-only", binary))
    assert b"libcudnn" not in Path(binary).read_bytes()
