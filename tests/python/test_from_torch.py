"""`from_torch` and `copy_to_torch` on whole modules: modes, ties, endings and the check of the outputs."""

import copy

import numpy as np
import pytest

import convnet
from convnet._common.config import layer_keys
from samples import assert_close_to_scale, run_python

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional as fn  # noqa: E402

from torch_models import Through, assert_trains_alike, randomised, take_statistics, varied  # noqa: E402

SHAPE = (3, 6, 6)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def small(*middle, classes=4):
    first = [nn.Conv2d(3, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU()]
    return nn.Sequential(*first, *middle, nn.Flatten(), nn.Linear(144, classes))


def imported(model, shape=SHAPE, **options):
    return convnet.from_torch(model, shape, **{"device": "cpu", "batch_size": 8} | options)


def keys_of(net):
    return layer_keys(net._core.graph.spec)


def outputs_of(model, x):
    with torch.no_grad():
        return copy.deepcopy(model).eval()(x).numpy()


def trained(net, steps=3):
    for _ in range(steps):
        net.train_step([varied(SHAPE, 8).numpy(), np.arange(8) % 4])
    return net


def assert_same_tensors(model, state):
    assert all(torch.equal(tensor, state[name]) for name, tensor in model.state_dict().items())


def test_importing_convnet_imports_no_torch():
    run_python("-c", "import sys, convnet, convnet.cli.train, convnet.cli.describe; assert 'torch' not in sys.modules")


def test_a_net_is_trained_saved_and_copied_back(device):
    model, x = take_statistics(small(nn.Dropout(0.25)), varied(SHAPE, 8)), varied(SHAPE, 5)
    net = imported(model, device=device, precision="fp32")
    assert_close_to_scale(net.logits(x.numpy()), outputs_of(model, x), 1e-5)
    assert_close_to_scale(net.features(x.numpy(), "2"), outputs_of(model[:3], x).reshape(5, -1), 1e-5)
    before = outputs_of(model, x)
    trained(net).save("net.safetensors")
    parameters = list(model.parameters())
    convnet.copy_to_torch(convnet.load("net.safetensors", device, "fp32"), model)
    assert all(old is new for old, new in zip(parameters, model.parameters(), strict=True))
    assert_close_to_scale(net.logits(x.numpy()), outputs_of(model, x), 1e-5)
    assert np.abs(outputs_of(model, x) - before).max() > 0.01


def test_the_module_and_the_generator_are_left_as_they_were():
    model = small(nn.Dropout(), nn.BatchNorm2d(4).eval())
    modes, state = [module.training for module in model.modules()], copy.deepcopy(model.state_dict())
    generator = torch.get_rng_state()
    with torch.inference_mode():
        keys = keys_of(imported(model))
    assert (keys["1"]["stored"], keys["4"]["stored"]) == ("", "true")
    assert [module.training for module in model.modules()] == modes
    assert torch.equal(torch.get_rng_state(), generator)
    assert_same_tensors(model, state)


class Adapted(nn.Linear):
    """As LoRA's layers do, it merges a product into its weights for eval(). It also counts and keeps things."""

    def __init__(self):
        super().__init__(6, 6)
        self.down, self.up = nn.Linear(6, 2, bias=False), nn.Linear(2, 6, bias=False)
        self.is_merged, self.seen = False, []

    def train(self, mode=True):
        if mode == self.is_merged:
            self.weight.data += (-1 if mode else 1) * self.up.weight @ self.down.weight
        self.is_merged = not mode
        self.weight.requires_grad_(not mode)
        return super().train(mode)

    def forward(self, x):
        self.seen.append(len(x))
        self.last = super().forward(x)
        return self.last if self.is_merged else self.last + self.up(self.down(x))


def test_what_a_modules_own_methods_change_is_put_back():
    model = small(Adapted()).train()
    state = copy.deepcopy(model.state_dict())
    imported(model)
    assert (model[3].is_merged, model[3].seen, model[3].weight.requires_grad) == (False, [], False)
    assert not hasattr(model[3], "last")
    assert_same_tensors(model, state)
    assert_trains_alike(copy.deepcopy(model), SHAPE)
    state = copy.deepcopy(model.eval().state_dict())
    with pytest.raises(convnet.ConfigError, match="does not give the model's outputs"):
        imported(model)
    assert (model[3].is_merged, model[3].weight.requires_grad) == (True, True)
    assert_same_tensors(model, state)


def old_drop_path(model, x):
    return x.div(0.8) * (0.8 + torch.rand((len(x), 1, 1, 1))).floor_() if model.training else x


def new_drop_path(model, x):
    return x * x.new_empty(len(x), 1, 1, 1).bernoulli_(0.6).div_(0.6) if model.training else x


def compared_drop_path(model, x):
    return (torch.rand(len(x), 1, 1, 1) > 0.3).float() / 0.7 * x if model.training else x


def test_a_model_in_eval_keeps_what_it_does_in_training():
    drops = [nn.Dropout(0.25), nn.Dropout2d(0.1), *map(Through, (old_drop_path, new_drop_path, compared_drop_path))]
    net = imported(small(*drops, nn.BatchNorm2d(4, momentum=0.01)).eval())
    keys = keys_of(net)
    kept = [
        (node["type"], keys[node["name"]]["keep"]) for node in net._core.graph.nodes() if "keep" in keys[node["name"]]
    ]
    dropping = [("dropout", "0.75"), ("dropout", "0.9"), ("droppath", "0.8"), ("droppath", "0.6"), ("droppath", "0.7")]
    assert kept == [("batchnorm", "0.9"), *dropping, ("batchnorm", "0.99")]


def test_dropout_of_channels_drops_whole_channels():
    net = imported(nn.Sequential(nn.Dropout2d(0.5), nn.Flatten()), (2, 5, 5), task="regress", batch_size=1)
    costs = {net.train_step([np.ones((1, 50)), np.zeros((1, 50))])["sqerr"][0] for _ in range(30)}
    assert costs == {0, 100, 200}


@pytest.mark.parametrize(
    "function",
    [
        lambda model, x: x if model.training else x * 1.01,
        lambda _, x: fn.dropout(x, 0.1, training=True),
        lambda _, x: x * len(x),
        lambda model, x: x * x.new_empty(len(x), 1, 1, 1).bernoulli_(0.9) if model.training else x,
    ],
)
def test_a_net_that_computes_something_else_is_refused(function):
    with pytest.raises(convnet.ConfigError, match="does not give the model's outputs in eval"):
        imported(small(Through(function)))


def test_the_check_sees_behind_a_scale_of_zero():
    model = small(Through(lambda m, x: x + m.gamma * (x if m.training else x.flip(1)), gamma=(4, 1, 1)))
    nn.init.zeros_(model[3].gamma)
    with pytest.raises(convnet.ConfigError, match="does not give the model's outputs"):
        imported(model)


def test_frozen_parameters_stay():
    model = small(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4).eval(), nn.Conv2d(4, 4, 1), nn.GroupNorm(2, 4))
    for part in (model[0], model[1], model[3].weight, model[4], model[5].bias):
        part.requires_grad_(False)
    assert_trains_alike(model, SHAPE)


