import re
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import convnet
from convnet import _core
from convnet.plots.costs import cost_curves
from convnet.plots.filters import FilterView, filters_of, tile
from samples import CIFAR_FLAGS, dump, write_cifar, write_old_net


@pytest.fixture
def log(command):
    mean = write_cifar()[1]
    dump("data/batches.meta", data_mean=mean, label_names=["$\\broken$", "<b>bee, honey", "cat", "dog"])
    return command(*write_old_net(), *CIFAR_FLAGS, "--save-file=run", "--epochs=3", "--test-freq=2", "--device=cpu").out


def snapshot():
    return _core.Snapshot.read(Path("run/3.2.safetensors"))


def test_the_cost_curves_are_the_logged_numbers(log):
    (epochs, losses), (test_epochs, _) = cost_curves(snapshot().graph(), snapshot().record, "logprob", 0, 1)
    assert (epochs.tolist(), test_epochs.tolist()) == ([0.5, 1, 1.5, 2, 2.5, 3], [1, 2, 3])
    assert losses == pytest.approx([float(loss) for loss in re.findall(r"\.\.\. logprob:  ([\d.]+)", log)], abs=1e-6)


def test_filters_are_tiled_in_colour_under_one_scaling(log):
    weights = convnet.load("run").state_dict()["conv.weights.0"]
    picture = tile(*filters_of(snapshot(), "conv", FilterView()), FilterView())
    second = (weights[:, 1].reshape(3, 3, 3).transpose(1, 2, 0) - weights.min()) / np.ptp(weights)
    assert picture.shape == (5, 17, 3)
    np.testing.assert_allclose(picture[1:4, 5:8], second, atol=1e-6)
    assert filters_of(snapshot(), "out", FilterView())[0].shape == (4, 4, 6, 6)


def test_every_picture_is_written_and_names_stay_text(log, command):
    command("show", "run", "--show-cost=logprob", "--show-filters=conv", "--show-preds=probs", "--output=plot.png")
    for name in ("cost", "filters", "predictions"):
        with Image.open(f"plot-{name}.png") as picture:
            assert np.asarray(picture).std() > 10


def test_saved_predictions_are_the_test_images(log, command):
    command("show", "--load-file=run", "--save-preds=out")
    with tarfile.open("out/run_predictions_batch_3.tar") as archive:
        assert len(archive.getnames()) == 40
        first = np.asarray(Image.open(archive.extractfile(archive.getnames()[0])))
    np.testing.assert_array_equal(first.transpose(2, 0, 1), write_cifar()[0][3][0][0])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "choose what to show"),
        (["--show-cost=loss"], "no cost is called 'loss'; there are: logprob"),
        (["--show-cost=logprob", "--cost-idx=3"], "has the numbers 0 to 2"),
        (["--show-filters=probs"], "there are: conv, out"),
        (["--show-preds=out"], "takes a softmax layer"),
        (["--show-cost=logprob", "--output=plot.doc"], "must end in .png"),
    ],
)
def test_mistakes(log, refused, words, message):
    assert message in refused("show", "run", "--output=plot.png", *words)
