"""The commands on data that is recognised from its path: training, predicting, metrics and the confusion matrix."""

import json
import re
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import convnet
from convnet.cli import show
from samples import (
    CIFAR_FLAGS,
    INPUTS,
    assert_same_bits,
    classifier,
    learnable,
    make_net,
    write,
    write_cifar,
    write_class_folders,
    write_old_net,
)

HEAD = ["out type=fc inputs=data initW=0.01", *classifier("data")[1:]]


def train_flags(recipe="epochs=3 mini=8", data="photos"):
    return ["--layer-def", write("net.cfg", "net version=3", f"run {recipe}", *INPUTS, *HEAD), "--data-path", data]


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.fixture
def photos():
    return write_class_folders()


def test_a_folder_trains_with_its_own_classes_and_statistics(command, photos, device):
    log = command(*train_flags(), "--save-file=run", "--device", device).out
    assert "30 images to train and 30 to validate, of 3x8x8, in 4 classes" in log
    assert "Accuracy on 30 validation images: 100.00%" in log
    net, centres = convnet.load("run"), photos["train"][0][:, :, 2:10]
    assert (net.class_names, net.batch_size) == ([f"class {label}" for label in range(4)], 8)
    np.testing.assert_allclose(net.preprocessing.mean[:, 0, 0], centres.mean(axis=(0, 1, 2)), rtol=1e-5)
    np.testing.assert_allclose(np.ravel(net.preprocessing.std), centres.std(axis=(0, 1, 2)), rtol=1e-5)


def test_training_is_shuffled_by_the_seed_and_resumes_exactly(command, photos, device):
    flags = [*train_flags("mini=8 inner-size=6 random-flip=1 cutout=2 drop-last=1"), "--device", device]
    for folder, epochs in (("whole", 4), ("parts", 1), ("parts", 4)):
        command(*flags, "--save-file", folder, "--epochs", epochs)
    assert_same_bits(convnet.load("whole").state_dict(), convnet.load("parts").state_dict())
    plain = [*train_flags(), "--device", device]
    write("net.cfg", "net version=3", *INPUTS, *classifier("data", keys="initW=0"))
    for seed in (1, 2):  # nothing but the order is random here
        command(*plain, "--epochs=1", "--mini=8", "--seed", seed, "--save-file", seed)
    assert (convnet.load("1").state_dict()["out.weights.0"] != convnet.load("2").state_dict()["out.weights.0"]).any()


def test_typed_flags_win_over_the_run_section(command, photos):
    flags = train_flags("epochs=3 image-size=8 inner-size=6 mean=.5,.4,.3 std=.25 random-flip=1 views=mirror")
    command(*flags, "--save-file=run", "--epochs=1", "--image-size=4", "--random-flip=0", "--brightness=.25")
    made = convnet.load("run/1.1.safetensors").preprocessing
    assert (made.shape, made.crop, made.random_flip, made.brightness) == ((3, 4, 4), (3, 3), False, 0.25)
    assert made.views == tuple(convnet.data.preprocessing.VIEWS["mirror"])
    np.testing.assert_allclose(made.mean[:, 0, 0], [127.5, 102, 76.5])
    np.testing.assert_allclose(made.std, 63.75)


def test_a_run_section_for_photos_gives_way_to_small_grey_arrays(command):
    np.savez("set.npz", *learnable(30, (6, 5)))
    command(*train_flags("epochs=1 image-size=256 inner-size=224 mean=.5,.4,.3", "set.npz"), "--save-file=run")
    assert convnet.load("run").preprocessing.crop == (6, 5)


def test_image_flags_also_apply_to_the_old_providers(command):
    write_cifar()
    command(*write_old_net(), *CIFAR_FLAGS, "--epochs=1", "--save-file=run", "--random-flip=0", "--cutout=2")
    command("--save-file=run", "--epochs=2")
    made = convnet.load("run").preprocessing
    assert (made.random_crop, made.random_flip, made.cutout) == (True, False, 2)


