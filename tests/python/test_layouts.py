"""Class folders as people lay them out, the held-out split, and what is passed over."""

import json
import os
import shutil
import time
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import convnet
from convnet.data.cases import Request
from convnet.data.listing import held_out_by_name
from convnet.data.recognition import find_source
from samples import INPUTS, classifier, learnable, make_net, write

PETS = ["cat", "dog"]


def write_images(*folders, count=4, prefix="img"):
    """Each has pixels and a name of its own."""
    for folder in folders:
        Path(folder).mkdir(parents=True, exist_ok=True)
        random = np.random.default_rng(zlib.crc32(f"{folder}{prefix}".encode()))
        for _ in range(count):
            pixels = random.integers(256, size=(4, 4, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(f"{folder}/{prefix}{random.integers(10**9)}.png")


def write_pets(*parts, **options):
    write_images(*(f"{part}/{name}" for part in parts for name in PETS), **options)


def summary(data):
    return data.class_names, len(data.train), len(data.validation or ())


def pictures(dataset):
    return {image.tobytes() for image in dataset._arrays[0]}


def train_flags(data="set"):
    layers = "out type=fc inputs=data", *classifier("data")[1:]
    return ["--layer-def", write("net.cfg", "net version=3", *INPUTS, *layers), "--data-path", data, "--save-file=run"]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train_images", "test_images"),
        ("Training", "Testing"),
        ("train", "eval"),
        ("train", "dev"),
        ("TrainSet", "ValSet"),
        ("trainset", "testset"),
        ("train2017", "val2017"),
        ("archive/seg_train/seg_train", "archive/seg_test/seg_test"),
        ("Training Data", "Validation Data"),
    ],
)
def test_parts_by_any_usual_name(train, test):
    write_pets(f"set/{train}")
    write_pets(f"set/{test}", count=1)
    assert summary(convnet.open_data("set")) == (PETS, 8, 2)


def test_parts_within_classes_and_wrappers_round_them():
    write_images("set/a/b/cat/train", "set/a/b/dog/train")
    write_images("set/a/b/cat/test", "set/a/b/dog/test", count=1)
    assert summary(convnet.open_data("set")) == (PETS, 8, 2)


def test_a_set_of_only_tests_and_a_lone_class_with_folders(command):
    write_pets("set", "other/test")
    write_images("lone/cat/summer", "lone/cat/winter")
    command(*train_flags(), "--epochs=1")
    for path in ("other", "lone"):
        assert "Accuracy on 8 images" in command("test", "run", "--data-path", path).out


@pytest.mark.parametrize("classes", [["bus", "train"], ["test tube", "train station", "zoo"], ["mask", "no_mask"]])
def test_classes_with_the_names_of_parts(classes):
    write_images(*(f"set/{name}" for name in classes))
    assert convnet.open_data("set", held_out=0).class_names == classes


def test_train_beside_classes_is_asked_about():
    write_images("set/bus", "set/train/diesel", "set/train/steam")
    with pytest.raises(convnet.DataError, match="has bus beside 'train', which may be a class or"):
        convnet.open_data("set")
    assert summary(convnet.open_data("set", classes=["bus", "train"], held_out=0)) == (["bus", "train"], 12, 0)


@pytest.mark.parametrize("folders", [["train", "test"], ["train_images", "test_images"], ["."]])
def test_images_without_labels_are_refused(folders):
    write_images(*(f"set/{name}" for name in folders))
    with pytest.raises(convnet.DataError, match="have no labels"):
        convnet.open_data("set")


@pytest.mark.parametrize(
    "name", ["$RECYCLE.BIN/S-1-5", "System Volume Information", "lost+found", "cat/@eaDir", ".git"]
)
def test_system_folders_are_no_data(name):
    write_pets("set")
    write_images(f"set/{name}")
    data = convnet.open_data("set", held_out=0)
    assert summary(data) == (PETS, 8, 0)
    assert "passed over 1 hidden or system item" in repr(data)


@pytest.mark.parametrize(
    ("stray", "message"),
    [
        ("val", "4 images .*: set/val$"),
        ("unlabelled", "4 images .*: set/unlabelled$"),
        ("unseen/cat", "4 images .*: set/unseen$"),
        ("train", "4 images .*: those directly in set/train$"),
    ],
)
def test_images_that_are_passed_over_are_counted_and_named(stray, message):
    write_pets("set/train")
    write_images(f"set/{stray}")
    with pytest.warns(UserWarning, match=message):
        assert summary(convnet.open_data("set", held_out=0)) == (PETS, 8, 0)


def test_files_of_other_kinds_are_counted_and_named():
    write_pets("set/train", "set/val", "set/test")
    Path("set/train/cat/notes.txt").touch()
    assert "set/test (8 images), as tests take one part; passed over 1 other file" in repr(convnet.open_data("set"))
    for name in ("scan.dcm", "raw.CR2", "no suffix"):
        Path("set/train/cat", name).touch()
    with pytest.warns(UserWarning, match=r"3 files .* \(.cr2, .dcm, none\)"):
        convnet.open_data("set")


def test_links_are_followed_but_not_in_circles():
    write_pets("set")
    write_images("elsewhere")
    Path("set/cat/summer").symlink_to(Path("elsewhere").resolve())
    assert len(convnet.open_data("set", held_out=0).train) == 12
    Path("set/dog/up").symlink_to("..")
    with pytest.warns(UserWarning, match="set/dog/up is passed over"):
        assert len(convnet.open_data("set", held_out=0).train) == 12


def test_broken_files_are_counted(command):
    write_pets("set")
    for number in range(3):
        Path(f"set/cat/{number}.png").write_text("<html>")
    assert "left out 3 broken cases" in command(*train_flags(), "--epochs=1", "--skip-broken").err


