"""The file: its format, and what becomes of one that is damaged, foreign or newer."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import convnet
from samples import SMALL, assert_same_bits, classifier, files_in, learnable, make_net, stored_run

FIXTURES = Path(__file__).parent / "fixtures"


def read(path):
    with safetensors.safe_open(path, "np") as file:
        return safetensors.numpy.load_file(path), file.metadata()


def test_a_checkpoint_is_plain_safetensors_and_needs_no_config_file():
    cropping = convnet.Preprocessing((3, 8, 8), crop=(6, 5), mean=128, scale=1 / 64, random_crop=True, random_flip=True)
    net = make_net(*SMALL, preprocessing=cropping)
    net.fit(learnable(40, (3, 8, 8)), epochs=3)
    net.class_names = ["é", "b", "c", "d"]
    net.save("net.safetensors")
    Path("net.cfg").unlink()
    tensors, metadata = read("net.safetensors")
    assert metadata["convnet.format"] == "1"
    assert len(stored_run("net.safetensors")["train_history"]) == 3
    assert_same_bits({name: tensors[name] for name in net.state_dict()}, net.state_dict())
    loaded, images = convnet.load("net.safetensors", "cpu"), learnable(5, (3, 8, 8))[0]
    assert loaded.class_names == net.class_names
    np.testing.assert_array_equal(loaded.predict(images, multiview=True), net.predict(images, multiview=True))


def test_the_checksum_is_as_documented_and_survives_another_writer():
    make_net(*SMALL).save("net.safetensors")
    tensors, metadata = read("net.safetensors")
    content = "".join(f"{key}\n{metadata[key]}\n" for key in sorted(metadata) if key != "convnet.crc32").encode()
    for name, values in sorted(tensors.items()):
        content += f"{name}\nF32 {values.shape[0]} {values.shape[1]}\n".encode() + values.tobytes()
    assert metadata["convnet.crc32"] == f"{zlib.crc32(content):08x}"
    safetensors.numpy.save_file(tensors, "copy.safetensors", metadata)
    assert_same_bits(*(convnet.load(f"{name}.safetensors", "cpu").state_dict() for name in ("net", "copy")))


def test_a_file_that_is_edited_on_purpose_leaves_out_the_checksum():
    make_net(*SMALL).save("net.safetensors")
    tensors, metadata = read("net.safetensors")
    del metadata["convnet.crc32"]
    safetensors.numpy.save_file(tensors | {"out.biases": np.ones((1, 4), np.float32)}, "net.safetensors", metadata)
    assert convnet.load("net.safetensors", "cpu").state_dict()["out.biases"].tolist() == [[1, 1, 1, 1]]
    safetensors.numpy.save_file(tensors | {"out.weights.0": np.ones((3, 4), np.float32)}, "net.safetensors", metadata)
    with pytest.raises(convnet.CheckpointError, match=r"'out\.weights\.0' must be 14x4, but is 3x4"):
        convnet.load("net.safetensors", "cpu")


def test_every_flipped_byte_and_every_cut_is_reported_as_damage():
    make_net(*classifier("data"), inputs=[3, 1]).save("net.safetensors")
    whole = Path("net.safetensors").read_bytes()
    flipped = [
        whole[:place] + bytes([whole[place] ^ mask]) + whole[place + 1 :]
        for place in range(len(whole))
        for mask in (1 << place % 8, 0xFF)
    ]
    for damaged in [*flipped, *(whole[:length] for length in range(len(whole))), whole + b"x"]:
        Path("net.safetensors").write_bytes(damaged)
        with pytest.raises(convnet.CheckpointError, match=r"cannot read net\.safetensors: .*it is damaged"):
            convnet.load("net.safetensors", "cpu")


def test_a_newer_format_is_refused_whatever_it_holds_and_no_older_file_is_taken_for_it():
    Path("run").mkdir()
    make_net(*SMALL).save("run/1.1.safetensors")
    safetensors.numpy.save_file({"new": np.zeros((2, 0), np.int16)}, "run/2.1.safetensors", {"convnet.format": "2"})
    with pytest.raises(
        convnet.CheckpointError, match="it has format 2, and this release reads format 1; upgrade convnet"
    ):
        convnet.load("run", "cpu")


def test_a_foreign_file_is_not_called_damaged():
    safetensors.numpy.save_file({"count": np.zeros(1, np.int64)}, "net.safetensors")
    with pytest.raises(convnet.CheckpointError, match="a safetensors file, but not a checkpoint of convnet"):
        convnet.load("net.safetensors", "cpu")


def test_a_failed_save_leaves_nothing_behind():
    net = make_net(*SMALL)
    Path("folder").mkdir()
    for path in ("folder", "nowhere/net.safetensors"):
        with pytest.raises(convnet.CheckpointError, match=f"cannot write {path}"):
            net.save(path)
    assert files_in(".") == ["folder", "net.cfg"]
    net.save("n" * 255)
    assert files_in(".") == ["folder", "net.cfg", "n" * 255]


def test_format_1_opens_whole(device):
    """The fixture is never made again: every later release must pass this with the same two files."""
    expected = np.load(FIXTURES / "format-1.npz")
    net = convnet.load(FIXTURES / "format-1.safetensors", device, "fp32")
    assert net.class_names == ["ant", "bée", "cat", "dog"]
    np.testing.assert_allclose(net.predict(expected["images"], multiview=True), expected["probabilities"], atol=1e-5)

    net.save("again.safetensors")
    (old_tensors, old), (new_tensors, _) = read(FIXTURES / "format-1.safetensors"), read("again.safetensors")
    assert_same_bits({name: new_tensors[name] for name in old_tensors}, old_tensors)
    again = stored_run("again.safetensors")
    for key, value in json.loads(old["convnet.run"]).items():
        assert again[key] == value or (isinstance(value, dict) and value.items() <= again[key].items()), key

    # It was stopped within its second epoch, and within an update period.
    (epoch,) = net.fit([expected["images"], expected["labels"]], progress=(0.5, 1))
    assert epoch["epoch"] == 2
    np.testing.assert_allclose(epoch["train"]["logprob"], expected["costs"], atol=1e-4)
    np.testing.assert_allclose(net.predict(expected["images"]), expected["probabilities_after"], atol=1e-4)
