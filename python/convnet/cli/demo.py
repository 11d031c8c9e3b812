"""Trains a small net on the handwritten digits that come with scikit-learn, and tests it on some that it never saw."""

import argparse
import sys
import time

import numpy as np

import convnet
from convnet._common.arguments import Array
from convnet._common.progress import say
from convnet.training.flags import DEVICE_FLAGS, SEED_FLAG, add_flags, counting
from convnet.training.recipe import Recipe

_HELD_OUT_SHARE = 0.2
_BRIGHTEST = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, [*DEVICE_FLAGS, SEED_FLAG])
    parser.add_argument("--epochs", type=counting(1), default=30, help="(default 30)")
    parser.add_argument("--save", metavar="FILE", help="write the trained net to this checkpoint")


def _digits() -> tuple[list[Array], list[Array]]:
    try:
        from sklearn.datasets import load_digits
    except ImportError:
        raise convnet.DataError("the demo's images come with scikit-learn: pip install scikit-learn") from None
    digits = load_digits()
    order = np.random.RandomState(0).permutation(len(digits.target))
    held_out, training = np.split(order, [round(len(order) * _HELD_OUT_SHARE)])
    images = digits.images.astype(np.uint8)
    return [images[training], digits.target[training]], [images[held_out], digits.target[held_out]]


def run(arguments: argparse.Namespace) -> None:
    settings = Recipe(arguments)
    training, held_out = _digits()
    net = convnet.Net(
        "demo",
        inputs=[(1, 8, 8), 1],
        batch_size=32,
        preprocessing=convnet.Preprocessing((1, 8, 8), mean=training[0].mean(), scale=2 / _BRIGHTEST),
        seed=settings.seed or 0,
        **settings.device_options(),
    )
    net.class_names = list("0123456789")
    say(f"Training on {len(training[1])} handwritten digits: {net.precision} on {net.device}, back end {net.backend}")
    began = time.perf_counter()
    history = net.fit(training, epochs=arguments.epochs, verbose=sys.stdout.isatty())
    seconds = time.perf_counter() - began
    if not sys.stdout.isatty():
        for epoch in history:
            loss, error, _ = epoch["train"]["logprob"]
            say(f"epoch {epoch['epoch']}: training loss {loss:.4f}, error {error:.2%}")
    accuracy = 1 - net.evaluate(held_out)["logprob"][1]
    say(f"Accuracy on {len(held_out[1])} held-out digits: {accuracy:.2%}, after {seconds:.1f} s of training")
    if arguments.save:
        net.save(arguments.save)
        say(f"Saved the net to {arguments.save}")
