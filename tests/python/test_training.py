"""`convnet.train`, `Net.fit` and the command are one Trainer: the same bits, callbacks, and resuming."""

import copy
import os
import pickle
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import convnet
from convnet.training import runs
from convnet.training.flags import ALL_FLAGS
from convnet.training.keywords import from_keywords
from launching import mpirun, run
from samples import (
    CIFAR_FLAGS,
    INPUTS,
    SMALL,
    assert_same_bits,
    files_in,
    make_net,
    run_python,
    scaled,
    stored_run,
    write,
    write_cifar,
    write_class_folders,
)

BATCHES = {"data_provider": "cifar", "train_range": range(1, 3), "test_range": 3, "mini": 16, "std": [0.25]}
SOURCES = {
    "folder": ("photos", {"mini": 8, "random_flip": True}, ["--data-path=photos", "--mini=8", "--random-flip"]),
    "batches": ("data", BATCHES, [*CIFAR_FLAGS, "--std=0.25"]),
}


@pytest.fixture(autouse=True)
def _files():
    write("net.cfg", "net version=3", *INPUTS, *SMALL)
    write_class_folders()
    write_cifar()


def saved(folder):
    return convnet._core.checkpoints_in(Path(folder))[0].read_bytes()


def stop_after(number):
    return lambda epoch: epoch.number == number and epoch.stop()


@pytest.mark.parametrize("source", SOURCES)
def test_python_and_the_command_give_the_same_bits_and_resume_each_other(command, device, source):
    path, keywords, flags = SOURCES[source]
    keywords = {**keywords, "inner_size": 6, "seed": 7, "epochs": 3, "test_freq": 1, "device": device}
    flags = [*flags, "--layer-def=net.cfg", "--inner-size=6", "--seed=7", "--epochs=3", "--test-freq=1"]
    flags.append(f"--device={device}")
    command(*flags, "--save-file=command")
    net = convnet.train("net.cfg", path, save_file="python", **keywords)
    assert saved("python") == saved("command")
    assert_same_bits(net.state_dict(), convnet.load("command", device).state_dict())
    assert_same_bits(convnet.train("net.cfg", Path(path), **keywords).state_dict(), net.state_dict())

    convnet.train("net.cfg", path, save_file="python first", callbacks=[stop_after(1)], **keywords)
    assert files_in("python first")[0].startswith("1.")
    command(*flags, "--save-file=python first")
    assert saved("python first") == saved("command")

    command(*flags, "--save-file=kept", "--max-filesize=100")
    first = min(Path("kept").iterdir())
    convnet.train(load_file=first, save_file="command first", max_filesize=0, device=device)
    assert saved("command first") == saved("command")


def test_python_prints_the_commands_log_or_nothing(command, capsys):
    def timeless(text):
        return re.sub(r"\([\d.]+ sec\)|Current time.*|\b(one|two)\b", "", text)

    log = command("--layer-def=net.cfg", "--data-path=photos", "--epochs=2", "--save-file=one").out
    convnet.train("net.cfg", "photos", epochs=2, save_file="two")
    assert timeless(capsys.readouterr().out) == timeless(log)
    convnet.train("net.cfg", "photos", epochs=2, init_from="one", verbose=False, metrics="costs.jsonl")
    convnet.train(load_file="one", test_only=True, write_features="pool", feature_path="out", verbose=False)
    assert capsys.readouterr().out == ""
    assert len(Path("costs.jsonl").read_text().splitlines()) == 4
    assert "data_batch_2" in files_in("out")


def test_every_flag_is_a_keyword():
    choices = {"precision": "fp32", "dialect": "v2", "views": "ten", "task": "auto", "fit": "pad", "decoder": "host"}
    choices |= {"auto_augment": "rand", "optimizer": "adamw", "set": "fc.wc=1", "recipe": "net"}
    for flag in ALL_FLAGS:
        text = choices.get(flag.keyword, "1")
        arguments, words = from_keywords({flag.keyword: text})
        assert (vars(arguments), words) == ({flag.name: flag.parse(text)}, [f"{flag.option}={text}"])
    given = {"gpu": (0, 1), "mean": np.float32([0.1, 0.5]), "epochs": np.int64(3), "strict": False, "seed": None}
    assert from_keywords(given)[1] == ["--gpu=0,1", "--mean=0.1,0.5", "--epochs=3", "--strict=False"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"epoch": 1}, "unknown keyword 'epoch'; did you mean 'epochs'"),
        ({"batch_size": None}, "did you mean 'mini'"),
        ({"dp_type": "cifar"}, "did you mean 'data_provider'"),
        ({"epochs": 2.5}, "epochs: expected a whole number from 0"),
        ({"epochs": True}, "epochs: expected a whole number from 0"),
        ({"mean": [0.5, float("nan")]}, "mean: expected finite numbers"),
        ({"mean": np.zeros((3, 2))}, "mean: expected finite numbers"),
        ({"random_flip": 2}, "random_flip: expected 0 or 1"),
        ({"train_range": (1, 5)}, "train_range: expected batches that follow each other"),
        ({"train_range": range(10**12)}, "train_range: expected a batch number or a range"),
        ({"save_file": True}, "save_file: expected a string or a path, not True"),
        ({"callbacks": print}, "callbacks must be a list"),
        ({"callbacks": ["early"]}, "a callback must be a function"),
        ({"callbacks": [print], "test_only": True}, "this run only tests"),
    ],
)
def test_a_wrong_keyword_is_named(keywords, message):
    with pytest.raises(convnet.ConfigError, match=re.escape(message)):
        convnet.train("net.cfg", "photos", **keywords)


