import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import convnet
from convnet.legacy.compat import unpickle
from samples import (
    CIFAR_FLAGS,
    INPUTS,
    assert_same_bits,
    classifier,
    dump,
    files_in,
    make_net,
    write,
    write_cifar,
    write_old_net,
)


@pytest.fixture
def flags():
    write_cifar()
    return [*write_old_net(), *CIFAR_FLAGS, "--inner-size=6", "--device=cpu"]


def test_the_demo_reaches_97_percent(command, device):
    pytest.importorskip("sklearn")
    assert float(re.search(r"held-out digits: ([\d.]+)%", command("demo", "--device", device).out)[1]) >= 97


def test_doctor_reports_what_will_run(command):
    report = json.loads(command("doctor", "--json").out)
    assert report["cpu"]["problem"] is None
    assert all(gpu["problem"] is None for gpu in report["gpus"])
    assert bool(report["gpus"]) != bool(report["no_gpu_reason"])
    assert f"device 'auto' is {report['auto_device']}" in command("doctor").out


def test_import_finds_the_package_from_the_checkout_and_starts_nothing():
    script = "import convnet; convnet.Net; print(open('/proc/self/maps').read())"
    loaded = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True
    )
    assert not re.search(r"libcuda\.so|libcublas|libcudnn", loaded.stdout)


def test_a_run_tests_and_saves_at_its_end_and_keeps_only_its_own_newest_files(flags, command):
    Path("run").mkdir()
    Path("run/notes.txt").touch()
    log = command(*flags, "--save-file=run", "--epochs=4", "--test-freq=3").out
    assert len(re.findall(r"(?m)^\d\.\d \(", log)) == 8
    assert log.count("Test output") == 3
    assert files_in("run") == ["3.2.safetensors", "4.2.safetensors", "notes.txt"]
    assert re.findall(r"Test output=+\n(.*)", log)[-1] in command("test", "run", "--device=cpu").out


def test_the_same_command_resumes_exactly(flags, command, device):
    flags.append(f"--device={device}")
    command(*flags, "--save-file=whole", "--epochs=3")
    command(*flags, "--save-file=parts", "--epochs=1")
    assert "\n2.1 (33.33%)... " in command(*flags, "--save-file=parts", "--epochs=3").out
    assert_same_bits(convnet.load("parts").state_dict(), convnet.load("whole").state_dict())
    assert files_in("parts") == ["1.2.safetensors", "3.2.safetensors"]
    assert "Nothing to train" in command("--load", "parts").out


def test_the_parameter_file_is_read_again_and_the_definition_is_not(flags, command):
    command(*flags, "--save-path=runs", "--epochs=1")
    (folder,) = Path("runs").iterdir()
    assert re.fullmatch(r"ConvNet__\d{4}-\d\d-\d\d_\d\d\.\d\d\.\d\d", folder.name)
    before = convnet.load(folder).state_dict()
    write_old_net(rate=0)
    Path("layers.cfg").unlink()
    command("--load-file", folder, "--epoch", 2, "--device=cpu")
    assert_same_bits(convnet.load(folder / "2.2.safetensors").state_dict(), before)


def test_a_net_in_one_file_takes_its_edited_rates(flags, command):
    words = [*flags[2:], "--layer-def=net.cfg", "--save-file=run"]
    write("net.cfg", "net version=3", *INPUTS, *classifier("data", keys="epsW=1e-6"))
    command(*words, "--epochs=1")
    before = convnet.load("run").state_dict()
    write("net.cfg", "net version=3", *INPUTS, *classifier("data", keys="epsW=0 epsB=0"))
    command(*words, "--epochs=2")
    assert_same_bits(convnet.load("run").state_dict(), before)


def test_max_filesize_keeps_older_checkpoints(flags, command):
    command(
        *flags, "--save-file=run", "--epochs=2", "--test-freq=2", "--max-filesize=1", "--zip-save=1", "--conserve-mem=1"
    )
    assert files_in("run") == ["1.2.safetensors", "2.2.safetensors"]


