"""Training from image files and WebDataset shards that are decoded as they are needed."""

import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import convnet
from convnet.data import streaming
from launching import CONVNET, assert_alike, mpirun, run
from samples import INPUTS, assert_same_bits, classifier, learnable, write, write_class_folders
from test_image_stream import BICUBIC, encoded, write_tar


@pytest.fixture
def flags():
    conv = "conv type=conv inputs=data filters=4 filterSize=3 stride=2 neuron=relu initW=0.1"
    write("net.cfg", "net version=3", *INPUTS, conv, *classifier("conv"))
    return ["train", "--layer-def=net.cfg", "--image-size=16", "--inner-size=12", "--mini=8", "--epochs=2"]


def samples(cases=60):
    """Each one's name, class and bytes: JPEGs of many sizes, and a few PNGs."""
    for index, (pixels, label) in enumerate(zip(*learnable(cases, (3, 3, 3)), strict=True)):
        image = Image.fromarray(pixels).resize((40 + index % 23, 60 - index % 29), BICUBIC)
        yield f"{index:04}.{'jpg' if index % 7 else 'png'}", label, encoded(image, "JPEG" if index % 7 else "PNG")


def write_photos(cases=60):
    for name, label, content in samples(cases):
        Path(f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Path(f"photos/{label}/{name}").write_bytes(content)
    return "--data-path=photos"


def write_shard(path, chosen, **others):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    members = {}
    for name, label, content in chosen:
        own = {f"{name[:4]}.{suffix}": text for suffix, text in {"cls": b"%d\n" % label, **others}.items()}
        members |= {name: content, **own}
    write_tar(path, members)


def weights(folder):
    return convnet.load(folder, "cpu").state_dict()


def test_a_streamed_run_learns_and_says_how_it_decoded(command, flags, device):
    words = [*flags, write_photos(200), f"--device={device}", "--epochs=6", "--random-resize=0.8", "--held-out=0.2"]
    out = command(*words, "--stream", "--save-file=run", "--metrics=rows").out
    path = "all are decoded on" if device == "cpu" else "JPEG is decoded by nvJPEG"
    assert f"Streaming from the files: {path}" in out
    on_gpu, on_host, waited = re.search(r"Decoded ([\d,]+) .* and ([\d,]+) on the host; ([\d.]+)% of", out).groups()
    assert (on_gpu, on_host) == (("0", "1,200") if device == "cpu" else ("1,026", "174"))
    assert 0 < float(waited) <= 100
    assert all(0 <= json.loads(row)["data_wait"] <= 1 for row in Path("rows").read_text().splitlines())
    assert float(re.search(r"Accuracy on \d+ held-out images: ([\d.]+)%", out)[1]) > 90
    tested = command("test", "run", f"--device={device}").out
    assert "Streaming from the files" in tested
    assert re.search("Accuracy.*", tested)[0] == re.search("Accuracy.*", out)[0]


@pytest.mark.parametrize("options", [["--random-flip"], ["--fit=pad", "--random-resize=0.5"], ["--channels=1"]])
def test_without_boxes_of_the_full_image_the_host_gives_the_bits_of_decoding_ahead(command, flags, device, options):
    words = [*flags, write_photos(), f"--device={device}", *options]
    assert "Streaming" not in command(*words, "--save-file=ahead").out
    command(*words, "--stream", "--decoder=host", "--save-file=streamed")
    assert_same_bits(weights("streamed"), weights("ahead"))


def test_a_large_set_is_streamed_and_a_run_goes_on_as_it_began(command, flags, monkeypatch):
    words = [*flags, write_photos(), "--device=cpu", "--random-resize=0.5"]
    command(*words, "--save-file=small", "--epochs=1")
    monkeypatch.setattr(streaming, "MOST_BYTES_DECODED_AHEAD", 60 * 3 * 16 * 16 - 1)
    assert "Streaming" in command(*words, "--save-file=large", "--epochs=1").out
    assert "Streaming" not in command(*words, "--stream=0", "--epochs=1", "--save-file=other").out
    assert "Streaming" not in command(*words, "--save-file=small").out
    monkeypatch.setattr(streaming, "MOST_BYTES_DECODED_AHEAD", 1 << 30)
    assert "Streaming" in command(*words, "--save-file=large").out


def test_a_killed_run_ends_with_the_bits_of_an_unbroken_one(command, flags, device):
    epochs = 8 if device == "cpu" else 40  # so that it cannot end before the signals come
    words = [*flags, write_photos(300), f"--device={device}", "--random-resize=0.3", "--stream", f"--epochs={epochs}"]
    command(*words, "--save-file=unbroken")
    for number in (signal.SIGKILL, signal.SIGTERM):
        with subprocess.Popen([*CONVNET, *words, "--save-file=run"], stdout=subprocess.PIPE) as process:
            assert any(b"Saved checkpoint" in line for line in process.stdout)
            time.sleep(0.005)
            process.send_signal(number)
            process.communicate()
        assert convnet.load("run", "cpu")._core.record().position.epoch < epochs
    command("train", "--load-file=run", f"--device={device}")
    assert_same_bits(weights("run"), weights("unbroken"))


def test_a_broken_file_stops_the_run_which_goes_on_once_it_is_mended(command, flags):
    words = [*flags, write_photos(), "--device=cpu", "--stream", "--random-resize=0.5", "--mean=0.5", "--std=0.3"]
    command(*words, "--save-file=unbroken")
    file = next(Path("photos").rglob("0001.jpg"))
    whole = file.read_bytes()
    file.write_bytes(whole[:-50])
    assert re.search(
        r"0001\.jpg: image file is truncated.*--skip-broken", command(*words, "--save-file=run", status=2).err
    )
    skipping = command(*words, "--skip-broken", "--save-file=skipped")
    assert (skipping.err.count("0001.jpg"), "and 118 on the host" in skipping.out) == (1, True)
    file.write_bytes(whole)
    command(*words, "--save-file=run")
    assert_same_bits(weights("run"), weights("unbroken"))


def test_each_rank_reads_its_share_and_they_train_as_one_does(command, flags, rank_nets):
    words = [*flags, write_photos(64), "--device=cpu", "--stream", "--random-resize=0.5", "--held-out=0"]
    assert "and 256 on the host" in command(*words, "--save-file=alone").out
    assert "and 128 on the host" in run(*mpirun(2), *CONVNET, *words, "--save-file=run").stdout
    assert_alike(weights("run"), weights("alone"))


def test_python_streams_what_it_would_decode_ahead(flags):
    write_class_folders()
    ahead, data = (convnet.open_data("photos", stream=stream) for stream in (None, True))
    assert (ahead.streaming, data.shape, len(data.train)) == (None, ahead.shape, 30)
    np.testing.assert_array_equal([data.mean, data.std], [ahead.mean, ahead.std])
    results = []
    for each in (ahead, data):
        crops = convnet.Preprocessing(each.shape, mean=each.mean, std=each.std)
        net = convnet.Net("net.cfg", inputs=[each.shape, 1], preprocessing=crops, device="cpu", batch_size=8)
        results.append((net.fit(each.train, 2, each.validation), net.predict(each.validation).tolist()))
    assert results[0] == results[1]
    assert (data.streaming["on_gpu"], data.streaming["on_host"]) == (0, 150)
    with pytest.warns(UserWarning, match="decoder has no effect"):
        convnet.open_data("photos", decoder="host")


def test_deep_pixels_and_amounts_are_streamed(command, flags):
    Path("scans").mkdir()
    for index in range(20):
        Image.fromarray(np.full((20, 30), 3000 * index, np.uint16)).save(f"scans/{index}.png")
    Path("table.csv").write_text("file,amount\n" + "".join(f"{index},{index / 7}\n" for index in range(20)))
    words = [*flags, "--data-path=scans", "--labels=table.csv", "--task=regress", "--device=cpu"]
    write("net.cfg", "net version=3", *INPUTS, *classifier("data", "auto"))
    command(*words, "--save-file=ahead")
    assert "takes only bytes" in command(*words, "--stream", "--save-file=streamed").out
    assert_same_bits(weights("streamed"), weights("ahead"))


def test_the_other_commands_take_a_streamed_run(command, flags, refused):
    words = [*flags, write_photos(), "--device=cpu", "--stream"]
    command(*words, "--save-file=run")
    for stream in "01":
        command("show", "run", "--show-preds=probs", f"--stream={stream}", f"--save-preds=preds{stream}")
    first, second = (sorted(Path(f"preds{stream}").iterdir())[0].read_bytes() for stream in "01")
    assert first == second
    assert "only for a net on a GPU" in refused(*words, "--decoder=hardware", "--save-file=other")
    assert "passed" in command(*words, "--check-grads").out.lower()


@pytest.mark.parametrize("stream", ["0", "1"])
def test_shards_train_as_the_same_folder_does(command, flags, device, stream):
    words = [*flags, f"--device={device}", "--random-resize=0.5", f"--stream={stream}"]
    command(*words, write_photos(), "--save-file=folder")
    in_order = sorted(samples(), key=lambda sample: sample[1])
    for number in range(3):
        write_shard(f"shards/part-{number}.tar", in_order[20 * number : 20 * number + 20], json=b"{}")
    assert "passed over 60 .json files" in command(*words, "--data-path=shards", "--save-file=run").out
    assert_same_bits(weights("run"), weights("folder"))


@pytest.mark.parametrize(
    ("names", "counts"),
    [
        (["a-train-0.tar", "a-train-1.tar", "a-validation-0.tar"], (40, 20)),
        (["train/0.tar", "test/0.tar", "test/1.tar"], (20, 40)),
        (["shard0.tar", "shard1.TAR", "val0.tar"], (40, 20)),
        (["val-0.tar", "val-1.tar", "val-2.tar"], (60, 0)),
    ],
)
def test_the_names_of_shards_give_their_part(names, counts):
    for number, name in enumerate(names):
        write_shard(f"shards/{name}", list(samples())[20 * number : 20 * number + 20])
    data = convnet.open_data("shards", held_out=0)
    assert (len(data.train), len(data.validation or ()), data.class_names) == (*counts, ["0", "1", "2", "3"])
    assert len(convnet.open_data(f"shards/{names[0]}", held_out=0).train) == 20


def test_what_is_wrong_in_a_shard_is_named(command):
    (name, _, content), (other, _, _), *_ = samples()
    good = {name: content, "0000.cls": b"\xef\xbb\xbfcat\r\n"}
    for members, cause in [
        ({other: content}, "'0001' has .jpg, but a WebDataset sample needs one image and its class"),
        ({"0001.cls": b"1"}, "'0001' has .cls, but"),
        ({other: content, "0001.mask.png": content, "0001.cls": b"1"}, "'0001' has .jpg, .mask.png, .cls, but"),
        ({other: b"text", "0001.cls": b"cat"}, "cannot read a.tar/0001.jpg: it is not an image"),
    ]:
        write_tar("a.tar", good | members)
        with pytest.raises(convnet.DataError, match=cause):
            convnet.open_data("a.tar", held_out=0)
        with pytest.warns(UserWarning, match=cause):
            data = convnet.open_data("a.tar", held_out=0, skip_broken=True, stream=True)
        assert (len(data.train), data.class_names) == (1, ["cat"])
    write_shard("b.tar", samples())
    assert "in 4 classes" in command("check-data", "b.tar").out
    os.truncate("b.tar", 9000)
    with pytest.raises(convnet.DataError, match="is cut short"):
        convnet.open_data("b.tar")
