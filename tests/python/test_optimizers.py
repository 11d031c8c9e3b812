"""Optimisers, schedules and starting weights of our dialect, against NumPy."""

import numpy as np
import pytest

import convnet
from samples import assert_close_to_scale, assert_same_bits, classifier, make_net, scaled, write

CASES = np.random.default_rng(0).normal(size=(8, 5)).astype(np.float32)


def linear_net(keys, outputs=3, **options):
    layers = [f"a type=fc inputs=data outputs={outputs} initW=1 {keys}", "cost type=cost.sum2 inputs=a"]
    config = write("net.cfg", "net version=3", "data type=data dataIdx=0", *layers)
    return convnet.Net(config, inputs=[5], **{"device": "cpu", "precision": "fp32", "batch_size": 8, **options})


def nesterov(weights, gradient, state, _step):
    grad = gradient + 0.1 * weights
    state[0] = 0.8 * state[0] + grad
    return weights - 0.05 * (grad + 0.8 * state[0])


def adamw(weights, gradient, state, step):
    state[0] = 0.8 * state[0] + 0.2 * gradient
    state[1] = 0.95 * state[1] + 0.05 * gradient**2
    direction = state[0] / (1 - 0.8**step) / (np.sqrt(state[1] / (1 - 0.95**step)) + 1e-8)
    return weights - 0.05 * (direction + 0.1 * weights)


def muon(weights, gradient, state, _step):
    state[0] = 0.8 * state[0] + gradient
    left, values, right = np.linalg.svd(gradient + 0.8 * state[0], full_matrices=False)
    values /= np.linalg.norm(values)
    for _ in range(3):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    rescaled = weights * 2 * np.sqrt(weights.shape[1]) / np.linalg.norm(weights)
    return rescaled * (1 - 0.05 * 0.1) - 0.05 * (left * values) @ right


RULE = "biases=0 epsW=0.05 momW=0.8 wc=0.1 beta2=0.95 muonRounds=3 muonNorm=2"


@pytest.mark.parametrize("outputs", [3, 9])
@pytest.mark.parametrize("rule", [nesterov, adamw, muon])
def test_weights_follow_their_rule(device, rule, outputs):
    net = linear_net(f"{RULE} optW={rule.__name__}", outputs, device=device)
    weights, state = net.state_dict()["a.weights.0"].astype(float), [0, 0]
    for step in range(1, 5):
        net.train_step(CASES)
        weights = rule(weights, 2 * CASES.T @ CASES @ weights / 8, state, step)
    assert_close_to_scale(net.state_dict()["a.weights.0"], weights, 2e-5)


@pytest.mark.parametrize("rule", [nesterov, adamw])
def test_biases_follow_theirs(device, rule):
    net = linear_net(f"initB=1 epsW=0 epsB=0.05 momB=0.8 wcB=0.1 beta2=0.95 optB={rule.__name__}", device=device)
    offset, biases, state = (CASES @ net.state_dict()["a.weights.0"]).mean(axis=0), np.ones(3), [0, 0]
    for step in range(1, 5):
        net.train_step(CASES)
        biases = rule(biases, 2 * (offset + biases), state, step)
    assert_close_to_scale(net.state_dict()["a.biases"].ravel(), biases, 1e-5)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("cosine[base=2]", {0: 2, 0.5: 1, 1: 0}),
        ("cosine[base=2;warmup=0.2]", {0: 0, 0.1: 1, 0.2: 2, 0.6: 1}),
        ("const[base=2;warmup=0.5]", {0.25: 1, 0.75: 2}),
        ("piecewise[base=2;at=0.2,0.4,0.8;factors=0.5,1,0]", {0: 1, 0.3: 1.5, 0.6: 1, 0.9: 0}),
    ],
)
def test_schedules(schedule, rates):
    for progress, rate in rates.items():
        net = linear_net(f"epsW=0 initB=0.5 epsB={schedule}")
        net.load_state_dict({"a.weights.0": np.zeros((5, 3))}, strict=False)
        net.train_step(CASES, progress)
        assert 0.5 - net.state_dict()["a.biases"].ravel()[0] == pytest.approx(rate, abs=1e-6), progress


def test_a_layer_whose_schedule_has_ended_costs_no_gradient():
    layers = [
        "conv type=conv inputs=data filters=2 filterSize=3 biases=0 epsW=piecewise[base=0.1;at=0,0.5;factors=1,0]"
    ]
    net = make_net(*layers, *classifier("conv"))
    net.fit(scaled(64), verbose=False)
    assert net.counters()["conv.forward.cpu"] == 4
    assert net.counters()["conv.weight_grad.cpu"] == 2


MODERN = [
    "white type=conv inputs=data filters=24 filterSize=2 init=whiten epsW=0 neuron=gelu",
    "conv type=conv inputs=white filters=30 filterSize=3 padding=1 biases=0 init=identity optW=muon",
    "norm type=batchnorm inputs=conv optB=adamw neuron=silu",
    "pool type=pool inputs=norm pool=avg sizeX=0",
    *classifier("pool", keys="optW=adamw"),
]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_reset_net_and_a_resumed_one_equal_a_new_one(device, precision):
    data, options = convnet.Dataset(scaled(40)), {"device": device, "precision": precision}
    new, used = make_net(*MODERN, seed=5, **options), make_net(*MODERN, **options)
    new.fit(data, epochs=2)
    used.fit(scaled(20, seed=1))
    used.reset(5)
    assert used.fit(data, progress=(0, 0.5))[0]["epoch"] == 1
    used.save("half.safetensors")
    resumed = convnet.load("half.safetensors", **options)
    resumed.fit(data, progress=(0.5, 1))
    assert_same_bits(resumed.state_dict(), new.state_dict())