def test_v1_logs_have_two_numbers_and_no_progress(flags, command):
    log = command(*flags, *write_old_net("v1"), "--inner-size=0", "--save-file=run", "--epochs=1").out
    assert re.search(r"\n1\.1\.\.\. logprob:  \d+\.\d{6}, \d\.\d{6} \(\d\.\d{3} sec\)\n", log)
    assert re.search(r"\nLayer 'conv' weights\[0\]: \S+ \[\S+\] \n", log)
    assert "Averages" not in log


def test_a_terminal_gets_a_progress_bar(flags):
    ours, theirs = pty.openpty()
    words = [sys.executable, "-m", "convnet", *flags, "--save-file=run", "--epochs=2"]
    subprocess.run(["stty", "cols", "120", "rows", "24"], stdin=theirs, check=True)
    subprocess.run(words, stdout=theirs, stderr=theirs, check=True)
    shown = os.read(ours, 65536).decode()
    os.close(ours)
    os.close(theirs)
    assert re.search(r"epoch 2 100%\|.*\| [\d.]+k? images/s, 00:00 left, logprob", shown)
    assert "1.1 (" not in shown


def test_features_and_predictions_are_written(flags, command):
    command(*flags, "--save-file=run", "--epochs=1")
    command("test", "run", "--device=cpu", "--write-features=conv", "--feature-path=features")
    command("--load-file=run", "--device=cpu", "--test-out=preds", "--multiview-test=1", "--logreg-name=logprob")
    images, labels = write_cifar()[0][3]
    net = convnet.load("run", "cpu")
    np.testing.assert_array_equal(unpickle("features/data_batch_3")["data"], net.features(images, "conv"))
    np.testing.assert_array_equal(unpickle("features/data_batch_3")["labels"], [labels])
    np.testing.assert_array_equal(unpickle("preds/test_preds_3")["data"], net.predict(images, multiview=True))
    assert len(net.preprocessing.views) == 9


def test_conv_to_local_and_unsharing_keep_the_outputs(flags, command):
    conv = "type=conv inputs=data filters=2 filterSize=3 initW=0.01 initB=0.1 epsW=1e-6"
    write(
        "net.cfg",
        "net version=3",
        *INPUTS,
        f"a {conv}",
        f"b {conv} weightSource=a",
        f"c {conv} weightSource=b",
        *classifier("a,b,c", keys="epsW=1e-6"),
    )
    command(*flags[2:], "--layer-def=net.cfg", "--save-file=run", "--epochs=1")
    command(
        "--load-file=run",
        "--device=cpu",
        "--test-only",
        "--force-save",
        "--save-file=cut",
        "--unshare-weights=b[0]",
        "--conv-to-local=a",
    )
    before, after, images = convnet.load("run", "cpu"), convnet.load("cut", "cpu"), write_cifar()[0][3][0]
    np.testing.assert_allclose(after.features(images, "out"), before.features(images, "out"), atol=1e-4)
    state = after.state_dict()
    assert [len(state[f"{layer}.weights.0"]) for layer in "abc"] == [16 * 27, 27, 16 * 27]
    assert np.shares_memory(state["a.weights.0"], state["c.weights.0"])
    assert files_in("run") == ["1.2.safetensors"]


def test_check_grads_needs_only_a_net_and_a_dummy(command):
    write(
        "net.cfg",
        "net version=3",
        *INPUTS,
        "conv type=conv inputs=data channels=1 filters=2 filterSize=2 neuron=tanh[1,1]",
        *classifier("conv", 10),
    )
    log = command("--layer-def=net.cfg", "--data-provider=dummy-lr-16", "--check-grads=1").out
    assert "(PASS) conv weights[0] GRADIENT CHECK" in log
    assert log.endswith("ALL 4 TESTS PASSED\n")


