"""Masks: how they are read, learnt, scored and written."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import convnet
from convnet.data import storage
from convnet.training.measures import mask_scores, tally
from launching import CONVNET, mpirun, run
from samples import INPUTS, assert_close_to_scale, assert_same_bits, classifier, write, write_class_folders

PALETTE = [0, 0, 0, 200, 0, 0, 0, 200, 0, 0, 0, 200]


def write_blobs(images="set/images", masks="set/masks", count=24, suffix=".png", draw=lambda mask: 255 * mask):
    """Bright boxes on a dark ground, in images of 16x24."""
    random, drawn = np.random.default_rng(len(images)), []
    for folder in (images, masks):
        Path(folder).mkdir(parents=True)
    for number in range(count):
        mask, (top, left) = np.zeros((16, 24), np.uint8), 2 * random.integers(4, size=2)
        mask[top : top + 8, left : left + 12] = 1
        Image.fromarray(np.uint8(40 + 150 * mask + random.integers(20, size=mask.shape))).save(
            f"{images}/{number:02}.png"
        )
        Image.fromarray(np.uint8(draw(mask))).save(f"{masks}/{number:02}{suffix}")
        drawn.append(mask)
    return np.array(drawn)


def mask_flags(device="cpu"):
    maps = "maps type=conv inputs=data filters=1 filterSize=1 neuron=logistic epsW=0.002 epsB=0.002"
    net = write("net.cfg", "net version=3", *INPUTS, maps, "bce type=cost.bce inputs=labels,maps")
    return ["--layer-def", net, "--data-path=set", "--save-file=run", "--epochs=10", "--mini=8", "--device", device]


@pytest.mark.parametrize(
    "words",
    [
        ["--image-size=8x12"],
        ["--image-size=24", "--fit=pad", "--random-flip", "--random-resize=0.5", "--random-shift=2"],
    ],
)
def test_masks_are_learnt_and_written_at_the_images_own_size(command, refused, device, words):
    truth = write_blobs("set/train/images", "set/train/masks")
    write_blobs("set/val/images", "set/val/masks", count=5)
    log, metrics = command(*mask_flags(device), *words).out, json.loads(command("test", "run", "--json").out)["metrics"]
    assert f"On 5 validation images: Dice {metrics['dice']:.4g}, IoU {metrics['iou']:.4g}" in log
    assert metrics["iou"] >= 92 / 96  # halving rounds a box's corners
    command("predict", "run", "set/train/images", "--output=found")
    found = np.array([np.asarray(Image.open(file)) for file in sorted(Path("found").iterdir())])
    assert (found != truth).sum(axis=(1, 2)).max() <= 4
    assert "would overwrite the image" in refused("predict", "run", "set/train/images", "--output=set/train/images")
    assert "needs --output" in refused("predict", "run", "set/train/images")
    shutil.copy("set/val/masks/00.png", "set/val/masks/01.png")
    assert 0.8 < json.loads(command("test", "run", "--json").out)["metrics"]["dice"] < metrics["dice"]


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"images": "set/images/train", "masks": "set/masks/train"}, ["0", "255"]),
        ({"images": "set/a/JPEGImages", "masks": "set/a/Annotations", "draw": lambda mask: mask}, ["0", "1"]),
        ({"images": "set/train_images", "masks": "set/train_masks", "suffix": "_mask.gif"}, None),
        ({"draw": lambda mask: mask[..., None] * [255, 0, 0]}, ["0", "#ff0000"]),
        ({"draw": lambda mask: mask[..., None] * [0, 0, 0, 255]}, ["0", "255"]),
        ({"draw": lambda mask: mask.repeat(2, 0).repeat(2, 1)}, ["0", "1"]),
    ],
)
def test_masks_as_people_keep_them(options, names):
    truth = write_blobs(count=3, **options)
    data = convnet.open_data("set", task="segment", image_size=(16, 24), held_out=0)
    np.testing.assert_array_equal(data.train._arrays[1][:, 0], truth)
    assert data.class_names == (names or data.class_names[:2])


def test_what_is_odd_about_masks_is_named(refused):
    truth = write_blobs(count=3, suffix=".jpg")
    Path("set/masks/02.jpg").unlink()
    with pytest.warns(
        UserWarning, match="soft edges of|1 file with no mask or no image: images/02|taken for images with"
    ) as caught:
        data = convnet.open_data("set", image_size=(16, 24), held_out=0)
    assert len(caught) == 3
    np.testing.assert_array_equal(data.train._arrays[1][:, 0], truth[:2])
    Image.new("L", (16, 24)).save("set/masks/02.png")
    with pytest.raises(convnet.DataError, match=r"02.png is 16x24, but its image is 24x16"):
        convnet.open_data("set", task="segment")
    shutil.rmtree("set")
    write_blobs(count=3)
    assert "masks need a net that ends in maps" in refused(
        "--data-path=set",
        "--save-file=run",
        "--layer-def",
        write("fc.cfg", "net version=3", *INPUTS, *classifier("data")),
    )
    Image.new("L", (24, 16), 2).save("set/masks/00.png")
    Image.new("L", (24, 16), 1).save("set/masks/01.png")
    Image.new("L", (24, 16), 0).save("set/masks/02.png")
    assert "is 1x32x32, but this data needs 3x32x32" in refused(*mask_flags())


def write_shapes(sizes=((32, 48), (64, 40), (50, 90), (24, 24)), count=16, parts=("train", "val")):
    """Boxes in the colours of classes 1 to 3, and a white one that is to be ignored. Returns the last part's masks."""
    for seed, part in enumerate(parts):
        random, masks = np.random.default_rng(seed), []
        for folder in ("images", "masks"):
            Path("set", part, folder).mkdir(parents=True)
        for number in range(count):
            cells = random.permutation([0, 0, 0, 0, 1, 2, 3, 3, 255]).reshape(3, 3).astype(np.uint8)
            mask = Image.fromarray(cells).resize(sizes[number % len(sizes)][::-1], Image.Resampling.NEAREST)
            masks.append(np.array(mask))
            mask.putpalette(PALETTE + [255] * (768 - len(PALETTE)))
            mask.save(f"set/{part}/masks/{number:02}.png")
            mask.convert("RGB").save(f"set/{part}/images/{number:02}.png")
    return masks