def test_callbacks_see_whole_epochs_and_stop_between_tests(capsys):
    seen = []
    keywords = {**BATCHES, "epochs": 4, "test_freq": 4}
    net = convnet.train("net.cfg", "data", save_file="run", callbacks=[stop_after(3), seen.append], **keywords)
    assert "A callback stopped the run after epoch 3" in capsys.readouterr().out
    assert [(epoch.number, epoch.validation is None, epoch.net) for epoch in seen] == [
        (number, number != 2, net) for number in (1, 2, 3)
    ]
    record = stored_run("run/3.2.safetensors")
    losses = [entry[3][0][1][0] for entry in record["train_history"]]
    assert seen[1].train["logprob"][0] == pytest.approx(sum(losses[2:4]) / 80)
    assert seen[1].validation["logprob"][0] == pytest.approx(record["test_history"][0][3][0][1][0] / 40)
    convnet.train(save_file="run")
    convnet.train("net.cfg", "data", save_file="unbroken", **keywords)
    assert saved("run") == saved("unbroken")


def test_the_gradient_check_is_a_keyword_too(capsys):
    net = convnet.train("net.cfg", "data", check_grads=True, **BATCHES)
    assert net.precision == "fp64"
    assert "TESTS PASSED" in capsys.readouterr().out


@pytest.mark.parametrize("place", [{}, {"save_file": "run"}, {"save_path": "runs"}])
def test_the_net_comes_back_from_ranks_that_python_starts(gpu, command, place):
    flags = ["--layer-def=net.cfg", "--data-path=photos", "--epochs=2", "--gpu=0,0", "--precision=fp32"]
    command(*flags, "--save-file=command")
    net = convnet.train("net.cfg", "photos", epochs=2, gpu=[0, 0], precision="fp32", **place)
    assert (net.device, net.precision) == (gpu, "fp32")
    assert_same_bits(net.state_dict(), convnet.load("command").state_dict())


def test_callbacks_cannot_reach_ranks_that_python_starts(monkeypatch):
    monkeypatch.setattr(runs, "starts_ranks", lambda typed: True)
    with pytest.raises(convnet.ConfigError, match="run this program under a launcher"):
        convnet.train("net.cfg", "photos", gpu=[0, 1], callbacks=[print])


RANKS = """
import convnet, os
from samples import *
from pathlib import Path
rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
stops = [lambda epoch: epoch.stop()] if rank == 1 else []
convnet.train("net.cfg", "photos", epochs=2, mini=8, device="cpu", save_file="run", callbacks=stops)
for folder, callbacks in (("parts", stops), ("parts", []), ("whole", [lambda epoch: epoch.net.save("best")])):
    net = convnet.Net("net.cfg", inputs=[(3, 6, 5), 1], batch_size=8, device="cpu")
    history = net.fit(scaled(48), 3, save_file=folder, callbacks=callbacks)  # no update is pending at a save
    assert len(history) == (1 if callbacks is stops else 3)
"""


