"""Builds that hold little or no code for the GPU. They need one of capability 8.0 or more.

Each is kept in build/narrow/<architectures>, and made only if it is not there.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from building import ROOT, run
from convnet import _core


@pytest.fixture
def built_for(request, monkeypatch):
    status = _core.cuda_status()
    if not status["gpus"] or float(_core.describe_gpu(0)["capability"]) < 8:
        (pytest.fail if request.config.getoption("--require-gpu") else pytest.skip)("needs a GPU from 8.0 up")

    def use(architectures):
        folder = ROOT / "build/narrow" / architectures
        if not (folder / "convnet").exists():
            install = (sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, ROOT)
            run(*install, CONVNET_ARCHITECTURES=architectures, CONVNET_BUILD_DIR=str(Path("build").resolve()))
        monkeypatch.setenv("PYTHONPATH", str(folder))

    return use


def convnet(*words):
    return subprocess.run([sys.executable, "-m", "convnet", *words], capture_output=True, text=True)


def test_a_build_for_another_gpu_says_so_and_how_to_rebuild(built_for):
    gpu = _core.describe_gpu(0)
    built_for("75")
    problem = f"cuda:0 ({gpu['name']}) has capability {gpu['capability']}, and this build has code only for 75."
    cure = f"CONVNET_ARCHITECTURES=75,{gpu['capability'].replace('.', '')} pip install"
    flags = ["bench", "net", "--layer-def=demo", "--data-dims=1x8x8,1", "--batch=8"]
    forced, automatic, doctor = convnet(*flags, "--device=cuda"), convnet(*flags), convnet("doctor")
    assert (forced.returncode, automatic.returncode, doctor.returncode) == (2, 0, 0)
    for text in (forced.stderr, automatic.stderr, doctor.stdout):
        assert problem in text
        assert cure in text
    assert automatic.stderr.startswith("convnet: using the CPU: ")
    assert "device 'auto' is cpu" in doctor.stdout


def test_a_build_of_ptx_alone_trains(built_for):
    built_for("80-ptx")
    report = json.loads(convnet("doctor", "--json").stdout)
    assert report["architectures"] == ["80-ptx"]
    assert (report["gpus"][0]["backend"], report["gpus"][0]["problem"]) == ("sm80", None)
    log = convnet("demo", "--device=cuda").stdout
    assert "bf16 on cuda:0, back end sm80" in log
    assert float(re.search(r"held-out digits: ([\d.]+)%", log)[1]) >= 97