def class_flags(device="cpu", layers=()):
    net = write(
        "net.cfg",
        "net version=3",
        *INPUTS,
        *layers,
        f"maps type=conv inputs={layers[-1].split()[0] if layers else 'data'} filters=4 filterSize=1 epsW=0.3 epsB=0.3",
        "probs type=softmax inputs=maps over=channels",
        "logprob type=cost.logreg inputs=labels,probs",
        "dice type=cost.dice inputs=labels,probs",
    )
    return ["--layer-def", net, "--data-path=set", "--save-file=run", "--epochs=10", "--mini=8", "--device", device]


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["--image-size=48", "--fit=pad", "--random-flip", "--random-resize=0.3", "--random-shift=9"],
        ["--image-size=48", "--random-turn", "--cutmix", "--class-weights=balanced"],
        ["--image-size=48x64", "--inner-size=20"],
    ],
    ids=["plain", "moved", "turned", "tiles"],
)
def test_many_classes_in_images_of_differing_sizes(command, device, words):
    truth = write_shapes()
    log = command(*class_flags(device), *words)
    assert "with masks of 4 classes, ignoring 255" in log.out
    command("predict", "run", "set/val/images", "--output=found")
    found = [np.asarray(Image.open(f"found/{number:02}.png")) for number in range(len(truth))]
    assert [mask.shape for mask in found] == [mask.shape for mask in truth]

    def sizes(true, guess):
        pairs = [(true == n, (guess == n) & (true != 255)) for n in (1, 2, 3)]
        return np.array([((a & b).sum(), a.sum() + b.sum()) for a, b in pairs]).T

    both, total = np.array([sizes(*pair) for pair in zip(truth, found, strict=True)]).transpose(1, 0, 2)
    metrics = json.loads(command("test", "run", "--json").out)["metrics"]
    assert (metrics["dice"], metrics["iou"]) == pytest.approx(
        ((2 * both / total).mean(), (both / (total - both)).mean())
    )
    assert metrics["dice"] > 0.93
    assert metrics["per_class"]["2"]["pixels"] == sum((mask == 2).sum() for mask in truth)
    assert "Accuracy" not in log.out


@pytest.mark.usefixtures("rank_nets")
def test_two_ranks_learn_and_score_masks_as_one_does(command):
    write_shapes(count=9)  # which leaves one rank without a case in the last minibatch
    flags = [*class_flags(), "--epochs=2", "--inner-size=24", "--random-flip"]
    score = re.search("On 9 validation images: .*", command(*flags).out)[0]
    assert score in run(*mpirun(2), *CONVNET, "train", *flags, "--save-file=together").stdout
    for name, values in convnet.load("together").state_dict().items():
        assert_close_to_scale(values, convnet.load("run").state_dict()[name], 1e-5, name)


def test_crops_keep_the_scale_of_the_tiles(command):
    write_shapes(count=2)
    flags = [*class_flags(), "--epochs=1"]
    Path("net.cfg").write_text(Path("net.cfg").read_text() + "[run]\nrandom-resize=0.5\n")
    for folder, words, share in (("whole", [], 0.5), ("crops", ["--inner-size=16"], 0)):
        command(*flags, *words, "--save-file", folder)
        assert convnet.load(folder).preprocessing.random_resize == share


