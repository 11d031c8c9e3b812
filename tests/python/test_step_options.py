"""Averaging, clipping, accumulation and layer-wise rates, against PyTorch. Mixing, against its definition."""

import copy
import os
import sys

import numpy as np
import pytest

import convnet
from convnet import _core
from launching import assert_alike, mpirun, run
from samples import assert_close_to_scale, assert_same_bits, classifier, make_net, scaled

LAYERS = [
    "conv type=conv inputs=data filters=5 filterSize=3 initW=0.3 biases=0",
    "norm type=batchnorm inputs=conv neuron=relu",
    "wide type=fc inputs=norm outputs=150 initW=0.2 neuron=tanh[1,1]",
    *classifier("wide"),
]
TORCH_NAMES = {
    "conv.weights.0": "0.weight",
    "norm.scales": "1.weight",
    "norm.biases": "1.bias",
    "norm.means": "1.running_mean",
    "norm.variances": "1.running_var",
    "wide.weights.0": "4.weight",
    "wide.biases": "4.bias",
    "out.weights.0": "6.weight",
    "out.biases": "6.bias",
}


def with_options(net, **options):
    net._core.set_step_options(_core.StepOptions(**options))
    return net


def as_ours(model, like):
    state = {name: model.state_dict()[theirs].numpy() for name, theirs in TORCH_NAMES.items()}
    return {name: values.reshape(len(values), -1).T.reshape(like[name].shape) for name, values in state.items()}


@pytest.mark.parametrize(
    ("optimizer", "period", "options"),
    [
        ("nesterov", 1, {"ema": 0.3}),
        ("nesterov", 1, {"clip": 2.5}),
        ("adamw", 2, {}),
        ("sgd", 2, {"clip": 1.5}),
        ("adamw", 1, {"layer_decay": 0.9, "head_rate": 3, "clip": 1, "ema": 0.99}),
    ],
)
def test_training_equals_pytorchs(device, optimizer, period, options):
    torch = pytest.importorskip("torch")
    nn, rate = torch.nn, 0.003 if optimizer == "adamw" else 0.05
    keys = f"DEFAULT optW={optimizer} optB={optimizer} epsW={rate} epsB={rate} updatePeriod={period}"
    net = make_net(keys, *LAYERS, device=device, precision="fp32", **options)
    model = nn.Sequential(
        *(nn.Conv2d(3, 5, 3, bias=False), nn.BatchNorm2d(5), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(60, 150), nn.Tanh(), nn.Linear(150, 4)),
    ).double()
    start = net.state_dict()
    for name, theirs in TORCH_NAMES.items():
        target = model.state_dict()[theirs]
        target.copy_(torch.tensor(start[name].T).reshape(target.shape))
    decay = options.get("layer_decay", 1)
    shares = {0: decay**12, 1: decay**12, 4: decay**6, 6: options.get("head_rate", 1)}
    groups = [{"params": model[place].parameters(), "lr": rate * share} for place, share in shares.items()]
    if optimizer == "adamw":
        theirs = torch.optim.AdamW(groups, weight_decay=0)
    else:
        theirs = torch.optim.SGD(groups, momentum=0.9, nesterov=optimizer == "nesterov")
    average, norms = copy.deepcopy(model), []
    for step in range(1, 9):
        images, labels = scaled(16, seed=step)
        net.train_step([images, labels])
        (nn.functional.cross_entropy(model(torch.tensor(images).double()), torch.tensor(labels)) / period).backward()
        if step % period == 0:
            norms.append(float(nn.utils.clip_grad_norm_(model.parameters(), options.get("clip", np.inf))))
            theirs.step()
            theirs.zero_grad()
        for name in TORCH_NAMES.values():
            kept = min(options.get("ema", 0), step / (step + 9))
            average.state_dict()[name].lerp_(model.state_dict()[name], 1 - kept)
    if optimizer == "nesterov" and "clip" in options:
        assert min(norms) < options["clip"] < max(norms)
    assert max(norms) > options.get("clip", 0)
    for name, values in as_ours(average, start).items():
        assert_close_to_scale(net.state_dict()[name] - start[name], values - start[name], 2e-3, name)
    wanted = average.eval()(torch.tensor(images).double()).softmax(1).detach().numpy()
    assert_close_to_scale(net.predict(images), wanted, 1e-4)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_average_is_what_a_net_gives_and_leaves_training_alone(device, precision):
    data, options = scaled(48), {"device": device, "precision": precision}
    plain, averaged = make_net(*LAYERS, **options), make_net(*LAYERS, **options, ema=0.9)
    assert plain.fit(data, 3) == averaged.fit(data, 3)
    assert not np.array_equal(plain.predict(data), averaged.predict(data))
    given = make_net(*LAYERS, **options)
    given.load_state_dict(averaged.state_dict())
    averaged.save("net.safetensors")
    for other in (given, convnet.load("net.safetensors", **options)):
        assert np.array_equal(other.predict(data), averaged.predict(data))
    assert_same_bits(convnet.load("net.safetensors", **options, ema=0).state_dict(), plain.state_dict())


