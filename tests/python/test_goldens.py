"""Against the outputs of cuda-convnet2 itself, and against users' real config files."""

import json
import warnings

import numpy as np
import pytest

import convnet
import exact_gradients
from samples import assert_close_to_scale, read_json, reference_folders

LARGEST_NET_FOR_THE_CPU = 30_000_000


def open_net(folder, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", convnet.ConfigWarning)
        return convnet.Net(folder / "layers.cfg", folder / "params.cfg", **options)


def with_prefix(golden, prefix):
    return {key.removeprefix(prefix): golden[key] for key in golden if key.startswith(prefix)}


def assert_sums_match(report, wanted, tolerance, where):
    assert wanted  # a cost that is random in training has no golden
    for name, sums in wanted.items():
        assert_close_to_scale(report.sums[name], sums, tolerance, f"{where} {name}")


def tolerance_for(golden, meta):
    """Relative to an array's largest value. Both sides make float32 sums, whose rounding grows as the root of their
    depth, in each layer. The longest is over a layer's inputs, or over a minibatch's pixels."""
    depth = max(meta["minibatch_size"] * meta["data_dims"][0], *map(len, with_prefix(golden, "init.").values()))
    return 2 * 2.0**-24 * np.sqrt(depth * len(meta["acts_hold"]))


@pytest.mark.parametrize("path", ["cpu", "texture", "restrict"])
@pytest.mark.parametrize("name", reference_folders("golden", "golden.npz"))
def test_activations_costs_and_weights_after_three_steps(reference_data, name, path, request):
    folder = reference_data / "golden" / name
    meta, golden = read_json(folder / "meta.json"), dict(np.load(folder / "golden.npz"))
    where = {"device": "cpu"} if path == "cpu" else {"device": request.getfixturevalue("gpu"), "read_path": path}
    net = open_net(folder, inputs=meta["data_dims"], batch_size=meta["minibatch_size"], precision="fp32", **where)
    first, final = with_prefix(golden, "init."), with_prefix(golden, "final.")
    net.load_state_dict(first)
    data = [golden[f"data.{index}"].T for index in range(len(meta["data_dims"]))]
    tolerance = tolerance_for(golden, meta)

    for layer, activations in with_prefix(golden, "acts.").items():
        got = net.features(data, meta["acts_hold"][layer], before_neuron=True)
        assert_close_to_scale(got, activations, tolerance, layer)
    assert_sums_match(
        net._core.evaluate(net._intake.dataset(data), False), with_prefix(golden, "cost."), tolerance, "at first"
    )

    steps = meta["steps"]
    minibatches = [[matrix[step["first_case"] :][: step["num_cases"]] for matrix in data] for step in steps]
    reports = [
        net._core.train(net._intake.dataset(cases), s["progress"]) for cases, s in zip(minibatches, steps, strict=True)
    ]
    costs = with_prefix(golden, "traincost.")
    if name == "inexact_gradients":
        losses, final = exact_gradients.train(first, minibatches)
        assert_close_to_scale(losses[0], costs["logprob"][0, 0], tolerance, "PyTorch's net is the original's")
        assert_close_to_scale([report.sums["logprob"][0] for report in reports], losses, tolerance)
        reports = reports[:1]
    else:
        last = net._core.evaluate(net._intake.dataset(data), False)
        assert_sums_match(last, with_prefix(golden, "finalcost."), tolerance, "at last")
    for number, report in enumerate(reports):
        assert_sums_match(report, {k: v[number] for k, v in costs.items()}, tolerance, f"step {number}")
    state = net.state_dict()
    for key, values in final.items():
        assert_close_to_scale(state[key], values, tolerance, key)
    other_path = "read.restrict" if path == "texture" else "read.texture"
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
