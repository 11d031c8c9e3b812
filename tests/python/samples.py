"""Small nets and data sets for the tests."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import safetensors
from PIL import Image

import convnet


def ini(*sections):
    """Each section is its name and then its keys, with blanks between."""
    return "".join(
        f"[{name}]\n" + "".join(f"{key}\n" for key in keys) + "\n" for name, *keys in map(str.split, sections)
    )


def write(name, *sections):
    Path(name).write_text(ini(*sections))
    return name


INPUTS = ["data type=data dataIdx=0", "labels type=data dataIdx=1"]


def classifier(source, classes=4, keys=""):
    return [
        f"out type=fc inputs={source} outputs={classes} initW=0.1 {keys}",
        "probs type=softmax inputs=out",
        "logprob type=cost.logreg inputs=labels,probs",
    ]


def make_net(*layers, inputs=((3, 6, 5), 1), **options):
    return convnet.Net(
        write("net.cfg", "net version=3", *INPUTS, *layers),
        inputs=inputs,
        **{"device": "cpu", "batch_size": 16, **options},
    )


def run_trainer(net, data, epochs, *observers):
    """As `fit` does, for data and observers that it does not take."""
    core = convnet._core
    core.run_trainer(net._core, core.ArraySource(data, None), core.TrainerOptions(epochs), list(observers))


SMALL = [
    "conv type=conv inputs=data filters=5 filterSize=3 padding=1 neuron=relu initW=0.2 epsW=exp[base=.05;tgtFactor=10]",
    "pool type=pool inputs=conv pool=max sizeX=2 stride=2",
    "norm type=cmrnorm inputs=pool size=3 scale=0.1 pow=0.75",
    "local type=local inputs=norm filters=7 filterSize=2 neuron=relu initW=0.3 updatePeriod=2",
    "drop type=dropout inputs=local keep=0.9",
    *classifier("drop"),
]


def learnable(cases, shape=(3, 6, 5), classes=4, seed=0):
    """Bytes: each class is a pattern of its own under noise."""
    patterns = np.random.default_rng(99).integers(40, 215, (classes, *shape))
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=cases)
    return [(patterns[labels] + random.integers(-40, 40, (cases, *shape))).astype(np.uint8), labels]


def scaled(cases, seed=0):
    images, labels = learnable(cases, seed=seed)
    return [(images.astype(np.float32) - 128) / 64, labels]


def dump(path, **fields):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(pickle.dumps(fields))


def write_cifar(folder="data", side=8, cases=40):
    """Batches 1 to 3. Returns each one's images and labels, and the mean."""
    batches = {number: learnable(cases, (3, side, side), seed=number) for number in (1, 2, 3)}
    for number, (images, labels) in batches.items():
        dump(f"{folder}/data_batch_{number}", data=images.reshape(cases, -1).T, labels=labels.tolist())
    mean = batches[1][0].mean(axis=0).astype(np.float32)
    dump(f"{folder}/batches.meta", data_mean=mean.reshape(-1, 1), label_names=["ant", "bee", "cat", "dog"])
    return batches, mean


def write_old_net(dialect="v2", rate=0.0001):
    """The flags that name a small net's two files in an old dialect."""
    hints = "sumWidth=2 gpu=0" if dialect == "v2" else "partialSum=1"
    conv = f"conv type=conv inputs=data channels=3 filters=4 filterSize=3 neuron=relu initW=0.01 {hints}"
    write("layers.cfg", *INPUTS, conv, *classifier("conv"))
    rates = f"epsW={rate} epsB={rate} momW=0.9 momB=0.9 wc=0"
    write("params.cfg", f"conv {rates}", f"out {rates}", "logprob coeff=1")
    return ["--layer-def=layers.cfg", "--layer-params=params.cfg"]


CIFAR_FLAGS = ["--data-provider=cifar", "--data-path=data", "--train-range=1-2", "--test-range=3", "--mini=16"]


def assert_same_bits(first, second):
    assert first.keys() == second.keys()
    for name, values in first.items():
        assert values.tobytes() == second[name].tobytes(), name


def assert_close_to_scale(got, want, tolerance, name=""):
    assert np.shape(got) == np.shape(want), name
    assert np.abs(np.asarray(got) - want).max() <= tolerance * np.abs(want).max(), name


def reference_folders(kind, marker):
    """For parametrising. Without the data there is one case, which skips."""
    root = os.environ.get("CONVNET_TEST_DATA")
    return sorted(file.parent.name for file in Path(root, kind).glob(f"*/{marker}")) if root else ["none"]


def stored_run(checkpoint):
    with safetensors.safe_open(checkpoint, "np") as file:
        return json.loads(file.metadata()["convnet.run"])


def files_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def run_python(*words, check=True, **environment):
    """In a process of its own, with these variables added."""
    done = subprocess.run(
        [sys.executable, *map(str, words)], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0 or not check, done.stderr
    return done


def read_json(path):
    return json.loads(Path(path).read_text())


def write_class_folders(folder="photos", parts=(("train", 30), ("val", 30)), height=8, width=12):
    """PNGs in the folders 'class 0' to 'class 3', among stray files. Returns each part's images and labels."""
    written = {}
    for seed, (part, cases) in enumerate(parts):
        written[part] = learnable(cases, (height, width, 3), seed=seed)
        for index, (image, label) in enumerate(zip(*written[part], strict=True)):
            Path(folder, part, f"class {label}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(Path(folder, part, f"class {label}", f"{index:03}.PNG"))
    for stray in (".DS_Store", "Thumbs.db", "._1.PNG"):
        Path(folder, parts[0][0], "class 0", stray).write_text("not an image")
    return written