def test_true_is_the_flag_given_alone_and_false_is_off():
    make_net(*LAYERS, ema=True, mixup=True, cutmix=True, clip=np.float32(2)).save("net.safetensors")
    wanted = {"ema": 0.999, "clip": 2, "mixup": 0.2, "cutmix": 1, "layer_decay": 1, "head_rate": 1}
    assert convnet.load("net.safetensors", "cpu")._core.step_options().fields() == wanted
    changed = convnet.load("net.safetensors", "cpu", mixup=False, layer_decay=0.5, head_rate=3)
    assert changed._core.step_options().fields() == wanted | {"mixup": 0, "layer_decay": 0.5, "head_rate": 3}


@pytest.mark.parametrize(("name", "value"), [("clip", True), ("head_rate", False), ("ema", "0.9"), ("mixup", [1])])
def test_an_option_must_be_a_number(name, value):
    with pytest.raises(convnet.ConfigError, match=f"{name} must be a number, not"):
        make_net(*LAYERS, **{name: value})


def test_a_resumed_fit_keeps_the_stored_options_but_for_those_given():
    data, options = scaled(48), {"ema": 0.9, "mixup": 1, "clip": 0.5}
    unbroken, resumed, changed = make_net(*LAYERS, **options), make_net(*LAYERS), make_net(*LAYERS, clip=0.1)
    unbroken.fit(data, 2)
    for net, folder in ((resumed, "same"), (copy.deepcopy(changed), "changed")):
        make_net(*LAYERS, **options).fit(data, 2, save_file=folder, callbacks=[lambda epoch: epoch.stop()])
        net.fit(data, 2, save_file=folder)
    assert_same_bits(resumed.state_dict(), unbroken.state_dict())
    assert convnet.load("changed", "cpu")._core.step_options().fields().items() >= (options | {"clip": 0.1}).items()


def test_more_matrices_than_a_launch_takes(device):
    layers = [f"f{i} type=fc inputs={f'f{i - 1}' if i else 'data'} outputs=7 init=he momW=0 momB=0" for i in range(35)]
    nets = [make_net(*layers, *classifier("f34"), device=device, precision="fp32") for _ in range(2)]
    before = nets[0].state_dict()
    with_options(nets[0], clip=0.5)
    with_options(nets[1], clip=0.5, ema=1)
    for net in nets:
        net.train_step(scaled(16))
    steps, averaged = ({name: x - before[name] for name, x in net.state_dict().items()} for net in nets)
    assert np.sqrt(sum((step**2).sum() for step in steps.values())) == pytest.approx(0.01 * 0.5, rel=1e-3)
    for name, step in steps.items():
        assert np.abs(averaged[name] - 0.9 * step).max() < 3e-7, name


def gradient_probe(device, cases, side, **options):
    """A linear classifier at 0, whose one step is the mean of input x (target - 1 / classes)."""
    layers = [
        f"out type=fc inputs=data outputs={cases} initW=0 epsW={cases} momW=0 biases=0",
        "probs type=softmax inputs=out",
        "logprob type=cost.logreg inputs=labels,probs",
    ]
    net = make_net(*layers, inputs=[(cases, side, side), 1], batch_size=cases, device=device, precision="fp32")
    return with_options(net, **options)


