"""`--check-grads`: compares gradients with central differences, in float64 on the CPU, on the first minibatch."""

import argparse

import numpy as np

from convnet._common.progress import printable
from convnet.cli.log import print_layers
from convnet.cli.run_setup import start

_PROBES = 256
_TOLERANCE = 0.02  # the originals'
_SHOWN = 6


def check(arguments: argparse.Namespace) -> int:
    vars(arguments).update(device="cpu", precision="fp64", backend="auto", multiview_test=False)
    run = start(arguments)
    print_layers(run)
    data = run.provider.load(1, (run.settings.train_batch_range or [0])[0], False)
    results = run.net.check_gradients(data.first(run.net.batch_size), _PROBES)
    failures = 0
    for name, analytic, numeric, error in results:
        layer, _, index = name.rpartition(".weights.")
        title = f"{layer} weights[{index}]" if index.isdigit() else " ".join(name.rsplit(".", 1))
        passed = error < _TOLERANCE
        failures += not passed
        print(f"{'=' * 24}\n({'PASS' if passed else '****FAIL****'}) {printable(title)} GRADIENT CHECK\n{'=' * 24}")
        for label, values in (("Analytic", analytic), ("Numeric", numeric)):
            print(f"{label}:\n{' '.join(f'{value:13.10f}' for value in values[:_SHOWN])}")
        print(f"Analytic norm: {np.linalg.norm(analytic):e}\nNumeric norm:  {np.linalg.norm(numeric):e}")
        print(f"Relative error: {error:e}")
    print(f"{failures}/{len(results)} TESTS FAILED" if failures else f"ALL {len(results)} TESTS PASSED")
    return 1 if failures else 0