def test_the_measures_of_masks():
    pairs = [([0, 1, 1, 2, 255], [1, 1, 0, 2, 1]), ([0, 0], [0, 0]), ([255], [2])]
    scores = mask_scores([tally(np.array(mask), np.array(guess), 4) for mask, guess in pairs], "abcd")
    assert (scores["dice"], scores["iou"]) == pytest.approx(((3 / 4 + 1) / 2, (2 / 3 + 1) / 2))
    assert (scores["pixel_accuracy"], scores["miou"]) == pytest.approx((4 / 6, (2 / 4 + 1 / 3 + 1) / 3))
    assert scores["per_class"]["b"] == {"iou": 1 / 3, "precision": 0.5, "recall": 0.5, "dice": 0.5, "pixels": 2}
    assert scores["per_class"]["d"]["iou"] is None


def read_stripes(*masks, **options):
    """Each mask is a row of values, which become stripes. Returns the set, and the stripes' classes."""
    for folder in ("images", "masks"):
        Path("set", folder).mkdir(parents=True, exist_ok=True)
    for number, mask in enumerate(masks):
        row = mask if isinstance(mask, Image.Image) else Image.fromarray(np.uint8([mask]))
        Image.new("L", (4 * row.width, 4)).save(f"set/images/{number}.png")
        row.resize((4 * row.width, 4), Image.Resampling.NEAREST).save(f"set/masks/{number}.png")
    data = convnet.open_data("set", task="segment", image_size=(4, 4 * row.width), held_out=0, **options)
    return data, data.train._arrays[1][:, 0, 0, ::4].tolist()


def indexed(indices, palette):
    image = Image.fromarray(np.uint8([indices]))
    image.putpalette(palette)
    return image


MANY = [0] * 9 + [40, 50, 60, 70, 80, 90, 100, 255, 255]  # the histogram of soft edges
RED, GREEN, BEIGE = (200, 0, 0), (0, 200, 0), (224, 224, 192)


@pytest.mark.parametrize(
    ("masks", "ignore", "count", "classes"),
    [
        ([[0, 1, 255], [0, 0, 255]], "auto", 2, [[0, 1, 255], [0, 0, 255]]),
        ([[0, 18, 255]], "auto", 19, [[0, 18, 255]]),
        ([[0, 1, 255]], "none", 3, [[0, 1, 2]]),
        ([[0, 128, 255]], "auto", 3, [[0, 1, 2]]),
        ([[0, 128, 255]], 128, 2, [[0, 255, 1]]),
        ([[0, 1, 2, 11]], 11, 3, [[0, 1, 2, 255]]),
        ([[0, 1, 2]], 0, 3, [[255, 1, 2]]),
        ([list(range(0, 151, 2))], "auto", 151, [list(range(0, 151, 2))]),
        ([MANY], 255, 101, [MANY]),
        ([[(0, 0, 0), RED, GREEN, BEIGE]], "#E0E0C0", 3, [[0, 2, 1, 255]]),
        ([indexed([3, 0, 1], PALETTE)], "#0000c8", 2, [[255, 0, 1]]),
        ([indexed([3, 0, 1], PALETTE), indexed([2, 2, 1], PALETTE[:9])], "auto", 4, [[3, 0, 1], [2, 2, 1]]),
    ],
)
def test_which_values_are_classes(masks, ignore, count, classes):
    data, found = read_stripes(*masks, ignore_label=ignore)
    assert (len(data.class_names), found) == (count, classes)


def test_palettes_that_differ_give_way_to_their_colours():
    masks = indexed([0, 1, 2], [0, 0, 0, *RED, *GREEN]), indexed([0, 1, 2], [*GREEN, 0, 0, 0, *RED])
    with pytest.warns(UserWarning, match="give the index 0 different colours, so the colours are taken"):
        data, found = read_stripes(*masks)
    assert (data.class_names, found) == (["0", "#00c800", "#c80000"], [[0, 2, 1], [1, 0, 2]])


def test_what_may_be_meant_otherwise_is_warned_of():
    with pytest.warns(UserWarning, match="some masks hold 1 and others 255, and both are taken for class 1"):
        assert read_stripes([0, 1], [255, 0])[1] == [[0, 1], [1, 0]]
    with pytest.warns(UserWarning, match="no mask holds 7, which is to be ignored"):
        read_stripes([0, 1], [1, 0], ignore_label=7)
    specked = [0] * 500 + [2] + [255] * 510
    with pytest.raises(convnet.DataError, match="hold 255 and far less of 2; pass --ignore-label 255 if"):
        read_stripes(specked, specked)
    with pytest.warns(UserWarning, match="few pixels of the masks hold 2, and each of these becomes a class"):
        assert read_stripes(specked, specked, ignore_label="none")[0].class_names == ["0", "2", "255"]
    with pytest.raises(convnet.ConfigError, match="the label to ignore is a whole number"):
        read_stripes([0, 1], ignore_label="void")


