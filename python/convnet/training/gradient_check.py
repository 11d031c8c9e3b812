"""`--check-grads`: compares gradients with central differences, in float64 on the CPU, on the first minibatch."""

import argparse
from contextlib import closing

import numpy as np

from convnet._common.progress import printable
from convnet.training.log import print_layers
from convnet.training.run_setup import Run, start

_PROBES = 256
_TOLERANCE = 0.02  # the originals'
_SHOWN = 6


def in_float64(arguments: argparse.Namespace) -> argparse.Namespace:
    vars(arguments).update(device="cpu", precision="fp64", backend="auto", multiview_test=False)
    return arguments


def check(arguments: argparse.Namespace) -> int:
    """Returns the exit status."""
    return 1 if count_failures(start(in_float64(arguments))) else 0


def count_failures(run: Run) -> int:
    print_layers(run)
    with closing(run):
        data = run.provider.load(1, (run.settings.train_batch_range or [0])[0], False)
    results = run.net.check_gradients(run.provider.first(data, run.net.batch_size), _PROBES)
    failures = 0
    for name, analytic, numeric, error in results:
        layer, _, index = name.rpartition(".weights.")
        title = f"{layer} weights[{index}]" if index.isdigit() else " ".join(name.rsplit(".", 1))
        passed = error < _TOLERANCE
        failures += not passed
        run.say(f"{'=' * 24}\n({'PASS' if passed else '****FAIL****'}) {printable(title)} GRADIENT CHECK\n{'=' * 24}")
        for label, values in (("Analytic", analytic), ("Numeric", numeric)):
            run.say(f"{label}:\n{' '.join(f'{value:13.10f}' for value in values[:_SHOWN])}")
        run.say(f"Analytic norm: {np.linalg.norm(analytic):e}\nNumeric norm:  {np.linalg.norm(numeric):e}")
        run.say(f"Relative error: {error:e}")
    run.say(f"{failures}/{len(results)} TESTS FAILED" if failures else f"ALL {len(results)} TESTS PASSED")
    return failures
