"""The golden net `inexact_gradients` in PyTorch. The original's gradient of cnorm was not exact, and ours is, so the
original's weights after training are no reference for ours."""

import torch
from torch.nn import functional

# From the net's parameter file: the rate, the momentum and the decay.
RULES = {
    "conv1.weights.0": (0.1, 0.9, 0.1),
    "conv1.biases": (0.1, 0.9, 0),
    "out.weights.0": (0.02, 0.9, 0.3),
    "out.weights.1": (0.01, 0.9, 0.3),
    "out.biases": (0.1, 0.8, 0),
}


def window_sums(x, size):
    padded = functional.pad(x, (size // 2, (size - 1) // 2) * 2)
    return functional.avg_pool2d(padded, size, 1, divisor_override=1)


def cnorm(x, size, scale, power, min_div):
    centred = x - window_sums(x, size) / window_sums(torch.ones_like(x), size)
    return x * (min_div + scale / size**2 * window_sums(centred**2, size)) ** -power


def max_pool(x, size, stride):
    """Every input that equals the maximum gets the whole gradient, as old configs have it."""
    windows = x.unfold(2, size, stride).unfold(3, size, stride).flatten(-2)
    top = windows.detach().amax(-1, keepdim=True)
    return top[..., 0] + ((windows - windows.detach()) * (windows == top)).sum(-1)


def summed_loss(state, images, labels):
    filters = state["conv1.weights.0"].T.reshape(16, 3, 3, 3)
    x = functional.conv2d(images.reshape(-1, 3, 6, 6), filters, state["conv1.biases"].ravel(), padding=1)
    tied, beside = max_pool(max_pool(cnorm(x, 3, 1.5, 0.75, 1), 3, 1), 2, 2), cnorm(x, 4, 1, 0.5, 2)
    logits = tied.flatten(1) @ state["out.weights.0"] + beside.flatten(1) @ state["out.weights.1"] + state["out.biases"]
    return functional.cross_entropy(logits, labels.ravel().long(), reduction="sum")


def train(first, minibatches):
    """Each minibatch's summed loss before its update, and the last weights."""
    state = {name: torch.tensor(values, dtype=torch.float64, requires_grad=True) for name, values in first.items()}
    groups = [
        {"params": [state[name]], "lr": rate, "momentum": momentum, "weight_decay": decay}
        for name, (rate, momentum, decay) in RULES.items()
    ]
    optimizer, losses = torch.optim.SGD(groups), []
    for images, labels in minibatches:
        optimizer.zero_grad()
        loss = summed_loss(state, torch.tensor(images, dtype=torch.float64), torch.tensor(labels))
        (loss / len(images)).backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, {name: values.detach().numpy() for name, values in state.items()}
