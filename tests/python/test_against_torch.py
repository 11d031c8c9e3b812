"""Twenty steps of a small residual net under each optimiser, against PyTorch on the CPU in float64."""

import functools

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from samples import make_net

STEPS, CASES, CHANNELS, SIDE, CLASSES = 20, 6, 4, 6, 3
MOMENTUM, DECAY, BETA2, MUON_ROUNDS = 0.8, 0.05, 0.95, 5
RATES = {"sgd": 0.02, "nesterov": 0.02, "adamw": 0.005, "muon": 0.02}

# A value that a rounding moves across a ReLU's or a maximum's kink changes the run by far more than a rounding. With
# these seeds, none comes that near to one in float32.
SEEDS = {"sgd": 1, "nesterov": 1, "adamw": 3, "muon": 1}
LEAST_MARGIN = 5e-5

LAYERS = 11  # with the ReLUs
DEPTH = CASES * SIDE * SIDE  # of the longest sum, which is a weight's gradient


def tolerance(unit):
    """Of one step, relative: a sum's rounding, which grows as the root of its depth, in each layer both ways."""
    return unit * np.sqrt(2 * LAYERS * DEPTH)


def our_layers(optimizer):
    rate, for_biases = RATES[optimizer], optimizer.replace("muon", "nesterov")
    biases = f"optB={for_biases} epsB={rate} momB={MOMENTUM} wcB={DECAY} beta2={BETA2}"
    weights = f"optW={optimizer} epsW={rate} momW={MOMENTUM} wc={DECAY} muonRounds={MUON_ROUNDS}"
    conv = f"type=conv filters={CHANNELS} filterSize=3 padding=1 biases=0 {weights} beta2={BETA2}"
    return [
        f"stem inputs=data {conv}",
        f"stem_norm type=batchnorm inputs=stem neuron=relu {biases}",
        f"conv inputs=stem_norm {conv}",
        f"norm type=batchnorm inputs=conv {biases}",
        "sum type=eltsum inputs=norm,stem_norm neuron=relu",
        "pool type=pool inputs=sum pool=max sizeX=2 stride=2",
        f"out type=fc inputs=pool outputs={CLASSES} {weights} {biases}",
        "probs type=softmax inputs=out",
        "logprob type=cost.logreg inputs=labels,probs",
    ]


