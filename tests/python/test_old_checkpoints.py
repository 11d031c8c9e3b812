import contextlib
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import convnet
from convnet.legacy.compat import unpickle
from samples import assert_close_to_scale, read_json, write


def printed_costs(output):
    return [float(number) for number in re.search(r"=Test output=+\nlogprob:  (.*) \n", output)[1].split(", ")]


@pytest.fixture
def recorded(reference_data):
    """The folder that the recorded command lines ran in, copied here."""
    shutil.copytree(reference_data / "golden/checkpoint_cifar", ".", dirs_exist_ok=True, copy_function=shutil.copyfile)
    for folder in (".", "checkpoint", "features"):
        Path(folder).chmod(0o755)
    return read_json("meta.json")


def words_of(meta, name, device):
    return [*shlex.split(meta["command_lines"][name])[2:], "--precision=fp32", f"--device={device}"]


@pytest.mark.parametrize("name", ["test", "multiview"])
def test_the_recorded_costs_come_from_the_recorded_command_lines(recorded, name, command, device):
    wanted = np.array(recorded[name]["sums"]["logprob"]) / recorded[name]["num_cases"]
    assert printed_costs(command(*words_of(recorded, name, device)).out) == pytest.approx(wanted, abs=1e-4)


def test_the_test_log_is_the_originals_but_for_times(recorded, command):
    def from_the_batch_on(log):
        return re.sub(r"\[6\.1120\d+,|\(\d\.\d{3} sec\)", "", log[log.index("batch 3:") :]).splitlines()

    ours, theirs = map(
        from_the_batch_on, (command(*words_of(recorded, "test", "cpu")).out, Path("test.log").read_text())
    )
    assert [re.sub(r"\d{2}e", "e", line) for line in ours] == [re.sub(r"\d{2}e", "e", line) for line in theirs]


def test_the_training_log_has_the_originals_form(recorded, command):
    def form(log):
        layers = sorted(line for line in log.splitlines() if line.startswith("Initialized"))
        return layers, re.sub(r"\d\.\d{3,6}(e[-+]\d+)?", "#", log[log.index("1.1 (") : log.index("\n20.2 (")])

    shutil.rmtree("checkpoint")
    assert form(command(*words_of(recorded, "train", "cpu")).out) == form(Path("train.log").read_text())


def test_features_are_the_originals(recorded, command, device):
    wanted = {name: unpickle(f"features/{name}") for name in ("data_batch_3", "batches.meta")}
    shutil.rmtree("features")
    command(*words_of(recorded, "features", device))
    written = unpickle("features/data_batch_3")
    assert_close_to_scale(written["data"], wanted["data_batch_3"]["data"], 1e-4)
    np.testing.assert_array_equal(written["labels"], wanted["data_batch_3"]["labels"], strict=True)
    assert unpickle("features/batches.meta") == wanted["batches.meta"]


def test_training_goes_on_and_leaves_the_old_file_alone(recorded, command):
    before = Path("checkpoint/20.2").read_bytes()
    log = command("--load-file=checkpoint", "--epochs=21", "--device=cpu").out
    assert re.findall(r"^(\d+\.\d+) \(", log, re.MULTILINE) == ["21.1", "21.2"]
    assert printed_costs(log)[1] <= 0.1
    assert Path("checkpoint/20.2").read_bytes() == before
    assert convnet.load("checkpoint").preprocessing.shift == 1  # the original's slip, which these weights have learnt


def test_load_gives_the_stored_weights_and_momentum(recorded):
    stored = unpickle("checkpoint/20.2")["model_state"]["layers"]["fc10"]
    net = convnet.load("checkpoint/20.2", device="cpu")
    np.testing.assert_array_equal(net.state_dict()["fc10.weights.0"], stored["weights"][0])
    np.testing.assert_array_equal(net._core.snapshot().tensors["fc10.weights.0.increments"], stored["weightsInc"][0])
    assert net.batch_size == 16


def test_initw_takes_weights_from_an_old_checkpoint(recorded):
    keys = "initWFunc=initw.makewcat(checkpoint,fc10,fc10) initBFunc=initw.makebcat(checkpoint,fc10,fc10)"
    write("net.cfg", "net version=3", "data type=data dataIdx=0", f"both type=fc inputs=data outputs=20 {keys}")
    state, stored = (
        convnet.Net("net.cfg", inputs=[64], device="cpu").state_dict(),
        convnet.load("checkpoint").state_dict(),
    )
    np.testing.assert_array_equal(state["both.weights.0"], np.tile(stored["fc10.weights.0"], 2))
    np.testing.assert_array_equal(state["both.biases"], np.tile(stored["fc10.biases"], 2))


def test_damage_is_reported_as_a_checkpoint_error(recorded):
    original = Path("checkpoint/20.2").read_bytes()
    random = np.random.default_rng(0)
    for trial in range(300):
        damaged = np.frombuffer(original, np.uint8).copy()
        damaged[random.integers(len(damaged), size=3)] = random.integers(256, size=3)
        Path("damaged").write_bytes(damaged.tobytes())
        with contextlib.suppress(convnet.CheckpointError):
            assert convnet.load("damaged", device="cpu").state_dict(), trial
    Path("damaged").write_bytes(original[:-100])
    with pytest.raises(convnet.CheckpointError, match="cannot read damaged"):
        convnet.load("damaged")


def test_a_real_cuda_convnet_model_gives_its_last_test_result(reference_data, command, device):
    unpack = reference_data / "data/unpack_cifar10.py"
    subprocess.run([sys.executable, unpack, ".", "--layout=colmajor"], check=True, capture_output=True)
    model = reference_data / "checkpoints/v1-cifar10-80sec"
    shutil.copyfile(model / "batches.meta", "cifar-10-py-colmajor/batches.meta")
    log = command(
        "-f", model, "--test-only=1", "--data-path=cifar-10-py-colmajor", "--precision=fp32", "--device", device
    ).out
    assert printed_costs(log) == pytest.approx([1.111279, 0.2486], abs=1e-4)


@pytest.mark.parametrize(
    "content",
    [
        b"\x80\x02]r" + (1 << 25).to_bytes(4, "little"),  # the place of a list in the memo
        b"\x80\x02T" + (1 << 29).to_bytes(4, "little"),  # the length of a string
        b"\x80\x05\x96" + (1 << 29).to_bytes(8, "little"),  # and of a bytearray
    ],
)
def test_a_damaged_number_in_a_pickle_fills_no_memory(content):
    def peak_kib():
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    Path("damaged").write_bytes(content)
    Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh
    before = peak_kib()
    with pytest.raises(convnet.CheckpointError, match=r"cannot read damaged as a pickle: \w"):
        convnet.load("damaged")
    assert peak_kib() - before < 64 << 10
