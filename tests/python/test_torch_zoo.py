"""The models of torchvision and timm: their logits, and the commands that take them by name.

CONVNET_TEST_SWEEPS=1 takes every model that docs/pytorch.md lists, and -s prints its rows.
"""

import json
import os
import re
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import convnet
from samples import assert_close_to_scale, assert_same_bits, run_python, write_class_folders

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")
torchvision = pytest.importorskip("torchvision")

from safetensors.torch import save_file  # noqa: E402

from torch_models import assert_trains_alike, logit_error, randomised, take_statistics, varied  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

TORCHVISION = [
    *("alexnet", "vgg11_bn", "resnet18", "resnext50_32x4d", "densenet121", "googlenet", "mobilenet_v2"),
    *("mobilenet_v3_small", "efficientnet_b0", "efficientnet_v2_s", "mnasnet0_5", "regnet_y_400mf"),
    *("shufflenet_v2_x0_5", "squeezenet1_1", "convnext_tiny"),
]
PAGE = Path(__file__).resolve().parents[2] / "docs/pytorch.md"
TIMM = dict(re.findall(r"^\| `\w+` \| `(\w+)` \| (.*) \|$", PAGE.read_text(), re.MULTILINE))
SIDES = {"inception_v3": 128, "inception_v4": 128, "inception_resnet_v2": 128, "csatv2": 128}
QUICK = {"mobilenet_v3_small", "shufflenet_v2_x0_5", "squeezenet1_1", "convnextv2_atto", "skresnet18", "tinynext_t"}

SMALL = ["--data-path=photos", "--image-size=32", "--mini=16", "--device=cpu"]
WITHOUT_TORCH = (
    "import sys; sys.modules.update(torch=None, timm=None); from convnet.cli.main import main; sys.exit(main())"
)


def chosen(names):
    return [name for name in names if name in QUICK or os.environ.get("CONVNET_TEST_SWEEPS")]


@pytest.mark.parametrize("name", chosen(TORCHVISION))
def test_torchvision_gives_its_logits(name):
    error, variation = logit_error(torchvision.models.get_model(name), (3, 96, 96))
    print(f"\n{name}: {error:.1e} of {variation:.2g}")
    assert error < 1e-3 * min(variation, 1)


@pytest.mark.parametrize("name", chosen(TIMM))
def test_timm_gives_its_logits_or_is_refused(name):
    model, side = timm.create_model(name), SIDES.get(name, 96)
    if TIMM[name].startswith("Refused"):
        with pytest.raises(convnet.ConfigError, match=r"cannot translate \w+ in '[\w.]+'"):
            logit_error(model, (3, side, side))
        return
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore" if "computed" in TIMM[name] else "error", category=convnet.ConfigWarning)
        # With random weights, some of these amplify the rounding of float32 until it could hide a fault.
        error, variation = logit_error(model, (3, side, side), cases=4, precision="fp64")
    print(f"\n{name}: {error:.1e} of {variation:.2g}")
    assert error < 1e-6 * variation


def test_timms_own_layers_train_alike():
    layers = timm.layers
    parts = [
        *(
            layers.Conv2dSame(3, 16, 3, 2),
            layers.BatchNormAct2d(16),
            layers.EcaModule(16),
            layers.get_attn("cbam")(16, 0.25),
        ),
        *(layers.SplitAttn(16), layers.GlobalContext(16), layers.BlurPool2d(16, stride=1)),
        *(layers.EvoNorm2dS0(16, 4), layers.FilterResponseNormTlu2d(16), layers.LayerNorm2d(16), layers.RmsNorm2d(16)),
        *(
            layers.MixedConv2d(16, 16, [3, 5], padding="same"),
            layers.AvgPool2dSame(2, 2, count_include_pad=False),
            layers.SpaceToDepth(4),
        ),
    ]
    assert_trains_alike(torch.nn.Sequential(*parts), (3, 14, 15), tolerance=1e-7)  # its EvoNorm rounds to float32