def test_check_grads_fails_where_a_gradient_is_withheld(command):
    layers = [
        "t type=fc inputs=data outputs=3 initW=1 neuron=logistic",
        "y type=fc inputs=data outputs=3 initW=1 neuron=logistic",
    ]
    write("net.cfg", "net version=3", INPUTS[0], *layers, "cost type=cost.bce inputs=t,y")
    assert command("--layer-def=net.cfg", "--data-provider=dummy-cn-4", "--check-grads=1", status=1).out.endswith(
        "2/4 TESTS FAILED\n"
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--epohcs=3"], "did you mean --epochs?"),
        (["stray"], "unrecognized arguments: stray"),
        (["--test=1"], "ambiguous option"),
        (["--train-range=5-1"], "a range such as 1-5"),
        (["--mini=0"], "whole number from 1"),
        (["--test-one=maybe"], "expected 0 or 1"),
        (["--train-range=1-9"], "data_batch_4 is missing; the folder has 3 batches, from 1 to 3"),
        (["--data-path=nowhere"], "there is no folder nowhere"),
        (["--data-provider=mnist"], "unknown data provider 'mnist'"),
        (["--layer-def=absent.cfg"], "the nets that ship are alexnet"),
        (["--layer-params=absent.cfg"], "cannot read absent.cfg: No such file"),
        (["--layer-params="], "belongs in a parameter file"),
        (["--inner-size=9"], "exceeds the images' side of 8"),
        (["--save-file=layers.cfg/run"], "cannot save checkpoints in layers.cfg/run"),
        (["--load-file=data"], "data holds no checkpoint"),
        (["--load-file=layers.cfg"], "layers.cfg is a config file, where a checkpoint"),
        (["--device=cuda:99"], "cannot use cuda:99"),
    ],
)
def test_a_mistake_gives_status_2_and_one_message(flags, refused, words, message):
    assert message in refused(*flags, "--save-file=run", "--epochs=1", *words)


def test_mistakes_about_a_stored_run(flags, command, refused):
    command(*flags, "--save-file=run", "--epochs=1")
    assert "--inner-size cannot be changed" in refused("test", "run", "--inner-size=4")
    assert "needs --feature-path" in refused("test", "run", "--write-features=conv")
    assert "did you mean 'conv'" in refused("test", "run", "--write-features=cnv", "--feature-path=out")
    assert "would overwrite the data" in refused("test", "run", "--write-features=conv", "--feature-path=./data")


def test_a_bad_test_batch_does_not_cost_the_training(flags, refused):
    dump("data/data_batch_3", data=np.zeros((192, 2), np.uint8), labels=[0, 7])
    assert "data_batch_3: case 1 has the label 7" in refused(*flags, "--save-file=run", "--epochs=2")
    assert files_in("run") == ["2.2.step12.safetensors"]  # all 12 steps; only the test is left to do


def test_a_net_from_python_keeps_its_own_preprocessing(command):
    images, labels = write_cifar()[0][3]
    preprocessing = convnet.Preprocessing((3, 8, 8), crop=6, mean=100, scale=0.01)
    net = make_net(*classifier("data"), inputs=[(3, 6, 6), 1], preprocessing=preprocessing)
    net.save("net.safetensors")
    assert (
        f"{net.evaluate([images, labels])['logprob'][0]:.6f}"
        in command("test", "net.safetensors", *CIFAR_FLAGS, "--device=cpu").out
    )
    command("--load-file=net.safetensors", *CIFAR_FLAGS, "--epochs=1", "--save-file=run")
    command("--save-file=run", "--epochs=2")
    assert convnet.load("run").preprocessing.scale == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("layer", "marker", "is_activated"),
    [
        ("type=pool pool=max neuron=relu", "gpu=0", False),
        ("type=pool pool=avg neuron=relu", "gpu=0", True),
        ("type=pool pool=avg neuron=relu", "", False),
        ("type=nailbed neuron=relu", "gpu=0", True),
        ("type=nailbed neuron=abs", "gpu=0", False),
    ],
)
def test_old_nets_write_features_on_the_originals_side_of_the_neuron(command, layer, marker, is_activated):
    write_cifar()
    window = "sizeX=2" if "pool" in layer else ""
    write(
        "layers.cfg",
        INPUTS[0],
        f"it inputs=data channels=3 stride=2 {window} {layer} {marker}",
        "cost type=cost.sum2 inputs=it",
    )
    files = ["--layer-def=layers.cfg", "--layer-params", write("params.cfg", "cost coeff=1")]
    command(*files, *CIFAR_FLAGS, "--test-only", "--write-features=it", "--feature-path=out")
    assert (unpickle("out/data_batch_3")["data"].min() >= 0) == is_activated