class Model(nn.Module):
    def __init__(self, random):
        super().__init__()
        self.stem, self.conv = (nn.Conv2d(inputs, CHANNELS, 3, padding=1, bias=False) for inputs in (3, CHANNELS))
        self.stem_norm, self.norm = nn.BatchNorm2d(CHANNELS), nn.BatchNorm2d(CHANNELS)
        self.out = nn.Linear(CHANNELS * (SIDE // 2) ** 2, CLASSES)
        with torch.no_grad():
            for name, values in self.named_parameters():
                values.copy_(torch.from_numpy(random.normal(name.endswith("norm.weight"), 0.2, values.shape)))
        self.double()
        self.margin = np.inf

    def forward(self, images):
        stem = self.stem_norm(self.stem(images))
        total = self.norm(self.conv(stem.relu())) + stem.relu()
        best = total.detach().unfold(2, 2, 2).unfold(3, 2, 2).flatten(-2).topk(2).values
        kinks = (stem.detach(), best[..., 0], best[..., 0] - best[..., 1])
        self.margin = min(self.margin, *(values.abs().min().item() for values in kinks))
        return self.out(functional.max_pool2d(total.relu(), 2).flatten(1))


class Muon(torch.optim.Optimizer):
    """PyTorch's own takes only matrices, and iterates in bfloat16."""

    @torch.no_grad()
    def step(self):
        for weights in self.param_groups[0]["params"]:
            velocity = self.state[weights]["velocity"] = (
                MOMENTUM * self.state[weights].get("velocity", 0) + weights.grad
            )
            x = (weights.grad + MOMENTUM * velocity).flatten(1)
            x = x / (x.norm() + 1e-7)
            for _ in range(MUON_ROUNDS):
                gram = x @ x.T
                x = 3.4445 * x - 4.7750 * gram @ x + 2.0315 * gram @ gram @ x
            weights -= self.defaults["lr"] * (x.view_as(weights) + DECAY * weights)


def their_optimizers(optimizer, parameters):
    rate = RATES[optimizer]
    sgd = functools.partial(
        torch.optim.SGD, lr=rate, momentum=MOMENTUM, weight_decay=DECAY, nesterov=optimizer != "sgd"
    )
    if optimizer == "adamw":
        return [torch.optim.AdamW(parameters, rate, (MOMENTUM, BETA2), weight_decay=DECAY)]
    if optimizer == "muon":
        return [Muon([p for p in parameters if p.ndim > 1], {"lr": rate}), sgd([p for p in parameters if p.ndim == 1])]
    return [sgd(parameters)]


def in_our_layout(state):
    renamed = {"weight": "scales", "bias": "biases", "running_mean": "means", "running_var": "variances"}
    ours = {}
    for name, values in state.items():
        layer, kind = name.split(".")
        if values.ndim > 1:
            ours[f"{layer}.weights.0"] = values.flatten(1).T.numpy().copy()
        elif kind in renamed:
            ours[f"{layer}.{renamed[kind]}"] = values[None].numpy().copy()
    return ours


@functools.cache
def their_run(optimizer):
    """The minibatches, the state at first and at last, and each step's loss."""
    random = np.random.RandomState(SEEDS[optimizer])  # whose numbers NumPy never changes
    model = Model(random)
    patterns = random.normal(size=(CLASSES, 3, SIDE, SIDE))
    labels = random.randint(CLASSES, size=(STEPS, CASES))
    images = (patterns[labels] + random.normal(size=(STEPS, CASES, 3, SIDE, SIDE))).astype(np.float32)
    first, losses = in_our_layout(model.state_dict()), []
    optimizers = their_optimizers(optimizer, list(model.parameters()))
    for x, y in zip(images, labels, strict=True):
        model.zero_grad()
        loss = functional.cross_entropy(model(torch.from_numpy(x).double()), torch.from_numpy(y))
        loss.backward()
        losses.append(loss.item())
        for each in optimizers:
            each.step()
    assert model.margin > LEAST_MARGIN
    assert np.mean(losses[-5:]) < np.mean(losses[:5]) / 2
    return list(zip(images, labels, strict=True)), first, in_our_layout(model.state_dict()), np.array(losses)


def errors_of(optimizer, device, precision, layers=None):
    """The worst of the losses and of each tensor, relative to the largest loss and to the tensor's largest value."""
    minibatches, first, last, losses = their_run(optimizer)
    options = {"inputs": [(3, SIDE, SIDE), 1], "batch_size": CASES, "device": device, "precision": precision}
    net = make_net(*(layers or our_layers(optimizer)), **options)
    net.load_state_dict(first)
    ours = np.array([net.train_step(minibatch)["logprob"][0] for minibatch in minibatches])
    pairs = {"losses": (ours, losses)} | {name: (values, last[name]) for name, values in net.state_dict().items()}
    return {name: np.abs(got.ravel() - want.ravel()).max() / np.abs(want).max() for name, (got, want) in pairs.items()}


def beyond(allowed, errors):
    return {name: error for name, error in errors.items() if not error <= allowed}


@pytest.mark.parametrize("optimizer", RATES)
def test_float64(optimizer):
    assert beyond(np.sqrt(STEPS) * tolerance(2.0**-53), errors_of(optimizer, "cpu", "fp64")) == {}


@pytest.mark.parametrize("optimizer", RATES)
def test_float32(device, optimizer):
    assert beyond(np.sqrt(STEPS) * tolerance(2.0**-24), errors_of(optimizer, device, "fp32")) == {}


@pytest.mark.parametrize("optimizer", RATES)
def test_bfloat16_keeps_to_the_losses(device, optimizer):
    """Its roundings do cross kinks, so the weights drift. Its sums are in float32, so their depth does not count."""
    assert errors_of(optimizer, device, "bf16")["losses"] <= np.sqrt(STEPS * 2 * LAYERS) * 2.0**-9


@pytest.mark.parametrize("optimizer", RATES)
def test_a_decay_that_is_off_by_a_twentieth_is_noticed(optimizer):
    layers = [layer.replace(f"wc={DECAY}", f"wc={DECAY * 1.05}") for layer in our_layers(optimizer)]
    assert beyond(np.sqrt(STEPS) * tolerance(2.0**-24), errors_of(optimizer, "cpu", "fp32", layers))


def test_the_muon_here_is_pytorchs():
    gradients = torch.from_numpy(np.random.RandomState(0).normal(size=(3, 4, 27)))
    ours, theirs = (torch.ones(4, 27, dtype=torch.float64, requires_grad=True) for _ in "ab")
    pairs = [(ours, Muon([ours], {"lr": 0.1})), (theirs, torch.optim.Muon([theirs], 0.1, DECAY, MOMENTUM))]
    for gradient in gradients:
        for weights, optimizer in pairs:
            weights.grad = gradient.clone()
            optimizer.step()
    # Each round's three products are rounded to bfloat16, and its polynomial cancels terms of up to 4.8.
    assert (ours - theirs).norm() <= 4.8 * np.sqrt(3 * MUON_ROUNDS) * 2.0**-9 * (ours - 1).norm()