def test_listing_opens_no_file_and_is_quick(monkeypatch):
    for name in PETS:
        Path("set", name).mkdir(parents=True)
        for number in range(2000):
            os.close(os.open(f"set/{name}/{number}.jpg", os.O_CREAT))
    find_source("set", Request())
    asked, stat = [], os.stat
    monkeypatch.setattr(os, "stat", lambda path, **options: (asked.append(str(path)), stat(path, **options))[1])
    began = time.thread_time()
    listing = find_source("set", Request())
    assert time.thread_time() - began < 0.2
    assert (len(listing.train) + len(listing.validation), [p for p in asked if p.endswith(".jpg")]) == (4000, [])


def test_the_side_of_a_file_follows_from_its_name_alone():
    names = [f"IMG_{number:05}.jpg" for number in range(20000)]
    held = held_out_by_name(names, 0.1)
    assert held.mean() == pytest.approx(0.1, abs=0.007)  # three standard deviations
    assert np.mean(held[1:] & held[:-1]) == pytest.approx(0.01, abs=0.003)
    assert np.flatnonzero(held)[:5].tolist() == [1, 2, 13, 31, 54]  # stored runs depend on these
    assert (held_out_by_name([name.replace(".jpg", ".png") for name in names[::-1]], 0.1)[::-1] == held).all()
    assert (held_out_by_name(names, 0.2) >= held).all()


def test_the_split_stays_as_files_and_classes_come_and_go():
    write_pets("set", count=30)
    before = convnet.open_data("set", held_out=0.3)
    write_images("set/ant", "set/cat", prefix="added")
    for file in sorted(Path("set/dog").iterdir())[:9]:
        file.unlink()
    Path("set/dog").rename("set/hound")
    after = convnet.open_data(shutil.move("set", "moved"), held_out=0.3)
    assert pictures(after.validation) & pictures(before.validation)
    assert not pictures(after.validation) & pictures(before.train)
    assert not pictures(after.train) & pictures(before.validation)


def as_the_release_saved(run):
    net = convnet.load(run, "cpu")
    flags = json.loads(net._core.flags())
    del flags["data"]
    net._core.set_flags(json.dumps(flags) if flags else "")
    net.save(convnet._core.checkpoints_in(Path(run))[0])


def test_a_run_of_the_release_keeps_its_split(command, refused, monkeypatch):
    write_pets("set", count=20)
    with monkeypatch.context() as patch:
        patch.setattr("convnet.data.recognised.Request", lambda *a, **k: Request(*a, **k, by_position=True))
        command(*train_flags(), "--epochs=1", "--held-out=0.25")
    as_the_release_saved("run")
    assert len(convnet.open_data("set", held_out=0.25).validation) != 10
    for words in (["test", "run"], ["--save-file=run", "--epochs=2"], ["test", "run"]):
        assert "Accuracy on 10 held-out images" in command(*words).out
    write_images("set/cat", count=1, prefix="added")
    assert "set has changed" in refused("test", "run")


def test_a_fit_of_the_release_keeps_its_split():
    write_pets("set", count=20)
    data = convnet.open_data("set", held_out=0.25)
    crops = convnet.Preprocessing(data.shape, mean=data.mean)
    net = make_net(*classifier("data", 2, "epsW=0.000001"), inputs=[data.shape, 1], preprocessing=crops)
    net.fit(data.train, save_file="run")
    assert len(net.predict(data.validation)) == len(data.validation) != 10
    as_the_release_saved("run")
    assert len(convnet.load("run", "cpu").predict(data.validation)) == 10
    crops = convnet.Preprocessing(data.shape, mean=data.mean + 1)  # as that of another split
    again = make_net(*classifier("data", 2, "epsW=0.000001"), inputs=[data.shape, 1], preprocessing=crops)
    again.fit(data.train, 2, data.validation, save_file="run")
    assert again._core.record().test_history[-1].costs.cases == 10


def test_no_trained_case_passes_for_held_out(command, refused):
    np.savez("set.npz", *learnable(40))
    command(*train_flags("set.npz"), "--epochs=1")
    assert "has trained on some cases that are now held out" in command("test", "run", "--held-out=0.5").err
    np.savez("set.npz", *learnable(40, seed=1))
    assert "set.npz has changed" in refused("test", "run")


def test_labels_agree_between_folders_and_arrays():
    names = sorted(map(str, range(12)))  # as folders give them: 0, 1, 10, 11, 2
    images, labels = np.zeros((12, 4), np.uint8), np.arange(12)
    numbered = convnet.open_data((images, labels), classes=names, held_out=0).train._arrays[1]
    assert [names[label] for label in numbered] == list(map(str, labels))
    write_images("set/02", "set/10", count=1)
    assert convnet.open_data("set", classes=names, held_out=0).train._arrays[1].tolist() == [4, 2]
    named = {"x": images[:2], "y": [0, 1], "classes": ["dog", "fox"]}
    with pytest.raises(convnet.DataError, match="has the label fox"):
        convnet.open_data(named, classes=PETS)


def test_classes_that_look_alike_or_are_empty_are_named():
    write_images("set/Cat", "set/cat ")
    Path("set/dog").mkdir()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        convnet.open_data("set", held_out=0)
    assert [str(warning.message) for warning in caught] == [
        "passed over 1 empty folder: set/dog",
        "'Cat' and 'cat ' are two classes, though they look like one",
    ]


def test_the_parts_may_spell_a_number_in_two_ways(command):
    write_images("set/train/01", "set/train/02", "set/val/2")
    data = convnet.open_data("set")
    assert (data.class_names, data.validation._arrays[1].tolist()) == (["01", "02"], [1] * 4)
    command("make-data", "--src-dir=set", "--tgt-dir=batches", "--size=4")