@pytest.mark.parametrize(
    ("recipe", "words", "message"),
    [
        ("epohcs=3", [], r"net.cfg:5: \[run\] has the unknown key 'epohcs'; did you mean 'epochs'"),
        ("mini=0", [], r"net.cfg:5: \[run\] mini: expected a whole number"),
        ("mean=red", [], r"net.cfg:5: \[run\] mean: expected finite numbers"),
        ("save-path=here", [], r"net.cfg:5: \[run\] cannot set 'save-path'"),
        ("", ["--inner-size=9"], "exceeds the images' side of 8"),
        ("", ["--mean=1,2"], "2 numbers, for images of 3 channels"),
        ("", ["--std=0"], "a deviation above 0"),
        ("", ["--train-range=1-5"], "need --data-provider"),
        ("", ["--scalar-mean=100"], "--scalar-mean does not apply"),
        ("", ["--data-provider=dummy-lr-4", "--cutout=2"], "--cutout does not apply"),
        ("", ["--held-out=1"], "nothing to train on"),
        ("", ["--metrics=photos"], "photos: Is a directory"),
    ],
)
def test_mistakes(refused, photos, recipe, words, message):
    assert re.search(message, refused(*train_flags(recipe), "--save-file=run", "--epochs=1", *words))


def test_a_label_beyond_the_nets_outputs_is_named(command, refused):
    images, labels = learnable(30)
    labels[7] = 200
    np.savez("set.npz", x=images, y=labels)
    flags = ["--layer-def", write("net.cfg", "net version=3", *INPUTS, *classifier("data")), "--data-path=set.npz"]
    assert "set.npz: case 7 has the label 200" in refused(*flags, "--save-file=run", "--epochs=1")
    assert "left out" in command(*flags, "--save-file=run", "--epochs=1", "--skip-broken").err


def test_a_new_folder_is_tested_whole_and_by_the_nets_class_names(command, refused, photos, monkeypatch):
    command(*train_flags(), "--save-file=run")
    shutil.copytree("photos/val/class 2", "new/class 2")
    count = np.sum(photos["val"][1] == 2)
    assert f"Accuracy on {count} images: 100.00%" in command("test", "run", "--data-path=new").out
    shutil.copytree("photos/val/class 2", "new/stranger")
    assert "the net has no class 'stranger'" in refused("test", "run", "--data-path=new")
    monkeypatch.chdir("new")
    assert "Accuracy on 30 validation images" in command("test", "../run").out


def test_predict_gives_the_probabilities_of_the_net(command, photos, device):
    command(*train_flags(), "--save-file=run", "--inner-size=6", "--random-crop=0")
    net, data = convnet.load("run", "cpu"), convnet.open_data("photos")
    words = ["predict", "run", "photos/val", "--device", device, "--precision=fp32"]
    for multiview in (True, False):
        rows = json_lines(command(*words, "--json", "--top=9", *["--multiview"] * multiview).out)
        by_label = [[guess["probability"] for guess in sorted(row["top"], key=lambda g: g["label"])] for row in rows]
        np.testing.assert_allclose(by_label, net.predict(data.validation, multiview=multiview), atol=1e-5)
    assert all(row["top"][0]["class"] == Path(row["file"]).parent.name for row in rows)
    Image.open(rows[0]["file"]).resize((120, 80), Image.Resampling.NEAREST).save("large\x1b.jpg")
    assert re.fullmatch(r"large\\x1b.jpg: class 0 [\d.]+%\n", command("predict", "run", "large\x1b.jpg", "--top=1").out)


def test_predict_brings_files_to_the_scale_and_channels_of_the_training_data(command):
    images, labels = learnable(40, (6, 5))
    np.savez("set.npz", x=images / 255, y=labels)
    command(*train_flags(data="set.npz"), "--save-file=run")
    Image.fromarray(images[0]).convert("RGB").save("one.png")
    top = json.loads(command("predict", "run", "one.png", "--json").out)["top"][0]
    assert top["probability"] == pytest.approx(convnet.load("run").predict(images[:1] / 255)[0, top["label"]], abs=1e-4)


def test_predict_names_what_it_cannot_do(command, refused, photos):
    command(*train_flags(), "--save-file=run")
    assert "cannot read absent.jpg: No such file" in refused("predict", "run", "absent.jpg")
    outcome = command("predict", "run", "--skip-broken", "net.cfg", "photos/val")
    assert ("net.cfg: it is not an image" in outcome.err, len(outcome.out.splitlines())) == (True, 30)
    make_net(*classifier("data")).save("bare.safetensors")
    assert "does not say how images are prepared" in refused("predict", "bare.safetensors", "photos/val")