def mixed_terms(net, cases, side):
    """Case i is ones in channel i, with the label i.

    Returns, for each case and pixel, its own part of the pixel times its partner's of the label, and the reverse.
    """
    net.load_state_dict({"out.weights.0": np.zeros((cases * side * side, cases))})
    net.train_step([np.eye(cases, dtype=np.float32)[:, :, None, None] * np.ones((side, side)), np.arange(cases)])
    step = net.state_dict()["out.weights.0"].reshape(cases, side * side, cases).astype(float)
    # Channel c is in case c, whose target is of c and c + 1, and in case c - 1.
    place = np.arange(cases)
    totals = -step[place, :, (place + 3) % cases] * cases
    to_next = step[place, :, (place + 1) % cases] + totals / cases
    to_last = step[place, :, place - 1] + totals / cases
    to_last = np.roll(to_last, -1, axis=0)
    return to_next, to_last


@pytest.mark.parametrize("alpha", [0.2, 1, 4])
def test_mixup_blends_images_and_labels_alike_by_shares_from_a_beta(device, alpha):
    net, products = gradient_probe(device, 64, 2, mixup=alpha), []
    for _ in range(30):
        to_next, to_last = mixed_terms(net, 64, 2)
        assert np.abs(to_next - to_last).max() < 1e-4  # both are share * (1 - share), at every pixel
        products += list(to_next[:, 0])
    assert len(set(np.round(products, 5))) > 1000
    beta = np.random.default_rng(0).beta(alpha, alpha, 100_000)
    for level in np.quantile(beta * (1 - beta), [0.3, 0.5, 0.8]):
        assert np.mean(np.array(products) < level) == pytest.approx(np.mean(beta * (1 - beta) < level), abs=0.04)


def test_cutmix_pastes_a_box_and_gives_the_label_its_area(device):
    to_next, to_last = mixed_terms(gradient_probe(device, 32, 12, cutmix=1), 32, 12)
    areas = set()
    for outside, inside in zip(to_next, to_last, strict=True):
        box = (inside > 1e-4).reshape(12, 12)
        assert np.array_equal(box, np.outer(box.any(axis=1), box.any(axis=0)))
        assert np.abs(outside - box.mean() * ~box.ravel()).max() < 1e-4
        assert np.abs(inside - (1 - box.mean()) * box.ravel()).max() < 1e-4
        areas.add(box.sum())
    assert len(areas) > 12


@pytest.mark.parametrize("options", [{"mixup": 1}, {"cutmix": 1}, {"mixup": 0.5, "cutmix": 2}])
def test_class_labels_mix_as_their_one_hot_targets_do(device, options):
    images, labels = scaled(16)
    hard = make_net(*LAYERS, device=device, precision="fp32")
    cost = "logprob type=cost.crossent inputs=labels,probs"
    soft = make_net(*LAYERS[:-1], cost, inputs=[(3, 6, 5), 4], device=device, precision="fp32")
    plain = copy.deepcopy(hard).train_step([images, labels])["logprob"][0]
    for step in range(3):
        loss = with_options(hard, **options).train_step([images, labels])["logprob"][0]
        wanted = with_options(soft, **options).train_step([images, np.eye(4)[labels]])["logprob"][0]
        assert loss == pytest.approx(wanted, rel=1e-5)
        assert step > 0 or loss != pytest.approx(plain, rel=1e-3)
    for name, values in soft.state_dict().items():
        assert_close_to_scale(hard.state_dict()[name], values, 1e-4, name)


