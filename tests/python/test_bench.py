"""That the benchmarks run and report truly. How fast anything is belongs in no test."""

import json
from pathlib import Path

import numpy as np
import pytest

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
    profile = rows_of(command(*words, "--profile", "--json"))
    operations = {part for row in profile for part in row["operation"].split("+")}  # fused ones are joined so
    assert {"conv.forward", "local.input_grad", "conv.weights.0.update"} <= operations
    assert sum(row["percent"] for row in profile) == pytest.approx(100, abs=2)
    assert command(*words).out.split()[:4] == ["net", "batch", "ms", "mib"]


def test_runs_are_timed_for_each_seed(command, device):
    (images, labels), (held_out, answers) = learnable(96), learnable(40, seed=1)
    np.savez("data.npz", x_train=images, y_train=labels, x_test=held_out, y_test=answers)
    net = write("mine.cfg", "net version=3", "run epochs=4 mini=16", *INPUTS, *classifier("data"))
    words = ["--layer-def", net, "--data-path=data.npz", "--seeds=2", "--first-seed=7", "--device", device, "--json"]
    rows = rows_of(command("bench", "runs", *words))
    assert [row["seed"] for row in rows] == ["7", "8", "mean"]
    assert all(row["accuracy"] > 90 and row["seconds"] >= 0 for row in rows)


def test_a_prediction_is_timed(command):
    (row,) = rows_of(command("bench", "net", "--predict", "--batch=2", "cifar11", "--device=cpu", "--json"))
    assert (row["batch"], row["ms"] > 0) == (2, True)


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