def without_gradient(model, x):
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        features = model.backbone(x)
    with torch.autocast("cpu", enabled=False):
        return model.head(features.relu_())


def by_inference(model, x):
    with torch.inference_mode():
        features = model.backbone(x)
    return model.head(features.clone())


@pytest.mark.parametrize("forward", [without_gradient, by_inference, lambda m, x: m.head(m.backbone(x.data).detach())])
def test_what_lies_below_a_stopped_gradient_is_frozen(forward):
    net = assert_trains_alike(Through(forward, backbone=small(), head=nn.Linear(4, 2)), SHAPE)
    assert keys_of(net)["backbone.0"]["frozen"] == "true"


def test_a_shared_parameter_is_one_matrix():
    model = small(nn.Conv2d(4, 4, 1), nn.Tanh(), nn.Conv2d(4, 4, 1))
    model[5].weight = model[3].weight
    assert keys_of(assert_trains_alike(model, SHAPE))["5"]["weightSource"] == "3"


@pytest.mark.parametrize(
    ("part", "words", "kept"),
    [
        (Through(lambda m, x: m.conv(m.conv(x)), conv=nn.Conv2d(4, 4, 1)), "used more than once", "3.conv.bias"),
        (Through(lambda m, x: fn.conv2d(x, m.w / m.w.norm()), w=(4, 4, 1, 1)), "computes its weights", "3.w"),
    ],
)
def test_what_could_not_be_copied_back_does_not_learn(part, words, kept):
    model, x = randomised(small(part)), varied(SHAPE, 4)
    before = model.state_dict()[kept].clone()
    with pytest.warns(convnet.ConfigWarning, match=f"will not change '{kept}': .*{words}"):
        net, freed = imported(model), imported(model, overrides={"*.frozen": False, "*.epsB": 0.1})
    convnet.copy_to_torch(trained(net), model)
    assert torch.equal(model.state_dict()[kept], before)
    assert_close_to_scale(net.logits(x.numpy()), outputs_of(model, x), 1e-5)
    with pytest.raises(convnet.ConfigError, match="cannot take"):
        convnet.copy_to_torch(trained(freed), model)