def test_one_ranks_callback_stops_them_all(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    log = run(*mpirun(2), sys.executable, "-c", RANKS).stdout
    assert log.count("A callback stopped the run after epoch 1") == 1
    assert saved("parts") == saved("whole") == Path("best").read_bytes()
    run(*mpirun(2), sys.executable, "-m", "convnet", "--save-file=run", "--device=cpu")
    assert files_in("run") == ["1.1.safetensors", "2.1.safetensors"]


def test_fit_saves_and_goes_on_as_if_unbroken(device):
    def fail(epoch):
        if epoch.number == 3:
            raise ZeroDivisionError

    def fit(net=None, **options):
        net = net or make_net(*SMALL, device=device)
        return net, net.fit(scaled(40), 4, scaled(20, seed=1), **options)

    seen = []
    unbroken, history = fit(callbacks=[lambda epoch: seen.append((epoch, epoch.net.evaluate(scaled(20, seed=1))))])
    assert [{"epoch": e.number, "train": e.train, "validation": e.validation} for e, _ in seen] == history
    assert all(epoch.validation == tested for epoch, tested in seen)
    stopped, part = fit(save_file="run", callbacks=[stop_after(1)])
    assert (part, files_in("run")) == (history[:1], ["1.0.safetensors"])
    with pytest.raises(ZeroDivisionError):
        fit(save_file="run", callbacks=[fail])
    assert files_in("run") == ["2.0.safetensors", "3.0.safetensors"]
    for net in (stopped, None):  # one that is behind its folder, and a new one with nothing left to do
        net, resumed = fit(net, save_file="run")
        assert resumed == history
        assert_same_bits(net.state_dict(), unbroken.state_dict())
    with pytest.raises(convnet.ConfigError, match="epochs=2 is the last epoch's number, but the net has had 4"):
        net.fit(scaled(40), 2, save_file="run")


@pytest.mark.parametrize(
    ("layers", "options", "part"),
    [
        ([layer.replace("keep=0.9", "keep=0.5") for layer in SMALL], {}, "config"),
        (SMALL, {"seed": 1}, "seed"),
        (SMALL, {"batch_size": 8}, "batch size"),
        (SMALL, {"preprocessing": convnet.Preprocessing((3, 6, 5), scale=2)}, "preprocessing"),
    ],
)
def test_fit_refuses_the_folder_of_another_run(layers, options, part):
    make_net(*SMALL).fit(scaled(40), save_file="run")
    before = saved("run")
    with pytest.raises(convnet.CheckpointError, match=f"differs from this net in its {part};"):
        make_net(*layers, **options).fit(scaled(40), 2, save_file="run")
    assert saved("run") == before


def test_a_loaded_net_goes_on_in_its_folder_with_its_changes():
    make_net(*SMALL).fit(scaled(40), save_file="run")
    convnet.load("run", batch_size=8).fit(scaled(40), 2, save_file="run")
    assert files_in("run") == ["1.0.safetensors", "2.0.safetensors"]
    assert stored_run("run/2.0.safetensors")["step"] == 3 + 5


def test_sigterm_saves_a_fit_and_then_ends_the_program():
    program = """if True:
        import os, signal, threading
        from samples import *
        kill = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGTERM))
        make_net(*SMALL).fit(scaled(4000), 10**6, save_file="run", callbacks=[lambda e: e.number == 1 and kill.start()])
    """
    done = run_python("-c", program, check=False, PYTHONPATH=os.pathsep.join(sys.path))
    assert done.returncode == -signal.SIGTERM
    assert f"the run can go on from {convnet._core.checkpoints_in(Path('run'))[0]}" in done.stderr


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_of_a_net_trains_on_by_itself_to_the_same_bits(device, duplicate):
    net = make_net(*SMALL, device=device, precision="fp32", preprocessing=convnet.Preprocessing((3, 6, 5), scale=0.5))
    net.class_names = list("abcd")
    net.fit(scaled(40), progress=(0, 0.5))
    twin, before = duplicate(net), net.state_dict()
    assert (twin.device, twin.precision, twin.class_names) == (net.device, "fp32", list("abcd"))
    history = twin.fit(scaled(40), progress=(0.5, 1))
    assert_same_bits(net.state_dict(), before)
    assert net.fit(scaled(40), progress=(0.5, 1)) == history
    assert_same_bits(twin.state_dict(), net.state_dict())
    assert copy.copy(net)._core is net._core


LOGGING_PROVIDER = """
import threading, time
from pathlib import Path
import numpy as np
from convnet.compat import LabeledDataProvider

own = threading.local()

class Logs(LabeledDataProvider):
    def get_next_batch(self):
        epoch, number, batch = super().get_next_batch()
        own.calls = getattr(own, "calls", 0) + 1
        with open("calls", "a") as file:
            print(own.calls, number, file=file)
        if Path("hang").exists() and number == 2:
            time.sleep(600)
        return epoch, number, [batch["data"] / 255, np.array([batch["labels"]], np.float32)]

    def get_data_dims(self, idx=0):
        return 192 if idx == 0 else 1
"""


@pytest.fixture
def logging_command():
    Path("logs.py").write_text(LOGGING_PROVIDER)
    write("flat.cfg", "net version=3", *INPUTS, *(layer.replace("=drop", "=data") for layer in SMALL[-3:]))
    flags = [*CIFAR_FLAGS, "--data-provider=logs:Logs", "--layer-def=flat.cfg", "--save-file=run", "--device=cpu"]
    return [sys.executable, "-m", "convnet", *flags, "--epochs=2", "--test-freq=2"]


def test_a_users_provider_is_called_one_batch_ahead_on_one_thread(logging_command):
    run(*logging_command)
    numbers = [1, 2, 1, 3, 2, 1, 3]
    assert Path("calls").read_text().splitlines() == [f"{i} {number}" for i, number in enumerate(numbers, start=1)]


def test_ctrl_c_saves_and_ends_a_run_whose_provider_hangs(logging_command):
    Path("hang").touch()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(logging_command, **pipes) as process:
        try:
            next(line for line in process.stdout if line.startswith("1.1 "))
            process.send_signal(signal.SIGINT)
            assert "the run can go on from run/1.1.safetensors" in process.stderr.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(2)  # it leaves the provider time to finish
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()


def test_a_dict_an_array_or_a_device_means_what_it_says():
    class Device:
        type, index = "cpu", None

        def __str__(self):
            return "cpu"

    given = {"class_weights": {1: 2, 0: 1, 2: 5}, "image_size": np.array([8, 12]), "device": Device()}
    assert from_keywords(given)[1] == ["--class-weights=1,2,5", "--image-size=8x12", "--device=cpu"]
    net = make_net(*SMALL, device=Device())
    for names in ({"b": 1, "a": 0}, {1: "b", 0: "a"}, {"1": "b", "0": "a"}, np.array(["a", "b"])):
        net.class_names = names
        assert net.class_names == ["a", "b"]
    wanted = [f"class {label}" for label in (3, 2, 1, 0)]
    assert convnet.open_data("photos", classes=np.array(wanted), image_size=np.array([4, 6])).class_names == wanted
    with pytest.warns(UserWarning, match="progress is a share of the run"):
        net.train_step(scaled(4), progress=50)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: from_keywords({"class_weights": {"cat": 2}}), "class_weights: expected a list in order"),
        (lambda net: from_keywords({"class_weights": {"cat": 1, "dog": 0}}), "class_weights: expected"),
        (lambda net: from_keywords({"mean": {0.4, 0.5}}), "mean: expected a list in order"),
        (lambda net: from_keywords({"freeze": {"conv": False}}), "freeze: expected a list, not a dict"),
        (lambda net: convnet.train("net.cfg", scaled(40)), r"^.{,150}; Net.fit takes arrays"),
        (lambda net: setattr(net, "class_names", "cat"), "class_names: expected a list in order"),
        (lambda net: setattr(net, "preprocessing", {"mean": 1}), "must be a convnet.Preprocessing"),
        (lambda net: net.fit(*scaled(40)), "the labels go in one list with the images"),
        (lambda net: net.fit(scaled(40), progress=0.5), r"progress must be \(begin, end\)"),
        (lambda net: net.features(scaled(4), 0), "no layer with an output is called '0'"),
        (lambda net: make_net(*SMALL, device=0), "device must be 'auto', 'cpu'"),
        (lambda net: make_net(*SMALL, precision=np.float32), "unknown precision"),
        (lambda net: convnet.open_data("photos", labels=np.zeros(9)), r"CSV or TSV file, not an array of shape \(9,\)"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(call, message):
    with pytest.raises(convnet.ConfigError, match=message):
        call(make_net(*SMALL))


def test_a_best_net_that_is_loaded_with_changes_goes_on_from_the_newest():
    def keep_first(epoch):
        if epoch.number == 1:
            epoch.net.save("first.safetensors")

    make_net(*SMALL).fit(scaled(40), 2, save_file="run", callbacks=[keep_first])
    nets = [convnet.load(path, overrides={"out.epsW": 0.002}, batch_size=8) for path in ("first.safetensors", "run")]
    nets[1].fit(scaled(40), 3, save_file="other")
    nets[0].fit(scaled(40), 3, save_file="run")
    assert_same_bits(*(net.state_dict() for net in nets))


def test_a_net_of_other_training_is_told_that_it_gives_way():
    make_net(*SMALL).fit(scaled(40), save_file="run")
    net = make_net(*SMALL)
    net.fit(scaled(40, seed=1))
    with pytest.warns(convnet.CheckpointWarning, match="has had other training than run/1.0"):
        net.fit(scaled(40), 2, save_file="run")


def test_an_empty_path_is_not_the_current_folder(refused):
    assert "needs --data-path" in refused("--layer-def=net.cfg", "--data-path=", "--save-file=run")
    for call in (
        lambda: convnet.open_data(""),
        lambda: convnet.train("net.cfg", "photos", save_file="", epochs=1),
        lambda: make_net(*SMALL).fit(scaled(40), save_file=""),
    ):
        with pytest.raises(convnet.Error, match=r"is empty|must name a folder"):
            call()
