"""Records what the installed package offers, and runs that it saved. Run it with a release's own Python:

python tests/release/record_python.py tests/release/0.1.0
"""

import contextlib
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "python"))

import convnet
from convnet.cli.main import main
from convnet.cli.metrics import Metrics
from samples import CIFAR_FLAGS, INPUTS, classifier, learnable, write, write_cifar, write_old_net
from surface import everything

EXACT = ["--device=cpu", "--precision=fp64"]
RATE = "epsW=cosine[base=0.05]"
LAYERS = [
    f"conv type=conv inputs=data filters=4 filterSize=3 padding=1 biases=0 init=he optW=muon {RATE}",
    "norm type=batchnorm inputs=conv neuron=relu optB=adamw",
    "pool type=pool inputs=norm pool=max sizeX=2 stride=2",
    f"hidden type=fc inputs=pool outputs=5 neuron=tanh[1,1] initW=0.3 updatePeriod=3 optW=nesterov {RATE}",
    "drop type=dropout inputs=hidden keep=0.8",
    *classifier("drop", keys=RATE),
]


def interrupted(listener, sweep):
    """Ctrl-C at the first poll from that sweep on. Only a net that is new or just loaded polls after a single step, so
    a command is stopped twice: to get some way, and then to be within a sweep."""
    sweeps = []

    def on_poll(_self, cases, testing):
        if len(sweeps) >= sweep and cases > 0 and not testing:
            signal.raise_signal(signal.SIGINT)

    return mock.patch.multiple(listener, on_start=lambda *_: sweeps.append(0), on_poll=on_poll)


def record_command(name, flags, sweep):
    assert main(["train", *flags, *EXACT, f"--save-file={name}-finished"]) == 0
    for stop in (sweep, 0):
        with interrupted(Metrics, stop):
            assert main(["train", *flags, *EXACT, f"--save-file={name}-stopped"]) == 128 + signal.SIGINT


def record_fit(data):
    preprocessing = convnet.Preprocessing((3, 6, 6), crop=4, mean=128, std=64, random_crop=True, random_flip=True)
    options = {"batch_size": 16, "device": "cpu", "precision": "fp64", "seed": 3, "preprocessing": preprocessing}
    finished = convnet.Net("net.cfg", inputs=[(3, 4, 4), 1], **options)
    finished.fit(data, 1, progress=(0, 0.25))
    finished.save("fit-stopped.safetensors")
    finished.fit(data, 3, progress=(0.25, 1))
    finished.save("fit-finished.safetensors")
    stopped = convnet.load("fit-stopped.safetensors", "cpu", "fp64")
    with interrupted(convnet._progress.Observer, 0), contextlib.suppress(KeyboardInterrupt):
        stopped.fit(data, 3, progress=(0.25, 1))
    stopped.save("fit-stopped.safetensors")


def record_runs():
    write_cifar(side=6, cases=40)
    old_net = write_old_net(rate="exp[base=0.0001;tgtFactor=10]")
    record_command("provider", [*old_net, *CIFAR_FLAGS, "--inner-size=4", "--epochs=3", "--test-freq=2"], sweep=3)
    (images, labels), (held_out, answers) = learnable(40, (3, 6, 6)), learnable(8, (3, 6, 6), seed=1)
    np.savez("images.npz", x_train=images, y_train=labels, x_test=held_out, y_test=answers)
    write("net.cfg", "net version=3", *INPUTS, *LAYERS)
    flags = ["--layer-def=net.cfg", "--data-path=images.npz", "--mini=16", "--inner-size=4", "--random-flip=1"]
    record_command("npz", [*flags, "--epochs=4", "--seed=2"], sweep=2)
    record_fit([images, labels])


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir(exist_ok=True)
    (folder / "surface.txt").write_text("".join(f"{line}\n" for line in sorted(set(everything()))))
    with tempfile.TemporaryDirectory() as scratch:  # since a checkpoint holds its data's whole path
        os.chdir(scratch)
        record_runs()
        shutil.copytree(scratch, folder / "runs")