def test_a_weight_that_others_are_computed_from_does_not_learn():
    model = small(Through(lambda m, x: m.conv(x) * m.conv.weight.abs().mean(), conv=nn.Conv2d(4, 4, 1)))
    before = model[3].conv.weight.clone()
    with pytest.warns(convnet.ConfigWarning, match="will not change '3.conv.weight'"):
        convnet.copy_to_torch(trained(imported(model)), model)
    assert torch.equal(model[3].conv.weight, before)


def test_running_averages_that_another_layer_reads_are_refused():
    part = Through(lambda m, x: m.norm(x) * m.norm.running_var.sqrt().view(4, 1, 1), norm=nn.BatchNorm2d(4))
    with pytest.raises(convnet.ConfigError, match=r"batch_norm in '3.norm': .* also reads '3.norm.running_var'"):
        imported(small(part))


def test_another_module_takes_nothing():
    net = trained(imported(small(nn.Tanh())))
    for other, words in ((small(nn.Tanh(), classes=5), "needs '5.weights.0'"), (small(nn.SiLU()), "differ by")):
        state = copy.deepcopy(other.state_dict())
        with pytest.raises(convnet.ConfigError, match=f"the module is not this net.*{words}"):
            convnet.copy_to_torch(net, other)
        assert_same_tensors(other, state)


def test_a_gradient_of_its_own_is_warned_of():
    class Reverse(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x * 1)
        backward = staticmethod(lambda _, dy: -dy)

    with pytest.warns(convnet.ConfigWarning, match=r"Reverse.forward\(\) in '3', and not its backward"):
        imported(small(Through(lambda _, x: Reverse.apply(x))))


def test_hooks_on_gradients_are_warned_of():
    def hook(_, x):
        if x.requires_grad:
            x.register_hook(torch.neg)
        return x

    models = {"of '0.weight'": small(), "in '1'": small(), "in '3'": small(Through(hook))}
    models["of '0.weight'"][0].weight.register_hook(torch.neg)
    models["in '1'"][1].register_full_backward_hook(lambda *_: None)
    for where, model in models.items():
        with pytest.warns(convnet.ConfigWarning, match=f"leaves out the hook on a gradient {where}"):
            imported(model)
    assert models["in '1'"][1]._backward_hooks


def test_a_schedule_that_the_module_keeps_is_warned_of():
    def drop_more(model, x):
        model.steps += 1
        return fn.dropout(x, model.steps / 1000, model.training)

    with pytest.warns(convnet.ConfigWarning, match="'steps' changes with a call of '3'"):
        imported(small(Through(drop_more, steps=0)))


def test_a_buffer_that_the_module_moves_is_warned_of():
    def centre(model, x):
        centred = x - model.mean
        model.mean.lerp_(x.detach().mean(), 0.1)
        return centred

    model = small(Through(centre))
    model[3].register_buffer("mean", torch.tensor(0.5))
    with pytest.warns(convnet.ConfigWarning, match="will not change '3.mean': the module changes them itself"):
        imported(model)
    assert model[3].mean == 0.5


def test_a_change_to_the_input_through_a_view_is_refused():
    with pytest.raises(convnet.ConfigError, match="conv2d in '1': mul changes memory in place"):
        imported(nn.Sequential(Through(lambda _, x: (x[:, :1].mul_(2), x)[1]), nn.Conv2d(3, 2, 1)))


def test_only_the_first_output_is_kept():
    parts = {"main": small(), "aux": small()}
    net = imported(Through(lambda m, x: (m.main(x), m.aux(x)) if m.training else m.main(x), **parts))
    assert not any(name.startswith("aux") for name in net.state_dict())
    with pytest.warns(convnet.ConfigWarning, match="only the first of the model's 2 outputs"):
        imported(Through(lambda m, x: {"out": m.main(x), "aux": m.aux(x)}, **parts))