@pytest.fixture
def published(monkeypatch, tmp_path):
    """Weights in the place where torchvision keeps those that it has fetched."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    torch.manual_seed(0)
    model = take_statistics(randomised(torchvision.models.shufflenet_v2_x0_5()), varied((3, 64, 64), 8))
    file = tmp_path / "hub/checkpoints" / Path(torchvision.models.ShuffleNet_V2_X0_5_Weights.DEFAULT.url).name
    file.parent.mkdir(parents=True)
    torch.save(model.state_dict(), file)
    return model


def test_a_run_goes_on_and_predicts_without_pytorch(command):
    write_class_folders(height=32, width=32)
    flags = ["train", "--layer-def=timm/test_efficientnet", *SMALL, "--epochs=2"]
    whole = command(*flags, "--save-file=whole")
    assert (
        "Imported timm/test_efficientnet with new weights; for published ones, name timm/test_efficientnet."
        in whole.out
    )
    keywords = {"image_size": 32, "mini": 16, "device": "cpu", "epochs": 2, "verbose": False}
    convnet.train(
        "timm/test_efficientnet", "photos", save_file="parts", callbacks=[lambda epoch: epoch.stop()], **keywords
    )
    assert run_python("-c", WITHOUT_TORCH, *flags, "--save-file=parts").stderr == ""
    assert_same_bits(convnet.load("whole", "cpu").state_dict(), convnet.load("parts", "cpu").state_dict())
    image = next(Path("photos/val/class 1").glob("*.PNG"))
    assert len(json.loads(run_python("-c", WITHOUT_TORCH, "predict", "parts", image, "--json").stdout)["top"]) > 1
    assert "is not used" in command("train", "--layer-def=timm/resnet18", "--save-file=parts", "--device=cpu").err
    convnet.copy_to_torch(convnet.load("parts", "cpu"), timm.create_model("test_efficientnet", num_classes=4))


@pytest.mark.parametrize("channels", [3, 1])
def test_published_weights_are_fine_tuned_under_a_new_head(command, published, channels):
    write_class_folders(height=32, width=32)
    flags = ["--epochs=1", "--freeze=conv1", "--freeze=stage*", f"--channels={channels}"]
    out = command("train", "--layer-def=torchvision/shufflenet_v2_x0_5.DEFAULT", *SMALL, *flags).out
    assert "with its published weights" in out
    assert "Fine-tuning with" in out
    net, filters = convnet.load(next(Path().glob("ConvNet__*")), "cpu"), published.conv1[0].weight.detach()
    state, wanted = net.state_dict(), filters if channels == 3 else filters.sum(1)
    assert_close_to_scale(state["conv1.0.weights.0"], wanted.flatten(1).T.numpy(), 1e-6)
    assert state["fc.weights.0"].shape == (1024, 4)
    if channels == 3:
        assert_close_to_scale(np.ravel(net.preprocessing.std), 255 * np.array([0.229, 0.224, 0.225]), 1e-6)


def test_a_model_that_computes_its_weights_starts_from_a_file_of_its_tensors(command):
    write_class_folders(height=32, width=32)
    model, x = randomised(timm.create_model("test_nfnet")).eval(), varied((3, 32, 32), 2)
    save_file(model.state_dict(), "mine.safetensors")
    flags = ["--init-from=mine.safetensors", "--epochs=1", "--freeze=stem", "--inner-size=32", "--save-file=run"]
    outcome = command("train", "--layer-def=timm/test_nfnet", *SMALL, *flags)
    assert "Left 'head.fc' as it was" in outcome.out
    assert re.fullmatch("convnet: warning: the module computes .* they learn as plain ones\n", outcome.err)
    net = convnet.load("run", "cpu")
    net.preprocessing = None
    assert_close_to_scale(net.features(x.numpy(), "stem.conv4"), model.stem(x).flatten(1).detach().numpy(), 1e-5)


def test_a_file_that_lacks_a_module_is_warned_of(command):
    write_class_folders(height=32, width=32)
    state = timm.create_model("test_resnet").state_dict()
    save_file({name: tensor for name, tensor in state.items() if name != "bn1.bias"}, "mine.safetensors")
    flags = ["--init-from=mine.safetensors", "--epochs=1", "--channels=1", "--save-file=run"]
    outcome = command("train", "--layer-def=timm/test_resnet", *SMALL, *flags)
    assert "Adapted 'conv1.0' from 3 channels to 1" in outcome.out
    assert "does not fit this model: the source has no bn1.bias" in outcome.err


def test_an_imported_folder_needs_no_pytorch(command, refused, published, monkeypatch):
    write_class_folders(height=64, width=64)
    command("import", "torchvision/shufflenet_v2_x0_5.IMAGENET1K_V1", "net", "--inner-size=56")
    assert "exists" in refused("import", "torchvision/resnet18", "net")
    assert re.search(r"^stage2\.0 += shuffle groups=2$", Path("net/net.cfg").read_text(), re.MULTILINE)
    x = varied((3, 56, 56), 4)
    wanted = published(x).detach().numpy()
    for name in ("torch", "torchvision"):
        monkeypatch.setitem(sys.modules, name, None)
    net = convnet.load("net", "cpu")
    assert_close_to_scale(net.logits(x.numpy()), wanted, 1e-4)
    assert (net.class_names[1], net.preprocessing.shape) == ("goldfish", (3, 64, 64))
    out = command("train", "--layer-def=net/net.cfg", "--init-from=net", *SMALL, "--epochs=1", "--save-file=run").out
    assert "Left 'fc' as it was" in out
    assert "pip install torch" in refused("describe", "--layer-def=torchvision/resnet18")


def test_a_config_that_holds_for_one_size_refuses_others(command, refused):
    assert (
        "for images of 32x32"
        in command("import", "timm/tf_mobilenetv3_small_minimal_100", "net", "--inner-size=32").out
    )
    command("describe", "--layer-def=net/net.cfg", "--data-dims=3x32x32,1", "--num-classes=5")
    assert "only_for_3x32x32" in refused("describe", "--layer-def=net/net.cfg", "--data-dims=3x33x33,1")


def test_describe_gives_the_plan_of_the_net_that_ships(command):
    def totals(name):
        flags = ["--data-dims=3x64x64,1", "--num-classes=7", "--plan", "--set=*.optW=sgd", "--set=*.optB=sgd"]
        return next(
            line for line in command("describe", f"--layer-def={name}", *flags).out.splitlines() if "total" in line
        )

    assert totals("torchvision/resnet18").split() == totals("resnet18").split()
    described = json.loads(command("describe", "--layer-def=timm/test_resnet", "--json").out)
    assert (described["layers"][0]["shape"], described["outputs"]["fc"]) == ([3, 160, 160], 1000)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["describe", "--layer-def=timm/resnet_18"], "timm has no model 'resnet_18'; did you mean resnet18"),
        (
            ["describe", "--layer-def=timm/resnet18.a9"],
            "no weights are published as 'a9'; those of resnet18 are a1_in1k",
        ),
        (["describe", "--layer-def=torchvision/raft_small"], "torchvision has no model 'raft_small'"),
        (["describe", "--layer-def=timm/resnet18", "--data-dims=3072,1"], "takes images"),
        (["describe", "--layer-def=resnet18"], "needs --data-dims"),
        (["import", "resnet18", "net"], "MODEL is timm/NAME or torchvision/NAME"),
        (["import", "timm/test_vit", "net"], "cannot translate permute in 'blocks.0.attn'"),
    ],
)
def test_a_mistake_is_named(refused, words, message):
    assert message in refused(*words)
    assert not Path("net").exists()


@pytest.mark.skipif(not os.environ.get("CONVNET_TEST_HUB"), reason="set CONVNET_TEST_HUB=1 to fetch a model")
def test_timms_published_weights_name_a_photograph(command, reference_data):
    command("import", "timm/mobilenetv3_small_100.lamb_in1k", "net")
    image = min((reference_data / "data/photos/val/daisy").glob("*.jpg"))
    assert json.loads(command("predict", "net", image, "--json").out)["top"][0]["class"] == "daisy"