def test_metrics_are_the_logged_numbers_and_go_on_after_resuming(command, photos):
    flags = [*train_flags(), "--save-file=run", "--metrics=logs/run.jsonl"]
    log = command(*flags, "--epochs=1").out + command(*flags, "--epochs=2").out
    log += command("test", "run", "--metrics=logs/run.jsonl").out
    rows = json_lines(Path("logs/run.jsonl").read_text())
    assert [f"{row['phase']} {row['epoch']}" for row in rows] == ["train 1", "test 1", "train 2", "test 2", "test 2"]
    logged = re.findall(r"logprob:  ([\d.]+)", re.sub(r"Averages-+\n.*", "", log))
    assert [f"{row['costs']['logprob'][0]:.6f}" for row in rows] == logged


def tensorboard_events():
    events = pytest.importorskip("tensorboardX.proto.event_pb2")
    data, found = b"".join(file.read_bytes() for file in sorted(Path("events").iterdir())), []
    while data:  # each record is a length, its checksum, an event and its checksum
        (length,) = struct.unpack_from("<Q", data)
        found.append(events.Event.FromString(data[12 : 12 + length]))
        data = data[16 + length :]
    return found


def tensorboard_losses():
    values = [(event.step, value) for event in tensorboard_events() for value in event.summary.value]
    return [(step, value.simple_value) for step, value in values if value.tag == "logprob/test/loss"]


def test_tensorboard_gets_the_same_numbers(command, photos):
    pytest.importorskip("tensorboardX")
    command(*train_flags(), "--save-file=run", "--metrics=run.jsonl", "--tensorboard=events")
    tests = [row for row in json_lines(Path("run.jsonl").read_text()) if row["phase"] == "test"]
    wanted = [(row["epoch"], row["costs"]["logprob"][0]) for row in tests]
    np.testing.assert_allclose(tensorboard_losses(), wanted, rtol=1e-6)


def test_tensorboard_has_each_epoch_when_it_ends_and_a_resumed_run_follows_on(command, photos):
    pytest.importorskip("tensorboardX")
    train_flags()
    seen = []
    look = [lambda epoch: seen.append([step for step, _ in tensorboard_losses()])]
    convnet.train("net.cfg", "photos", epochs=2, test_freq=1, save_file="run", tensorboard="events", callbacks=look)
    assert seen == [[1], [1, 2]]
    command("--load-file=run", "--epochs=3", "--tensorboard=events")
    assert [step for step, _ in tensorboard_losses()] == [1, 2, 3]
    assert [event.step for event in tensorboard_events() if event.HasField("session_log")] == [3]


def test_the_confusion_matrix_counts_the_predictions_and_names_stay_text(command, photos, monkeypatch):
    for part in ("train", "val"):
        Path(f"photos/{part}/class 0").rename(f"photos/{part}/$\\broken$")
    next(Path("photos/val/class 1").iterdir()).rename("photos/val/class 3/stray.png")
    command(*train_flags(), "--save-file=run")
    drawn, draw = [], show.draw_confusion
    monkeypatch.setattr(show, "draw_confusion", lambda *given: (drawn.append(given[1]), draw(*given)))
    command("show", "run", "--show-confusion", "--show-preds=probs", "--output=plot.svg")
    expected = np.diag(np.bincount(photos["val"][1]))
    expected[[1, 3], 1] += [-1, 1]
    np.testing.assert_array_equal(drawn[0], expected)
    assert "<!-- $\\broken$ -->" in Path("plot-confusion.svg").read_text()


def test_a_file_in_the_wrong_place_is_named(command, refused, photos):
    image = next(Path("photos/val").rglob("*.PNG"))
    assert "is an image, where a checkpoint or a run's folder belongs" in refused("predict", image, "run")
    assert "/dev/full: No space left" in command(*train_flags(), "--save-file=run", "--metrics=/dev/full", status=2).err


def test_a_net_from_python_is_not_tested_on_its_own_set_unawares(command, photos):
    data = convnet.open_data("photos/train", held_out=0.3)
    scaled = convnet.Preprocessing(data.shape, mean=data.mean, std=data.std)
    net = make_net(*classifier("data"), inputs=[data.shape, 1], preprocessing=scaled)
    net.fit(data.train, validation=data.validation, save_file="run")
    assert "if it is that set, pass the run's --held-out" in command("test", "run", "--data-path=photos/train").err
