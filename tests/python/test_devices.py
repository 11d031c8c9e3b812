"""What is said when a GPU or one of its libraries is missing, and nets on several threads."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from convnet import _core
from samples import SMALL, assert_same_bits, make_net, run_python, scaled

MAKE_TWO_NETS = "import convnet; [print(convnet.Net('demo', inputs=[(1, 8, 8), 1]).device) for _ in 'ab']"


@pytest.fixture
def cuda_build():
    if not _core.cuda_status()["runtime_version"]:
        pytest.skip("needs a build with CUDA")


def doctor(**environment):
    text = run_python("-m", "convnet", "doctor", **environment).stdout
    return text, json.loads(run_python("-m", "convnet", "doctor", "--json", **environment).stdout)


def test_auto_says_once_why_it_took_the_cpu():
    done = run_python("-c", MAKE_TWO_NETS, CUDA_VISIBLE_DEVICES="")
    text, report = doctor(CUDA_VISIBLE_DEVICES="")
    assert done.stdout == "cpu\ncpu\n"
    assert done.stderr == f"convnet: using the CPU: {report['no_gpu_reason']}\n"
    assert f"no GPU: {report['no_gpu_reason']}" in text
    refusal = run_python("-m", "convnet", "demo", "--device=cuda", check=False, CUDA_VISIBLE_DEVICES="")
    assert refusal.returncode == 2
    assert refusal.stderr == f"convnet: error: cannot use cuda:0: {report['no_gpu_reason']}\n"


def test_a_hidden_gpu_is_not_blamed_on_the_driver(gpu):
    assert "check nvidia-smi and CUDA_VISIBLE_DEVICES" in doctor(CUDA_VISIBLE_DEVICES="")[1]["no_gpu_reason"]


def test_an_old_driver(cuda_build):
    Path("driver.c").write_text('extern "C" int cuDriverGetVersion(int* version) { *version = 11040; return 0; }')
    subprocess.run(
        [os.environ.get("CXX", "c++"), "-xc++", "-shared", "-fPIC", "driver.c", "-olibcuda.so.1"], check=True
    )
    text, report = doctor(LD_LIBRARY_PATH=str(Path.cwd()))
    assert "the NVIDIA driver supports CUDA 11.4, and this build needs" in text
    assert (report["driver"], report["auto_device"]) == ("11.4", "cpu")


def test_missing_cublas(cuda_build):
    text, report = doctor(CONVNET_CUBLAS="/nowhere/libcublas.so")
    assert "cuBLAS: cannot load cuBLAS (/nowhere/libcublas.so" in text
    assert 'pip install "nvidia-cublas' in report["cublas"]["problem"]
    assert all("cannot load cuBLAS" in gpu["problem"] for gpu in report["gpus"])


def test_a_net_keeps_its_device_on_any_thread_and_two_run_at_once(device):
    layers = [
        *SMALL[:-3],
        "norm2 type=batchnorm inputs=drop",
        *(layer.replace("=drop", "=norm2") for layer in SMALL[-3:]),
    ]
    nets = [
        make_net(*layers, device=place, seed=seed) for _ in "ab" for seed, place in enumerate([device, device, "cpu"])
    ]

    def train(net):
        for cases in range(100, 116):  # each has a last minibatch of a new size, and so makes plans all along
            net.fit(scaled(cases), validation=scaled(cases))

    for net in nets[:3]:
        train(net)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(train, nets[3:]))
    for alone, together in zip(nets[:3], nets[3:], strict=True):
        assert together.device == alone.device
        assert_same_bits(together.state_dict(), alone.state_dict())


def test_the_debug_switch_changes_no_bit(gpu, monkeypatch):
    plain = make_net(*SMALL, device=gpu)
    monkeypatch.setenv("CONVNET_DEBUG_SYNC", "1")
    watched = make_net(*SMALL, device=gpu)
    for net in (plain, watched):
        net.fit(scaled(50), epochs=2)
    assert_same_bits(watched.state_dict(), plain.state_dict())
    assert watched.counters() == plain.counters()
