"""What a user gives takes effect or is answered: options, edited configs, checkpoints and trained weights."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import convnet
from samples import (
    INPUTS,
    assert_same_bits,
    classifier,
    files_in,
    learnable,
    make_net,
    scaled,
    write,
    write_class_folders,
)

CONV = "conv type=conv inputs=data filters=4 filterSize=3 wc=0.01"


def write_net(conv=CONV, run="mini=8", name="net.cfg"):
    return write(name, "net version=3", f"run {run}", *INPUTS, conv, *classifier("conv"))


@pytest.fixture
def train(command):
    write_class_folders()
    write_net()

    def run(*words, status=0):
        flags = "--layer-def=net.cfg", "--data-path=photos", "--save-file=run", "--epochs=1", "--device=cpu"
        return command(*flags, *words, status=status).err

    return run


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"conv": CONV.replace("filters=4", "filters=16")}, "layer 'conv' has filters=16, not 4"),
        ({"conv": CONV.replace("wc=0.01", "")}, "layer 'conv' has wc=0, not 0.01"),
        ({"conv": f"{CONV} neuron=relu"}, "layer 'conv_neuron' is new"),
        ({"run": "mini=4"}, "[run] has another mini"),
    ],
)
def test_an_edit_that_resuming_cannot_take_is_named(train, edit, message):
    assert train() == ""
    write_net(CONV.replace("0.01", "0.010"))  # a parameter key, which is read again
    assert train("--epochs=2") == ""
    write_net(**{"conv": CONV.replace("0.01", "0.010"), **edit})
    assert message.replace("0.01", "0.010") in train("--epochs=3")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--held-out=0.5"], "--held-out has no effect since the data has a part for tests"),
        (["--feature-path=out"], "--feature-path has no effect without --write-features"),
        (["--random-crop=1"], "--random-crop has no effect since the net sees the whole image"),
        (["--random-flip=1", "--alternate-flip=1"], "--random-flip has no effect beside --alternate-flip"),
        (["--save-path=elsewhere"], "--save-path has no effect beside --save-file"),
    ],
)
def test_an_idle_flag_is_named(train, words, message):
    assert message in train(*words)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"image_size": 4}, "image_size has no effect"), ({"held_out": 0.1}, "held_out has no effect")],
)
def test_an_idle_option_of_open_data_is_named(options, message):
    parts = dict(zip(["x_train", "y_train", "x_val", "y_val"], learnable(20) + learnable(9), strict=True))
    with pytest.warns(UserWarning, match=message):
        convnet.open_data(parts, **options)


def test_flags_are_suggested_by_their_names_and_old_prefixes_hold(train, refused):
    assert "did you mean" not in refused("train", "--zz", "0.1")
    assert "did you mean --epochs" in refused("train", "--epohcs=1")
    assert train("--ch=0") == ""


def test_a_step_that_a_warm_up_would_waste_is_named():
    net = make_net(*classifier("data", keys="epsW=cosine[base=0.02;warmup=0.1]"))
    net.train_step(scaled(8), 0)
    with pytest.warns(UserWarning, match="start of a warm-up.*progress"):
        net.train_step(scaled(8))
    with pytest.warns(UserWarning, match="only step of this fit"):
        net.fit(scaled(8))


def test_a_repeated_key_is_named():
    make_net(*classifier("data", keys="initW=0.1"))
    with pytest.warns(convnet.ConfigWarning, match=r"net.cfg:17: \[out\] gives 'INITW' again, .* on line 16 is not"):
        make_net(*classifier("data", keys="INITW=0.2"))
    with pytest.raises(convnet.ConfigError, match=r"\[out\] gives 'outputs' again"):
        make_net(*classifier("data"), "out outputs=5", strict=True)


def test_another_run_in_the_save_folder_does_not_replace_load_file(train):
    train("--epochs=2")
    train("--save-file=other", "--seed=1")
    assert "did not come from --load-file other" in train("--load-file=other", "--epochs=3", status=2)
    for epochs in (2, 3):  # the same command starts a run from a checkpoint and continues it
        train("--load-file=other", "--save-file=new", "--epochs", epochs)
    assert "3.1.safetensors" in files_in("new")


def test_checkpoints_of_an_abandoned_run_are_set_aside(train, command):
    train("--epochs=4", "--max-filesize=10")
    outcome = command("--load-file=run/1.1.safetensors", "--epochs=2", "--seed=7", "--device=cpu")
    assert "it is now 4.1.safetensors.replaced-1" in outcome.err
    assert_same_bits(convnet.load("run").state_dict(), convnet.load("run/2.1.safetensors").state_dict())


def test_a_lone_last_case_does_not_spoil_a_batch_norm(device):
    values = np.random.default_rng(0).normal(size=(33, 20))
    layers = "norm type=batchnorm inputs=data", *classifier("norm", 2)
    net = make_net(*layers, inputs=[20, 1], batch_size=32, device=device)
    net.fit([values, np.arange(33) % 2], epochs=40)
    assert net.state_dict()["norm.variances"].mean() == pytest.approx(values.var(axis=0, ddof=1).mean(), rel=0.05)


def write_weights(**more):
    tensors = {"conv.weight": np.random.default_rng(0).normal(size=(4, 3, 3, 3)), "conv.bias": np.ones(4)} | more
    save_file({name: values for name, values in tensors.items() if values is not None}, "weights.safetensors")
    return "weights.safetensors"


@pytest.mark.parametrize("channels", [1, 2, 5])
@pytest.mark.parametrize("source", ["weights.safetensors", "ours.safetensors"])
def test_trained_filters_adapt_to_the_channels(channels, source):
    colour, other = (make_net(CONV, *classifier("conv"), inputs=[(count, 6, 5), 1]) for count in (3, channels))
    convnet.init_from(colour, write_weights())
    colour.save("ours.safetensors")
    assert convnet.init_from(other, source).adapted == {"conv": f"from 3 channels to {channels}"}
    grey = learnable(3, (1, 6, 5))[0] / 255
    wanted = colour.features(grey.repeat(3, axis=1), "conv")
    np.testing.assert_allclose(other.features(grey.repeat(channels, axis=1), "conv"), wanted, atol=1e-5)


def test_filters_of_another_size_are_not_taken_for_other_channels():
    make_net(CONV, *classifier("conv")).save("ours.safetensors")
    with pytest.raises(convnet.CheckpointError, match="none of the net's layers"):
        convnet.init_from(make_net(CONV.replace("Size=3", "Size=1"), *classifier("conv")), "ours.safetensors")


def test_weights_that_are_left_over_or_missing_are_named():
    net = make_net(CONV, "more type=conv inputs=conv filters=2 filterSize=1 biases=false", *classifier("more"))
    fitting = {"more.weight": np.ones((2, 4, 1, 1)), "classifier.weight": np.ones((9, 9))}
    assert list(convnet.init_from(net, write_weights(**fitting)).left) == ["out"]
    for change, message in [
        ({"deeper.weight": np.ones(3)}, "tensors that the net lacks, of classifier, deeper"),
        ({"more.bias": np.ones(2), "classifier.weight": None}, "tensors that the net lacks, of more"),
        ({"more.weight": np.ones((3, 4, 1, 1))}, "leaves the layers more untrained"),
    ]:
        with pytest.warns(convnet.CheckpointWarning, match=message):
            convnet.init_from(net, Path(write_weights(**fitting | change)))


def test_pixels_and_moments_on_the_other_scale_are_named(train):
    assert "--mean is for pixels from 0 to 1, and has 128" in train("--mean=128")
    images, labels = learnable(16)

    def fitted(data, **moments):
        net = make_net(*classifier("data"), preprocessing=convnet.Preprocessing((3, 6, 5), **moments))
        net.fit([data, labels])
        return net

    with pytest.warns(
        UserWarning, match="mean and std are for pixels from 0 to 1, but the data has pixels from 0 to 255"
    ):
        fitted(images, mean=0.45, std=0.22)
    of_bytes, of_shares = (
        fitted(images, mean=128, std=64),
        fitted(shares := np.float32(images / 255), mean=0.5, std=0.2),
    )
    for net, right, wrong, white in ((of_bytes, np.float32(images), shares, 255), (of_shares, shares, images, 1)):
        net.predict(right)
        for call in (net.predict, net.evaluate):
            with pytest.warns(UserWarning, match=f"trained on pixels from 0 to {white}, but input 0 has values from"):
                call([wrong, labels] if call == net.evaluate else wrong)


def test_flags_as_other_trainers_spell_them(train):
    for theirs, ours in (("--batch-size", "--mini"), ("--learning_rate", "--lr")):
        assert f"did you mean {ours}?" in train(theirs, "1", status=2)
    assert "--lr: expected a finite number such as 0.5, not '0,01'" in train("--lr=0,01", status=2)
    write_net(run="batch_size=8")
    assert "did you mean 'mini'?" in train(status=2)
