"""Update rules and old-dialect behaviour that the goldens do not cover, against NumPy."""

import numpy as np
import pytest

import convnet
from samples import assert_close_to_scale, assert_same_bits, write

DATA = "data type=data dataIdx=0"
RATES = "epsW=0.05 epsB=0.02 momW=0.9 momB=0.9 wc=0.1"


def old_net(layers, params, size=3, **options):
    options = {"device": "cpu", "precision": "fp32", "batch_size": 8, **options}
    return convnet.Net(write("layers.cfg", DATA, *layers), write("params.cfg", *params), inputs=[size], **options)


def cases(count, size=3):
    return np.random.default_rng(count).normal(size=(count, size)).astype(np.float32)


class Linear:
    """An fc layer under RATES."""

    def __init__(self, state, name):
        self.weights, self.biases = state[f"{name}.weights.0"].astype(float), state[f"{name}.biases"].astype(float)
        self.increments = [0, 0]

    def __call__(self, x):
        return x @ self.weights + self.biases

    def update(self, x, dy, divisor):
        self.increments[0] = 0.9 * self.increments[0] - 0.05 * (x.T @ dy / divisor + 0.1 * self.weights)
        self.increments[1] = 0.9 * self.increments[1] - 0.02 * dy.sum(axis=0) / divisor
        self.weights, self.biases = self.weights + self.increments[0], self.biases + self.increments[1]

    def assert_matches(self, state, name):
        assert_close_to_scale(state[f"{name}.weights.0"], self.weights, 1e-5)
        assert_close_to_scale(state[f"{name}.biases"], self.biases, 1e-5)


@pytest.mark.parametrize(("marker", "divisor"), [("gpu=0", 8), ("", 3)])
def test_a_short_minibatch_is_divided_by_the_full_size_in_v2_and_by_its_own_in_v1(marker, divisor):
    net = old_net(
        [f"a type=fc inputs=data outputs=2 initW=1 {marker}", "cost type=cost.sum2 inputs=a"],
        [f"a {RATES}", "cost coeff=1"],
    )
    layer, x = Linear(net.state_dict(), "a"), cases(3)
    for _ in range(2):
        net.train_step(x)
        layer.update(x, 2 * layer(x), divisor)
    layer.assert_matches(net.state_dict(), "a")


def two_layers(lower_gpus, upper_keys="", **options):
    layers = [
        f"a type=fc inputs=data outputs=4 initW=0.5 gpu={lower_gpus}",
        "b type=fc inputs=a outputs=2 initW=0.5 gpu=0",
    ]
    return old_net(
        [*layers, "cost type=cost.sum2 inputs=b"], [f"a {RATES}", f"b {RATES} {upper_keys}", "cost coeff=1"], **options
    )


