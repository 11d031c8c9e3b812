"""That the benchmarks run and report truly. How fast anything is belongs in no test."""

import json
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import convnet
from convnet.bench import nets
from convnet.bench.ceilings import Ceilings
from convnet.bench.texture import verdict
from samples import INPUTS, SMALL, classifier, learnable, write


def rows_of(outcome):
    return [json.loads(line) for line in outcome.out.splitlines()]


@pytest.mark.parametrize(
    ("texture", "restrict", "expected"),
    [
        ([10, 10, 10.1, 99], [10, 10.1, 10.2, 10.3], "no difference"),
        ([8, 9, 11, 12], [9, 10.5, 12, 13], "no difference"),
        ([10, 10, 10, 10], [10.05] * 4, "no difference"),
        ([9, 9, 9.1, 9.2], [10, 10, 10.1, 10.2], "texture"),
        ([10, 10, 10.1, 10.2], [9, 9, 9.1, 9.2], "restrict"),
    ],
)
def test_a_path_wins_only_beyond_the_noise(texture, restrict, expected):
    assert verdict(texture, restrict) == expected


def test_a_users_net_is_timed_and_profiled(command, device):
    words = [
        "bench",
        "net",
        "--layer-def",
        write("mine.cfg", "net version=3", *INPUTS, *SMALL),
        "--data-dims=3x6x5,1",
        "--device",
        device,
    ]
    (row,) = rows_of(command(*words, "--batch=32", "--json"))
    assert (row["net"], row["batch"]) == ("mine", 32)
    assert row["ms"] > 0
    began = time.perf_counter()
    profile = rows_of(command(*words, "--profile", "--json"))
    elapsed_us = (time.perf_counter() - began) * 1e6
    operations = {part for row in profile for part in row["operation"].split("+")}  # fused ones are joined so
    assert {"conv.forward", "local.input_grad", "conv.weights.0.update"} <= operations
    # No device runs the convolution's 128 cases in 0.1 us, and each operation ran at least once while we waited.
    assert next(row["us"] for row in profile if "conv.forward" in row["operation"]) > 0.1
    total, half_digit = sum(row["us"] for row in profile), 0.05
    assert total < elapsed_us
    for row in profile:
        least = (row["us"] - half_digit) / (total + half_digit * len(profile))
        most = (row["us"] + half_digit) / (total - half_digit * len(profile))
        assert 100 * least - half_digit <= row["percent"] <= 100 * most + half_digit
    assert command(*words).out.split()[:4] == ["net", "batch", "ms", "mib"]


def test_a_net_whose_rates_end_at_zero_is_timed_with_its_backward_pass(monkeypatch):
    conv = "conv type=conv inputs=data filters=5 filterSize=3 initW=0.2 epsW=piecewise[base=0.1;at=0,1;factors=1,0]"
    workload = nets.Workload(
        write("mine.cfg", "net version=3", *INPUTS, conv, *classifier("conv")), [[3, 6, 5], [1]], 8
    )
    prepared = nets.prepare(workload, {"device": "cpu"})
    monkeypatch.setattr(nets, "prepare", lambda *_: prepared)
    nets.time_step("mine", workload, {})
    counters = prepared[0].counters()
    assert counters["conv.weight_grad.cpu"] == counters["conv.forward.cpu"]


def test_a_floor_is_the_longer_of_the_flops_and_the_bytes(command, monkeypatch):
    config = write("mine.cfg", "net version=3", *INPUTS, *SMALL)
    net = ["--layer-def", config, "--data-dims=3x6x5,1", "--json"]
    planned = json.loads(command("describe", *net, "--plan", "--backend=cpu").out)["operations"]
    monkeypatch.setattr(Ceilings, "measure", lambda device, precision: Ceilings(1e6, 4e6))
    floors = {
        row["operation"]: row["floor_us"] for row in rows_of(command("bench", "net", *net, "--profile", "--device=cpu"))
    }
    conv, gather = (next(op for op in planned if op["label"].endswith(end)) for end in ("conv.forward", ".gather"))
    assert conv["flops"] / 4 > conv["bytes"]
    assert (floors["conv.forward"], floors[gather["label"]]) == (conv["flops"] / 4, gather["bytes"])