@pytest.mark.parametrize(
    ("rows", "ignore", "count", "classes"),
    [
        ([[0, 255], [2, 255]], "auto", 3, [[0, 255], [2, 255]]),
        ([[0, 255], [0, 0]], "auto", 2, [[0, 1], [0, 0]]),
        ([[0, -1], [1, 3]], -1, 4, [[0, 255], [1, 3]]),
    ],
)
def test_masks_in_arrays(rows, ignore, count, classes):
    images, masks = np.zeros((1, 3, 5, 2), np.uint8), np.array(rows)[:, None, None].repeat(5, axis=2)
    parts = {"x_train": images, "y_train": masks[0], "x_test": images, "y_test": masks[1]}
    data = convnet.open_data(parts, task="segment", ignore_label=ignore)
    assert len(data.class_names) == count
    assert [part._arrays[1][0, 0, 0].tolist() for part in (data.train, data.validation)] == classes


def test_later_masks_are_read_as_the_nets_own_were(command, refused):
    write_shapes(count=4)
    command(*class_flags(), "--epochs=1")
    Image.new("L", (48, 32), 9).save("set/val/masks/00.png")
    assert "00.png holds 9, which the net's training masks did not" in refused("test", "run")
    assert json.loads(command("test", "run", "--json", "--ignore-label=9").out)["metrics"]["dice"] is not None


@pytest.mark.parametrize(("size", "shape"), [((100, 150), (96, 160)), ((512, 1024), (192, 352)), ((9, 9), (32, 32))])
def test_the_usual_size_keeps_the_proportions(size, shape):
    write_shapes([size], count=2)
    assert convnet.open_data("set", task="segment").shape == (3, *shape)


def test_a_set_too_large_for_memory_gives_the_same_run(command, refused, monkeypatch):
    write_shapes(count=6)
    Path("set/train/images/01.png").write_bytes(Path("set/train/images/01.png").read_bytes()[:-40])
    flags = [*class_flags(), "--epochs=2", "--skip-broken", "--random-resize=0.5"]
    command(*flags)
    monkeypatch.setattr(storage, "MOST_BYTES_IN_MEMORY", 1000)
    command(*flags, "--save-file=mapped")
    assert_same_bits(convnet.load("run").state_dict(), convnet.load("mapped").state_dict())
    with pytest.warns(UserWarning, match="01.png"):
        contents = convnet.open_data("set", task="segment", skip_broken=True)._contents
    assert {type(contents.train.images), type(contents.train.labels)} == {np.memmap}
    assert "masks cannot be streamed" in refused(*flags, "--save-file=other", "--stream")


def test_nets_and_data_that_do_not_fit_are_told_apart(refused):
    write_shapes(count=2)
    halving = [
        "small type=pool inputs=data pool=max sizeX=2 stride=2",
        "large type=convtranspose inputs=small filters=3 filterSize=2 stride=2",
    ]
    assert "cannot take images of 25x40, but can of 32x64" in refused(
        *class_flags(layers=halving), "--image-size=25x40"
    )
    assert "pixels to ignore" in refused(*mask_flags())
    shutil.rmtree("set")
    write_class_folders("set")
    assert "gives a class to each pixel, so it needs masks" in refused(*class_flags())


def test_predictions_replace_only_earlier_predictions(command, refused):
    write_blobs(count=4)
    command(*mask_flags(), "--epochs=1")
    truth = Path("set/masks/00.png").read_bytes()
    assert "which is no prediction" in refused("predict", "run", "set/images", "--output=set/masks")
    assert Path("set/masks/00.png").read_bytes() == truth
    for _ in range(2):
        command("predict", "run", "set/images", "--output=found")


def test_masks_with_two_suffixes_or_a_lossy_one():
    drawn = write_blobs(count=4, suffix=".png.png")
    data = convnet.open_data("set", task="segment", held_out=0, image_size=(16, 24))
    np.testing.assert_array_equal(data.train._arrays[1][:, 0], drawn)
    write_blobs("lossy/images", "lossy/masks", count=4, suffix=".jpg", draw=lambda mask: 5 * mask)
    with pytest.warns(UserWarning, match="JPEG changes the values of masks"):
        convnet.open_data("lossy", task="segment", held_out=0)