@pytest.mark.parametrize("count", [8, 7, 3])
def test_a_hybrid_net_updates_its_single_layers_after_every_piece(device, count):
    net = two_layers("0,1,2,3", device=device)
    lower, upper, x = Linear(net.state_dict(), "a"), Linear(net.state_dict(), "b"), cases(count)
    for _ in range(2):
        hidden, loss = lower(x), 0
        returned, size = np.zeros_like(hidden), -(-count // 4)
        for piece in (slice(i * size, (i + 1) * size) for i in range(4)):
            output = upper(hidden[piece])
            loss += (output**2).sum()
            returned[piece] = 2 * output @ upper.weights.T
            upper.update(hidden[piece], 2 * output, 2)
        lower.update(x, returned, 8)
        assert net.train_step(x)["cost"] == pytest.approx([loss / count], rel=1e-5)
    lower.assert_matches(net.state_dict(), "a")
    upper.assert_matches(net.state_dict(), "b")


def test_an_update_period_of_all_the_passes_is_ordinary_training(device):
    states = []
    for gpus, keys in (("0", ""), ("0,1", "updatePeriod=2")):
        net = two_layers(gpus, keys, device=device)
        net.fit(cases(24), epochs=2)
        states.append(net.state_dict())
    for name, values in states[0].items():
        assert_close_to_scale(states[1][name], values, 1e-5)


def test_momentum_acts_once_for_each_update_period():
    net = old_net(
        ["a type=fc inputs=data outputs=2 initW=1 gpu=0", "cost type=cost.sum2 inputs=a"],
        [f"a {RATES} updatePeriod=2", "cost coeff=1"],
    )
    layer, x = Linear(net.state_dict(), "a"), cases(16)
    net.fit(x, epochs=3, shuffle=False)
    for _ in range(3):
        layer.update(x, 2 * layer(x), 16)
    layer.assert_matches(net.state_dict(), "a")


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("1e-1", {0: 0.1, 1: 0.1}),
        ("Linear[tgtFactor=4;base=0.4]", {0: 0.4, 0.5: 0.25, 2: 0.1}),
        ("exp[base=1;tgtFactor=100]", {0.5: 0.1}),
        ("dexp[base=1;tgtFactor=100;numSteps=3]", {0: 1, 1 / 3: 1, 0.34: 0.1, 2 / 3: 0.1, 0.67: 0.01, 1: 0.01}),
        ("dexp[base=1;tgtFactor=4;numSteps=1]", {0: 0.25}),
        ("steps[base=1;factor=10;at=0.5,0.75]", {0.49: 1, 0.5: 0.1, 0.8: 0.01}),
    ],
)
@pytest.mark.filterwarnings("ignore:progress is a share of the run")  # past its end, the last rate holds
def test_schedules(schedule, rates):
    layers = ["a type=fc inputs=data outputs=1 initW=0 initB=0.5 gpu=0", "cost type=cost.sum2 inputs=a"]
    for progress, rate in rates.items():
        net = old_net(layers, [f"a epsW={schedule} epsB=0 momW=0 momB=0", "cost coeff=1"], size=1, batch_size=1)
        net.train_step([[[1.0]]], progress)
        assert net.state_dict()["a.weights.0"].item() == pytest.approx(-rate)


def test_the_v1_dropout_key_acts_before_the_neuron(device):
    layers = ["a type=fc inputs=data outputs=4000 initW=0 initB=2 neuron=logistic", "cost type=cost.sum2 inputs=a"]
    net = old_net(layers, ["a epsW=0 epsB=0 momW=0 momB=0 wc=0 dropout=0.25", "cost coeff=1"], device=device)
    kept, dropped, scaled = (1 / (1 + np.exp(-x)) for x in (2, 0, 1.5))
    assert net.features(cases(2), "a") == pytest.approx(np.full((2, 4000), scaled))
    assert net.train_step(cases(8))["cost"][0] / 4000 == pytest.approx(0.75 * kept**2 + 0.25 * dropped**2, rel=0.01)


@pytest.mark.parametrize(("marker", "precision", "maxima"), [("gpu=0", "fp32", 4), ("gpu=0", "bf16", 1)])
def test_old_configs_give_the_gradient_to_every_tie_but_not_in_bf16(marker, precision, maxima):
    layers = [
        f"a type=fc inputs=data outputs=4 initW=0 initB=1 {marker}",
        "pool type=pool inputs=a pool=max channels=1 sizeX=2 stride=2",
    ]
    net = old_net([*layers, "cost type=cost.sum2 inputs=pool"], [f"a {RATES}", "cost coeff=1"], precision=precision)
    net.train_step(cases(8))
    assert np.count_nonzero(net.state_dict()["a.biases"] != 1) == maxima


SPARSE = "type=conv inputs=data channels=4 groups=4 filterChannels=2 filters=1 filterSize=1 "
SPARSE += "randSparse=true initW=1 partialSum=1"


def sparse_net(extra="", **options):
    layers = [
        f"a {SPARSE} {extra}",
        f"b {SPARSE} weightSource=a",
        "sum type=eltsum inputs=a,b coeffs=1,1",
        "cost type=cost.sum2 inputs=sum",
    ]
    return old_net(layers, [f"a {RATES}", f"b {RATES}", "cost coeff=1"], size=4, **options)


