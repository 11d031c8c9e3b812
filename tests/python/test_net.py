import os
import signal
import threading
import time

import numpy as np
import pytest

import convnet
from samples import (
    SMALL,
    assert_close_to_scale,
    assert_same_bits,
    classifier,
    learnable,
    make_net,
    run_trainer,
    scaled,
    stored_run,
    write,
)

AUGMENTED = convnet.Preprocessing((3, 8, 8), crop=(6, 5), mean=128, scale=1 / 64, random_crop=True, random_flip=True)


def test_fit_learns_and_the_readers_agree(device):
    net = make_net(*SMALL, device=device)
    x, y = held_out = scaled(50, seed=1)
    history = net.fit(scaled(200), epochs=8, validation=held_out)
    assert [entry["epoch"] for entry in history] == list(range(1, 9))
    assert history[-1]["validation"] == net.evaluate(held_out)
    probabilities = net.predict(x)
    loss, error, _ = history[-1]["validation"]["logprob"]
    assert loss == pytest.approx(-np.log(probabilities[np.arange(50), y]).mean(), abs=1e-5)
    assert error == np.mean(probabilities.argmax(axis=1) != y) <= 0.02


def test_features_come_after_the_neuron_unless_asked(device):
    net = make_net(*SMALL, device=device)
    before, after = (net.features(scaled(20), "conv", before_neuron=flag) for flag in (True, False))
    assert before.shape == (20, 5 * 6 * 5)
    assert before.min() < 0
    np.testing.assert_array_equal(after, np.maximum(before, 0))
    np.testing.assert_array_equal(after, net.features(scaled(20)[0], "conv_neuron"))