def test_whitening_filters_decorrelate_the_windows(device):
    images, labels = scaled(40)
    net = make_net(*MODERN, device=device, precision="fp32")
    net.train_step([images[:16], labels[:16]])
    filters = net.state_dict()["white.weights.0"].astype(float)
    windows = np.lib.stride_tricks.sliding_window_view(images[:16], (3, 2, 2), axis=(1, 2, 3)).reshape(-1, 12)
    moment = windows.T @ windows / len(windows) + 5e-4 * np.eye(12)
    np.testing.assert_allclose(filters[:, :12].T @ moment @ filters[:, :12], np.eye(12), atol=1e-4)
    np.testing.assert_array_equal(filters[:, 12:], -filters[:, :12])
    net.train_step([images[:16], labels[:16]])
    assert net.counters()[f"conv.weight_grad.{net.backend}"] == 2 + 1  # the steps, and the whitening


def test_starting_weights():
    state = make_net(
        *MODERN[:2], "he type=conv inputs=conv filters=99 filterSize=2 init=he", *classifier("he")
    ).state_dict()
    filters = state["conv.weights.0"].reshape(24, 9, 30)
    np.testing.assert_array_equal(filters[:, :, :24], np.einsum("cf,t->ctf", np.eye(24), np.eye(9)[4]))
    assert 0.95 < np.abs(filters[:, :, 24:]).max() * np.sqrt(24 * 9) <= 1
    assert state["he.weights.0"].std() == pytest.approx(np.sqrt(2 / 120), rel=0.03)


def test_running_statistics_serve_tests_and_frozen_layers_keep_theirs(device):
    images, labels = scaled(16)
    for frozen in (0, 1):
        net = make_net(
            f"norm type=batchnorm inputs=data keep=0.25 frozen={frozen}",
            *classifier("norm"),
            device=device,
            precision="fp32",
        )
        before = net.state_dict()
        net.train_step([images, labels])
        state = {
            name[5:]: values.reshape(3, 1, 1) for name, values in net.state_dict().items() if name.startswith("norm")
        }
        share = 0 if frozen else 0.75
        assert_close_to_scale(state["means"].ravel() + 1, share * images.mean(axis=(0, 2, 3)) + 1, 1e-5)
        assert_close_to_scale(state["variances"].ravel(), 1 - share + share * images.var(axis=(0, 2, 3), ddof=1), 1e-5)
        assert np.array_equal(state["scales"].ravel(), before["norm.scales"].ravel()) == bool(frozen)
        wanted = (images - state["means"]) / np.sqrt(state["variances"] + 1e-5) * state["scales"] + state["biases"]
        assert_close_to_scale(net.features(images, "norm"), wanted.reshape(16, -1), 1e-5)


def test_a_subset_trains_as_a_copy_of_it_would(device):
    images, labels = scaled(50)
    mask = np.arange(50) % 3 > 0
    nets = [make_net(*classifier("data"), device=device) for _ in range(3)]
    nets[0].fit([images[mask], labels[mask]], 2, drop_last=True)
    nets[1].fit([images, labels], 2, cases=mask, drop_last=True)
    nets[2].fit([images, labels], 2, cases=np.flatnonzero(mask), drop_last=True)
    for net in nets[1:]:
        assert_same_bits(net.state_dict(), nets[0].state_dict())
        assert net._core.record().train_history[0].costs.cases == 32
    for cases, message in (([50], "there is no case 50"), ([], "at least one case"), ([0.5], "must be indices")):
        with pytest.raises(convnet.DataError, match=message):
            nets[0].fit([images, labels], cases=cases)


def test_smoothing_counts_in_training_only_and_logits_give_the_probabilities():
    layers = classifier("data")
    net, (images, labels) = make_net(*layers[:2], layers[2] + " smoothing=0.2"), scaled(16)
    logits = net.logits(images).astype(float)
    logs = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    np.testing.assert_allclose(net.predict(images), np.exp(logs), rtol=1e-4)
    plain = -logs[np.arange(16), labels].mean()
    assert net.evaluate([images, labels])["logprob"][0] == pytest.approx(plain, rel=1e-5)
    assert net.train_step([images, labels])["logprob"][0] == pytest.approx(0.8 * plain - 0.2 * logs.mean(), rel=1e-5)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ("type=conv filters=5 filterSize=2 init=whiten", "two filters for each of a window's values"),
        ("type=fc outputs=5 init=identity", "is for a conv layer"),
        ("type=fc", "needs the data's number of classes"),
        ("type=fc outputs=5 optW=adamw momW=1", "adamw needs a momentum"),
        ("type=fc outputs=5 epsW=piecewise[base=1;at=0.5,0.2;factors=1,0]", "rising shares"),
        ("type=pool pool=max sizeX=2", "'stride' is missing"),
        ("type=pool pool=max sizeX=2 stride=1 padding=2", "must be less than sizeX"),
        ("type=conv filters=5 filterSize=2 filterSizeY=7", "filterSizeY=7 exceeds its input, which is 6 high"),
    ],
)
def test_mistakes(layer, message):
    with pytest.raises(convnet.ConfigError, match=message):
        make_net(f"it inputs=data {layer}", *classifier("it"))


@pytest.mark.parametrize(("name", "parameters"), [("resnet18", 11_689_512), ("resnet50", 25_557_032)])
def test_the_resnets_have_the_published_sizes(name, parameters):
    graph = convnet._core.Graph(
        convnet._common.config.read_spec(name, None, None, True),
        [[3, 224, 224], [1]],
        convnet._common.config.graph_options(1000, 0),
    )
    assert graph.parameter_count == parameters