@pytest.mark.parametrize(
    ("layers", "options", "message"),
    [
        (["a type=fc inputs=data outputs=4 gpu=0,1", *classifier("a", keys="gpu=0")], {"mixup": 1}, "same GPUs"),
        (["a type=fc inputs=data,labels outputs=4", *classifier("a")], {"cutmix": 1}, "straight from the data"),
        (
            [
                "a type=fc inputs=data outputs=4",
                "b type=fc inputs=a outputs=4",
                *classifier("b", keys="weightSource=b epsW=1"),
            ],
            {"clip": 1},
            "at a rate of its own",
        ),
        (classifier("data"), {"ema": 1.5}, "ema must be from 0 to 1"),
        (classifier("data"), {"layer_decay": 0}, "layer_decay must be above 0"),
        (classifier("data"), {"clip": float("nan")}, "clip must be a number"),
    ],
)
def test_what_a_net_cannot_do_is_refused(layers, options, message):
    net = make_net(*layers)
    with pytest.raises(convnet.ConfigError, match=message):
        with_options(net, **options)
    assert net._core.step_options().fields() == _core.StepOptions().fields()


def mixed_in_equal_halves():
    """So that a case has the same partner on two ranks as on one. The last minibatch leaves a rank idle."""
    data = [part[[*range(8), *range(8), 8]] for part in scaled(9)]
    net = convnet.Net("net.cfg", inputs=[(3, 6, 5), 1], batch_size=16, device="cpu", mixup=1, cutmix=1)
    net.fit(data, 2, shuffle=False, verbose=False)
    return net


@pytest.mark.usefixtures("rank_nets")
def test_two_ranks_mix_their_own_cases(monkeypatch):
    make_net(LAYERS[0], *classifier("conv"))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    run(*mpirun(2), sys.executable, "-c", f"import {__name__} as job; job.mixed_in_equal_halves().save('two')")
    assert_alike(convnet.load("two", "cpu").state_dict(), mixed_in_equal_halves().state_dict())


def test_cutmix_needs_images():
    with pytest.raises(convnet.ConfigError, match="CutMix needs images"):
        make_net(*classifier("data"), inputs=[90, 1], cutmix=1)


def perfect_masker(device, **options):
    """Its images are their own masks, one-hot, and it gives them back. Returns it, and such data."""
    layers = [
        "out type=conv inputs=data filters=3 filterSize=1 epsW=0 epsB=0",
        "probs type=softmax inputs=out over=channels",
        "logprob type=cost.logreg inputs=labels,probs topk=0",
        "dice type=cost.dice inputs=labels,probs",
    ]
    net = make_net(*layers, inputs=[(3, 8, 8), (1, 8, 8)], device=device, **options)
    net.load_state_dict({"out.weights.0": 30 * np.eye(3)}, strict=False)
    masks = np.random.default_rng(0).integers(3, size=(16, 1, 8, 8), dtype=np.uint8)
    return net, [(masks == np.arange(3).reshape(3, 1, 1)).astype(np.uint8), masks]


def test_masks_follow_their_images_turns_and_boxes(device):
    net, data = perfect_masker(device, preprocessing=convnet.Preprocessing((3, 8, 8), random_turn=True))
    costs = with_options(net, cutmix=1).train_step(data)
    assert max(costs["logprob"][0], costs["dice"][0]) < 1e-4
    assert with_options(net, mixup=20).train_step(data)["logprob"][1] == pytest.approx(2 / 3 * 0.44, abs=0.04)


def test_mixing_a_case_with_itself_changes_no_gradient_of_a_mask(device):
    layers = ["out type=conv inputs=data filters=3 filterSize=3 padding=1 initW=0.3 epsW=1"]
    layers += ["probs type=softmax inputs=out over=channels", "logprob type=cost.logreg inputs=labels,probs topk=0"]
    layers += ["dice type=cost.dice inputs=labels,probs"]
    nets = [make_net(*layers, inputs=[(3, 8, 8), (1, 8, 8)], device=device, precision="fp32") for _ in range(2)]
    with_options(nets[1], mixup=1, cutmix=1)
    data = [part[[0] * 16] for part in perfect_masker("cpu")[1]]
    for net in nets:
        net.train_step(data)
    for name, values in nets[0].state_dict().items():
        assert_close_to_scale(nets[1].state_dict()[name], values, 1e-5, name)