@pytest.mark.parametrize(
    ("model", "answer", "labels"),
    [
        (nn.Sequential(small(), nn.Softmax(1)), lambda y: y, np.zeros(4, int)),
        (nn.Sequential(small(), nn.LogSoftmax(-1)), torch.exp, np.zeros(4, int)),
        (nn.Sequential(small(), nn.Sigmoid()), lambda y: y, np.eye(4)),
        (small(classes=1), lambda y: y, np.full((4, 1), 2.0)),
        (nn.Conv2d(3, 4, 6), lambda y: y.flatten(1).softmax(1), np.zeros(4, int)),
        (nn.Conv2d(3, 2, 3), lambda y: y.softmax(1), np.ones((4, 1, 4, 4), int)),
        (nn.Conv2d(3, 1, 3), torch.sigmoid, np.ones((4, 1, 4, 4))),
        (nn.Sequential(nn.Conv2d(3, 1, 3), nn.Flatten(1, 2)), lambda y: y.sigmoid()[:, None], np.ones((4, 1, 4, 4))),
        (nn.Sequential(nn.Conv2d(3, 2, 3), nn.Sigmoid(), nn.Upsample(5)), lambda y: y, np.ones((4, 2, 5, 5))),
        (nn.Sequential(nn.Conv2d(3, 4, 3), nn.Sigmoid(), nn.MaxPool2d(4), nn.Flatten()), lambda y: y, np.eye(4)),
        (nn.Sequential(nn.Conv2d(3, 4, 3), nn.Softmax(1), nn.AvgPool2d(4), nn.Flatten()), lambda y: y, np.arange(4)),
        (nn.Sequential(nn.Conv2d(3, 4, 6), nn.LogSoftmax(1), nn.Flatten()), torch.exp, np.arange(4)),
    ],
)
def test_the_ending_follows_from_the_output(model, answer, labels):
    net, x = imported(model, overrides={"*.epsW": 0.001}), varied(SHAPE, 4)
    first, second = (next(iter(net.train_step([x.numpy(), labels]).values()))[0] for _ in range(2))
    assert second < first
    convnet.copy_to_torch(net, model)
    assert_close_to_scale(net.predict(x.numpy()), answer(torch.from_numpy(outputs_of(model, x))).numpy(), 1e-5)


def test_wrappers_other_types_and_sequences():
    x, model = varied((3, 9), 4), nn.Sequential(nn.ReLU(inplace=True), nn.Conv1d(3, 2, 3), nn.Flatten()).half()
    net = imported(torch.compile(nn.DataParallel(model), backend="eager"), (3, 9))
    assert set(net.state_dict()) == {"1.weights.0", "1.biases"}
    model.cpu()  # DataParallel has moved it, if there is a GPU
    assert_close_to_scale(net.logits(x[:, :, None].numpy()), outputs_of(copy.deepcopy(model).float(), x), 1e-5)
    net.reset(1)
    convnet.copy_to_torch(net, model)
    assert model[1].weight.dtype == torch.half
    assert_close_to_scale(net.logits(x[:, :, None].numpy()), outputs_of(model.float(), x), 2e-3)


def test_any_name_of_a_module_makes_a_layer():
    parts = nn.ModuleDict({name: nn.Linear(3, 3) for name in ("a, b", "a=b", "net", "labels", "input", "probs")})
    net = imported(Through(lambda m, x: nn.Sequential(*m._modules.values())(x), **parts), 3)
    assert len(net.state_dict()) == 12


@pytest.mark.parametrize(
    ("model", "shape", "options", "words"),
    [
        ("resnet18", SHAPE, {}, "must be a torch.nn.Module, not str"),
        (small(), (3, 0, 6), {}, "each side of shape"),
        (small(), (1, 3, 6, 6), {}, r"with inputs of \(1, 3, 6, 6\), cannot trace '0'"),
        (nn.LazyLinear(3), 5, {}, "'weight' has no values yet"),
        (small(classes=1), SHAPE, {"task": "classify"}, "does not suit the task 'classify'"),
        (small().append(nn.LogSoftmax(1)), SHAPE, {"task": "regress"}, "log_softmax, which does not suit"),
        (nn.Identity(), 5, {}, "computes nothing"),
        (small(), SHAPE, {"task": "segment"}, "4 numbers for each case, which does not suit the task 'segment'"),
    ],
)
def test_a_mistake_is_named(model, shape, options, words):
    with pytest.raises(convnet.ConfigError, match=words):
        imported(model, shape, **options)