@pytest.mark.parametrize("batch_size", [1, 7, 25, 49, 50, 51, 128])
def test_evaluation_counts_each_case_once(device, batch_size):
    """Case i costs 2^i, so the sum has a bit for each."""
    squares = write("squares.cfg", "net version=3", "data type=data dataIdx=0", "cost type=cost.sum2 inputs=data")
    net = convnet.Net(squares, inputs=[2], device=device, batch_size=batch_size)
    for first in range(0, 50, 10):  # ten at a time, which float32 sums exactly
        x = np.zeros((50, 2), np.float32)
        x[first : first + 10, 0] = 2.0 ** (np.arange(10) // 2)
        x[first + 1 : first + 10 : 2, 1] = x[first + 1 : first + 10 : 2, 0]
        assert round(net.evaluate([x])["cost"][0] * 50) == 2**10 - 1
        np.testing.assert_array_equal(net.features(x, "data"), x)
    costs = [
        make_net(*SMALL, device=device, precision="fp32", batch_size=size).evaluate(scaled(50))
        for size in (50, batch_size)
    ]
    assert costs[1]["logprob"] == pytest.approx(costs[0]["logprob"], rel=1e-5)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_resumed_run_equals_an_unbroken_one(device, precision):
    data = learnable(40, (3, 8, 8))  # three steps an epoch, so `local` is saved in the middle of its period
    unbroken, broken = (
        make_net(*SMALL, device=device, precision=precision, preprocessing=AUGMENTED, seed=3) for _ in "ab"
    )
    unbroken.fit(data, epochs=2)
    broken.fit(data, epochs=1, progress=(0, 0.5))
    broken.save("half.safetensors")
    resumed = convnet.load("half.safetensors", device, precision)
    assert resumed.fit(data, epochs=1, progress=(0.5, 1))[0]["epoch"] == 2
    assert_same_bits(resumed.state_dict(), unbroken.state_dict())


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_fit_that_is_stopped_within_an_epoch_goes_on_at_that_step(device, precision):
    class StopsAtOnce(convnet._common.progress.Observer):
        def on_poll(self, cases_done, testing):
            raise KeyboardInterrupt

    data = learnable(100, (3, 8, 8))
    unbroken, broken = (make_net(*SMALL, device=device, precision=precision, preprocessing=AUGMENTED) for _ in "ab")
    history = unbroken.fit(data, epochs=2)
    with pytest.raises(KeyboardInterrupt):
        run_trainer(broken, broken._intake.dataset(data), 2, StopsAtOnce())
    broken.save("stopped.safetensors")
    assert 0 < stored_run("stopped.safetensors")["unfinished"]["done"] < 100
    resumed = convnet.load("stopped.safetensors", device, precision)
    assert resumed.fit(data, epochs=2) == history
    assert_same_bits(resumed.state_dict(), unbroken.state_dict())


def trained(**options):
    net = make_net(*SMALL, preprocessing=AUGMENTED, **options)
    net.fit(learnable(40, (3, 8, 8)), epochs=3)
    return net


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_fusion_changes_no_bit_and_the_seed_does(device, precision):
    # On tensor cores some fused sums are in another order; the C++ tests check those.
    backend = "cpu" if device == "cpu" else "simt"
    fused = trained(device=device, precision=precision, backend=backend).state_dict()
    assert_same_bits(trained(device=device, precision=precision, backend=backend, fuse=False).state_dict(), fused)
    assert not np.array_equal(
        trained(device=device, precision=precision, seed=1).state_dict()["out.biases"], fused["out.biases"]
    )


def test_both_read_paths_train_to_the_same_bits(gpu):
    texture, restrict = (trained(device=gpu, precision="fp32", read_path=path) for path in ("texture", "restrict"))
    assert_same_bits(texture.state_dict(), restrict.state_dict())
    steps, launches = 9, 7  # conv: two passes; local: three; pool: two
    for net, path in ((texture, "read.texture"), (restrict, "read.restrict")):
        assert {name: count for name, count in net.counters().items() if name.startswith("read.")} == {
            path: steps * launches
        }


def test_auto_takes_each_kernels_faster_path(gpu):
    counters = trained(device=gpu, precision="fp32").counters()
    assert (counters["read.restrict"], counters["read.texture"]) == (9, 9 * 6)  # only the pool's forward pass differs


def test_the_gpu_trains_as_the_cpu_does(gpu):
    wanted = trained(precision="fp64").state_dict()
    for name, values in trained(device=gpu, precision="fp32").state_dict().items():
        assert_close_to_scale(values, wanted[name], 1e-4, name)


def test_streamed_data_trains_to_the_same_bits_as_resident_data(gpu):
    images, labels = learnable(50, (3, 8, 8))
    ballast = np.zeros((50, 2_000_000), np.uint8)  # so that the stream takes several windows
    states = []
    for stays in (True, False):
        net = make_net(*SMALL, device=gpu, preprocessing=AUGMENTED)
        data = convnet._core.Dataset([images.reshape(50, -1), labels.astype(np.int32).reshape(50, 1), ballast], stays)
        run_trainer(net, data, 2)
        states.append(net.state_dict())
    assert_same_bits(*states)


def test_a_thousand_classes_in_bf16(device):
    """bfloat16 has no 999 or 997, and labels must not pass through it."""
    net = make_net(*classifier("data", 1000, "epsW=0.5"), inputs=[8, 1], device=device, precision="bf16", batch_size=8)
    data = [4 * np.eye(8), np.array([999, 998, 997, 513, 511, 257, 255, 0])]
    net.fit(data, epochs=30)
    np.testing.assert_array_equal(net.predict(data[0]).argmax(axis=1), data[1])
    assert net.evaluate(data)["logprob"][1:] == [0, 0]


def test_the_loss_stays_exact_when_a_probability_underflows_and_ties_share_credit(device):
    net = make_net(
        "probs type=softmax inputs=data",
        "logprob type=cost.logreg inputs=labels,probs topk=2",
        inputs=[3, 1],
        device=device,
    )
    assert net.evaluate([[[500, 0, 1]], [1]])["logprob"][0] == pytest.approx(500)
    assert net.evaluate([[[2, 2, 2]], [1]])["logprob"] == pytest.approx([np.log(3), 2 / 3, 1 / 3])


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", ">f4", "float64"])
def test_any_numeric_array_gives_the_same_result(dtype):
    net, (images, labels) = make_net(*SMALL), learnable(20)
    awkward = [np.asfortranarray(images.astype(dtype))[::-1], labels.astype(dtype)[::-1].reshape(-1, 1)]
    assert net.evaluate(awkward) == net.evaluate(convnet.Dataset([images[::-1].astype(np.float32), list(labels[::-1])]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: [x], "reads input 1, which was not given"),
        (lambda x, y: [x, y[:-1]], "input 1 has 9 cases, but the inputs before it have 10"),
        (lambda x, y: [x[:, :2], y], "has 60 values a case, but layer 'data' takes 3x6x5"),
        (lambda x, y: [x.transpose(0, 2, 3, 1), y], "channels first"),
        (lambda x, y: [x, np.full(10, 4)], "case 0 has the label 4 in input 1, but the net's classes are 0 to 3"),
        (lambda x, y: [x, np.full(10, -1)], "the label -1"),
        (lambda x, y: [x, np.full(10, 0.5)], "the label 0.5"),
        (lambda x, y: [x, ["cat"] * 10], "must hold real numbers"),
        (lambda x, y: [x[:0], y[:0]], "has no cases"),
    ],
)
def test_bad_data_is_named_before_anything_trains(change, message):
    net = make_net(*SMALL)
    before = net.state_dict()
    with pytest.raises(convnet.DataError, match=message):
        net.fit(scaled(10), validation=change(*scaled(10)))
    assert_same_bits(net.state_dict(), before)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"device": "tpu"}, convnet.DeviceError, "unknown device 'tpu'"),
        ({"precision": "fp16"}, convnet.ConfigError, "use auto, bf16, fp32"),
        ({"backend": "sm90"}, convnet.DeviceError, "needs a GPU"),
        ({"batch_size": 0}, convnet.ConfigError, "batch_size must be"),
        ({"seed": -1}, convnet.ConfigError, "a seed must be"),
        ({"inputs": [(3, 6, 5)]}, convnet.ConfigError, "dataIdx=1 needs 2 inputs"),
        (
            {"preprocessing": convnet.Preprocessing((3, 8, 8))},
            convnet.ConfigError,
            "cropped to 3x8x8, but the net takes 3x6x5",
        ),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        make_net(*SMALL, **options)


