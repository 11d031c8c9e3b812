"""Against the outputs of cuda-convnet2 itself, and against users' real config files."""

import json
import warnings

import numpy as np
import pytest

import convnet
from samples import assert_close_to_scale, read_json, reference_folders

TOLERANCE = 1e-4
LARGEST_NET_FOR_THE_CPU = 30_000_000


def open_net(folder, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", convnet.ConfigWarning)
        return convnet.Net(folder / "layers.cfg", folder / "params.cfg", **options)


def with_prefix(golden, prefix):
    return {key.removeprefix(prefix): golden[key] for key in golden if key.startswith(prefix)}


def assert_sums_match(report, wanted, where):
    assert wanted  # a cost that is random in training has no golden
    for name, sums in wanted.items():
        assert_close_to_scale(report.sums[name], sums, TOLERANCE, f"{where} {name}")


@pytest.mark.parametrize("place", ["cpu", "texture", "restrict"])
@pytest.mark.parametrize("name", reference_folders("golden", "golden.npz"))
def test_activations_costs_and_weights_after_three_steps(reference_data, name, place, request):
    folder = reference_data / "golden" / name
    meta, golden = read_json(folder / "meta.json"), dict(np.load(folder / "golden.npz"))
    where = {"device": "cpu"} if place == "cpu" else {"device": request.getfixturevalue("gpu"), "read_path": place}
    net = open_net(folder, inputs=meta["data_dims"], batch_size=meta["minibatch_size"], precision="fp32", **where)
    net.load_state_dict(with_prefix(golden, "init."))
    data = [golden[f"data.{index}"].T for index in range(len(meta["data_dims"]))]

    for layer, activations in with_prefix(golden, "acts.").items():
        assert_close_to_scale(
            net.features(data, meta["acts_hold"][layer], before_neuron=True), activations, TOLERANCE, layer
        )
    assert_sums_match(net._core.evaluate(net._dataset(data), False), with_prefix(golden, "cost."), "at first")

    inexact = name == "inexact_gradients"
    for number, step in enumerate(meta["steps"]):
        cases = slice(step["first_case"], step["first_case"] + step["num_cases"])
        report = net._core.train(net._dataset([matrix[cases] for matrix in data]), step["progress"])
        if number == 0 or not inexact:
            assert_sums_match(
                report, {k: v[number] for k, v in with_prefix(golden, "traincost.").items()}, f"step {number}"
            )
    state, final = net.state_dict(), with_prefix(golden, "final.")
    if inexact:  # our gradient through cnorm is the exact one, which the C++ tests check
        assert any(np.abs(state[key] - final[key]).max() > TOLERANCE * np.abs(final[key]).max() for key in final)
        return
    for key, values in final.items():
        assert_close_to_scale(state[key], values, TOLERANCE, key)
    assert_sums_match(net._core.evaluate(net._dataset(data), False), with_prefix(golden, "finalcost."), "at last")
    other_path = "read.restrict" if place == "texture" else "read.texture"
    assert other_path not in net.counters()


@pytest.mark.parametrize("name", reference_folders("configs", "expected.json"))
def test_real_configs_give_the_originals_shapes(reference_data, name, command):
    folder = reference_data / "configs" / name
    expected = read_json(folder / "expected.json")
    words = ["describe", "--layer-def", folder / "layers.cfg", "--layer-params", folder / "params.cfg", "--json"]
    words += ["--data-dims", ",".join(map(str, expected["data_dims"])), "--num-classes", expected.get("num_classes", 0)]
    if "refuse" in expected:
        assert f"unknown type '{expected['refuse']}'" in command(*words, status=2).err
        return
    described = json.loads(command(*words).out)
    for key in ("dialect", "outputs", "parameters"):
        assert described[key] == expected[key]


@pytest.mark.parametrize(
    "name", [n for n in reference_folders("configs", "expected.json") if not n.startswith("refuse")]
)
def test_real_configs_take_a_finite_step(reference_data, name, device):
    folder = reference_data / "configs" / name
    expected = read_json(folder / "expected.json")
    if device == "cpu" and expected["parameters"] > LARGEST_NET_FOR_THE_CPU:
        pytest.skip("this net is tested on the GPU only, for its size")
    net = open_net(folder, inputs=expected["data_dims"], batch_size=8, device=device)
    random = np.random.default_rng(0)
    data = [
        random.random((8, size), np.float32) if size > 1 else random.integers(2, size=8)
        for size in expected["data_dims"]
    ]
    before = net.evaluate(data)
    assert all(np.isfinite(numbers[0]) for numbers in net.train_step(data).values())
    assert all(np.isfinite(values).all() for values in net.state_dict().values())
    assert net.evaluate(data) != before