def test_random_connections_are_permutations_that_sharers_and_checkpoints_keep(device):
    net = sparse_net(device=device, seed=5)
    net.load_state_dict({"a.weights.0": [[1] * 4, [2] * 4]}, strict=False)
    responses = net.features(np.eye(4), "a")  # channels by groups: which of a group's two inputs each channel is
    for first in (0, 2):
        assert sorted(responses[:, first : first + 2].sum(axis=1)) == [1, 1, 2, 2]
    np.testing.assert_array_equal(net.features(np.eye(4), "b"), responses)
    net.save("net.safetensors")
    np.testing.assert_array_equal(convnet.load("net.safetensors", device).features(np.eye(4), "a"), responses)


def test_init_functions_run_once_and_not_on_loading(tmp_path):
    (tmp_path / "my_inits.py").write_text(
        "import numpy as np\n"
        "def weights(name, index, shape, params): return np.full(shape, float(params[1]), order='F')\n"
        "def biases(name, shape, params): return np.arange(4.0).reshape(shape)\n"
        "def wires(name, index, shape, params): return [0, 0, 1, 1, 2, 2, 3, 0]\n"
    )
    net = sparse_net("initWFunc=my_inits.weights(a,3) initBFunc=my_inits.biases initCFunc=my_inits.wires")
    assert net.features([[[1, 10, 100, 1000]]], "a").tolist() == [[6, 61, 602, 3006]]
    net.save("net.safetensors")
    (tmp_path / "my_inits.py").unlink()
    assert_same_bits(convnet.load("net.safetensors").state_dict(), net.state_dict())
    with pytest.raises(convnet.ConfigError, match=r"layer 'a': absent\.f failed with ModuleNotFoundError"):
        sparse_net("initWFunc=absent.f")


def test_layers_that_the_original_lacked_or_got_wrong():
    def outputs(layer, x):
        net = convnet.Net(
            write("net.cfg", "net version=3", DATA, f"it inputs=data {layer}"), inputs=[x.shape[1]], device="cpu"
        )
        return net.features(x, "it")

    x = cases(5, 36)
    np.testing.assert_allclose(outputs("type=sum stride=4", x), x.reshape(5, 9, 4).sum(axis=2), atol=1e-6)
    np.testing.assert_array_equal(outputs("type=neuron neuron=nrelu", x), np.maximum(x, 0))
    np.testing.assert_array_equal(
        outputs("type=rscale channels=1 maxScale=1.5", x), outputs("type=resize channels=1 scale=1.5", x)
    )
    net = convnet.Net(
        write("net.cfg", "net version=3", DATA, "it type=sfc inputs=data outputs=2 parts=3"), inputs=[36], device="cpu"
    )
    parts = np.einsum("npi,pio->npo", x.reshape(5, 3, 12), net.state_dict()["it.weights.0"].reshape(3, 12, 2))
    np.testing.assert_allclose(net.features(x, "it"), parts.reshape(5, 6), atol=1e-6)


def test_rscale_draws_its_sizes_with_the_stated_weights():
    """On a ramp, the step between neighbouring outputs is the scale that was drawn."""
    layers = [
        "zoom type=rscale inputs=data channels=1 maxScale=2 tgtSize=3 gpu=0",
        "a type=fc inputs=zoom outputs=1 initW=0 initB=0.5",
    ]
    net = old_net(
        [*layers, "cost type=cost.sum2 inputs=a"],
        ["a epsW=1 epsB=0 momW=0 momB=0", "cost coeff=1"],
        size=36,
        batch_size=1,
    )
    start, scales = net.state_dict(), []
    for _ in range(1500):
        net.load_state_dict(start)
        net.train_step(np.tile(np.arange(6.0), 6)[None])
        scales.append(np.diff(-net.state_dict()["a.weights.0"][:2, 0]).item())
    shares = np.histogram(scales, [0.999, 1.0001, 6 / 5, 6 / 4, 2.001])[0] / len(scales)
    np.testing.assert_allclose(shares, np.array([16, 9, 4, 1]) / 30, atol=0.035)