def test_runs_give_each_seeds_accuracy_and_the_time_of_all_its_work(command, device, monkeypatch):
    """The answers are random, so the accuracy depends on the seed. Only the net's calls move the clock."""
    images, labels = learnable(96)
    random = np.random.default_rng(0)
    held_out, answers = random.integers(256, size=(400, 3, 6, 5), dtype=np.uint8), random.integers(4, size=400)
    np.savez("data.npz", x_train=images, y_train=labels, x_test=held_out, y_test=answers)
    config = write("mine.cfg", "net version=3", "run epochs=4 mini=16", *INPUTS, *classifier("data"))
    data = convnet.open_data("data.npz")
    options = {"batch_size": 16, "preprocessing": convnet.Preprocessing(data.shape, mean=data.mean, std=data.std)}
    accuracies = []
    for seed in (7, 8):
        net = convnet.Net(config, inputs=[data.shape, 1], device=device, seed=seed, **options)
        net.fit(data.train, 4)
        assert net.evaluate(data.train)["logprob"][1] < 0.1
        accuracies.append(100 * np.mean(net.predict(held_out).argmax(axis=1) == answers))
    assert accuracies[0] != accuracies[1]

    spent = []

    def taking(seconds, method):
        return lambda *arguments, **keywords: (spent.append(seconds), method(*arguments, **keywords))[1]

    for name, seconds in {"__init__": 1000, "reset": 0.25, "fit": 4, "evaluate": 0.5}.items():
        monkeypatch.setattr(convnet.Net, name, taking(seconds, getattr(convnet.Net, name)))
    monkeypatch.setattr("convnet.bench.runs.time", SimpleNamespace(perf_counter=lambda: sum(spent)))
    words = ["--layer-def", config, "--data-path=data.npz", "--seeds=2", "--first-seed=7", "--device", device, "--json"]
    rows = rows_of(command("bench", "runs", *words))
    assert [(row["seed"], row["seconds"]) for row in rows] == [("7", 4.75), ("8", 4.75), ("mean", 4.75)]
    assert [row["accuracy"] for row in rows] == pytest.approx([*accuracies, np.mean(accuracies)], abs=5e-4)
    write(config, "net version=3", "run epochs=1 mini=16", *INPUTS, *classifier("data"))
    assert rows_of(command("bench", "runs", *words, "--epochs=4")) == rows != rows_of(command("bench", "runs", *words))


def test_a_prediction_is_timed(command):
    words = ["bench", "net", "--predict", "cifar11", "--device=cpu", "--json"]
    assert [row["batch"] for row in rows_of(command(*words, "--batch=2"))] == [2]
    rows = rows_of(command(*words, "--sweep=5, 1-2", "--plot=times.png"))
    assert [(row["batch"], row["ms"] > 0) for row in rows] == [(5, True), (1, True), (2, True)]
    assert Path("times.png").read_bytes().startswith(b"\x89PNG")
    for wrong in ("4-2", "0-2", "1,,2", "1-99999999"):
        assert "expected a whole number" in command(*words, f"--sweep={wrong}", status=2).err


def test_a_prediction_is_timed_beside_onnx_runtime(command, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.setattr("convnet.bench.onnx_runtime._ROUNDS", 1)
    (row,) = rows_of(command("bench", "net", "--onnxruntime", "--batch=3", "cifar11", "--device=cpu", "--json"))
    assert (row["batch"], row["threads"]) == (3, convnet._core.thread_count())
    assert row["ratio"] == pytest.approx(row["onnxruntime_ms"] / row["ms"], rel=0.01, abs=0.01)
    assert row["difference"] < 1e-6


def test_texture_rows_say_which_path_ran(command, gpu):
    rows = rows_of(command("bench", "texture", "cifar-pool2", "past", "--json", "--plot=ratios.png"))
    assert [row["texture_took"] for row in rows] == ["texture"] * 4 + ["restrict"]
    assert Path("ratios.png").stat().st_size > 0


def test_a_first_layer_has_no_input_gradient_to_time(command, gpu):
    rows = rows_of(command("bench", "conv", "cifar", "--json", "--no-cudnn"))
    assert [row["pass"] for row in rows] == ["forward", "weight_grad", "forward", "input_grad", "weight_grad"]


def test_mistakes(refused):
    assert "there are: cifar11, alexnet, vgg11" in refused("bench", "net", "lenet")
    assert "needs a GPU" in refused("bench", "texture", "--device=cpu")