def test_load_state_dict_is_all_or_nothing():
    net = make_net(*SMALL)
    before = net.state_dict()
    zeros = {name: np.zeros_like(values) for name, values in before.items()}
    for state, message in [
        ({**zeros, "out.weights.0": np.zeros((4, 14))}, "'out.weights.0' must be 14x4, but is 4x14"),
        ({**zeros, "out.weight.0": 0}, "did you mean 'out.weights.0'"),
        ({"out.biases": np.zeros(4)}, "'conv.weights.0' is missing"),
    ]:
        with pytest.raises(convnet.DataError, match=message):
            net.load_state_dict(state)
    assert_same_bits(net.state_dict(), before)
    net.load_state_dict({"out.biases": [1, 2, 3, 4]}, strict=False)
    assert net.state_dict()["out.biases"].tolist() == [[1, 2, 3, 4]]


def test_ctrl_c_stops_a_long_fit_while_other_threads_run(device):
    net = make_net(*SMALL, device=device)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    began = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        net.fit(scaled(1000), epochs=100_000)
    assert time.monotonic() - began < 30
    assert np.isfinite(net.evaluate(scaled(10))["logprob"][0])


def test_new_rates_can_be_given_on_loading():
    make_net(*SMALL).save("net.safetensors")
    net = convnet.load("net.safetensors", "cpu", params=write("params.cfg", "out epsW=0"))
    before = net.state_dict()
    net.train_step(scaled(16))
    changed = {name for name, values in net.state_dict().items() if not np.array_equal(values, before[name])}
    assert changed == {"conv.weights.0", "conv.biases", "out.biases"}  # `local` is half way through its period
