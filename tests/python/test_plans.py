"""What each shipped net's step comes to on sm90, which needs no GPU to work out. A lost fusion adds an operation and
bytes, and fails here. After a new fusion, lower the figures: python tests/python/test_plans.py prints them.
"""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import convnet

# The inputs, the minibatch, the classes, and then the operations and the bytes moved.
STEPS = {
    "alexnet": ("3x224x224,1", 128, 1000, 54, 2_463_472_368),
    "cifar10-11pct": ("3x24x24,1", 128, 10, 37, 170_649_256),
    "cifar10-94": ("3x32x32,1", 2048, 10, 58, 5_304_536_480),
    "convnext_atto": ("3x224x224,1", 128, 1000, 376, 9_498_906_736),
    "convnext_tiny": ("3x224x224,1", 128, 1000, 535, 34_557_539_952),
    "demo": ("1x8x8,1", 32, 10, 24, 3_182_632),
    "densenet121": ("3x224x224,1", 64, 1000, 784, 16_285_918_064),
    "efficientnet_b0": ("3x224x224,1", 128, 1000, 569, 18_768_965_632),
    "mobilenet_v2": ("3x224x224,1", 128, 1000, 333, 13_797_705_136),
    "mobilenet_v3_large": ("3x224x224,1", 128, 1000, 428, 10_896_734_752),
    "resnet18": ("3x224x224,1", 256, 1000, 140, 11_911_593_328),
    "resnet34": ("3x224x224,1", 256, 1000, 238, 20_002_549_104),
    "resnet50": ("3x224x224,1", 256, 1000, 428, 50_820_236_144),
    "resnext50_32x4d": ("3x224x224,1", 64, 1000, 433, 19_543_798_384),
    "small-images": ("1x28x28,1", 128, 10, 61, 473_836_968),
    "unet": ("3x256x256,1x256x256", 16, 12, 199, 15_741_082_336),
    "unet_resnet18": ("3x256x256,1x256x256", 16, 12, 272, 4_371_836_128),
    "vgg11": ("3x224x224,1", 64, 1000, 64, 6_772_508_912),
}

TINY = """
[net]
version=3
[DEFAULT]
epsW=0.1
epsB=0.1
[images]
type=data
dataIdx=0
[labels]
type=data
dataIdx=1
[conv]
type=conv
inputs=images
filters=16
filterSize=3
neuron=relu
[scores]
type=fc
inputs=conv
outputs=8
[probs]
type=softmax
inputs=scores
[cost]
type=cost.logreg
inputs=labels,probs
"""


def words(name):
    inputs, mini, classes = STEPS[name][:3]
    return (
        f"describe --layer-def {name} --data-dims {inputs} --num-classes {classes} --mini {mini} --plan --json".split()
    )


@pytest.fixture
def tiny():
    Path("tiny.cfg").write_text(TINY)
    return ["describe", "--layer-def", "tiny.cfg", "--data-dims", "2x6x6,1"]


def test_every_shipped_net_is_held():
    assert sorted(STEPS) == sorted(path.stem for path in (Path(convnet.__file__).parent / "nets").glob("*.cfg"))


@pytest.mark.parametrize("name", STEPS)
def test_a_step_has_the_same_operations_and_bytes(command, name):
    plan = json.loads(command(*words(name), "--backend", "sm90").out)
    assert (len(plan["operations"]), plan["bytes"]) == STEPS[name][3:]


@pytest.mark.parametrize(
    ("backend", "precision", "size"), [("sm90", "auto", 2), ("simt", "fp32", 4), ("cpu", "fp64", 8)]
)
def test_flops_and_bytes_are_those_worked_out_by_hand(command, tiny, backend, precision, size):
    plan = json.loads(
        command(*tiny, "--plan", "--mini", 10, "--backend", backend, "--precision", precision, "--json").out
    )
    conv = next(op for op in plan["operations"] if op["label"] == "conv.forward")
    assert (conv["name"], conv["epilogue"]) == ("conv_fprop", ["relu"])
    assert conv["flops"] == 2 * 18 * 256 * 10
    assert conv["bytes"] == (72 * 10 + 18 * 16 + 256 * 10) * size + 16 * max(size, 4)
    # The first layer has no input gradient.
    assert plan["flops"] == 2 * conv["flops"] + 3 * (2 * 256 * 8 * 10)


def kernels_of(command, name, mini, *flags):
    plan = json.loads(command(*words(name), "--mini", mini, *flags).out)
    return Counter(op["name"] for op in plan["operations"])


@pytest.mark.parametrize("backend", ["sm80", "sm90"])
@pytest.mark.parametrize("name", ["resnet50", "resnext50_32x4d", "densenet121", "mobilenet_v2", "unet"])
def test_one_image_stays_in_channel_packs_from_the_first_layer_to_the_last(command, name, backend):
    kernels = kernels_of(command, name, 1, "--plan", "test", "--backend", backend)
    assert (kernels["pack_channels"], kernels["unpack_channels"]) == (1, 1)
    assert not kernels.keys() & {"batch_norm", "batch_norm_finish", "concat", "relu"}


@pytest.mark.parametrize(("name", "is_lengthened"), [("resnet18", True), ("resnet50", True), ("mobilenet_v2", False)])
def test_rows_get_a_pack_more_where_every_kernel_takes_that(command, name, is_lengthened):
    def arena(mini):
        return json.loads(command(*words(name), "--mini", mini).out)["arena_bytes"]

    assert arena(120) / arena(128) == pytest.approx(1 if is_lengthened else 120 / 128, abs=0.02)


@pytest.mark.parametrize("name", ["resnet18", "densenet121", "unet", "mobilenet_v2"])
def test_both_tensor_core_back_ends_take_the_same_fusions(command, name):
    def steps(backend):
        plan = json.loads(command(*words(name), "--backend", backend).out)
        return {kernel for op in plan["operations"] for kernel in (op["name"], *op["epilogue"])}

    assert steps("sm80") == steps("sm90") - {"fold_strips", "unfold_strips"}


def test_two_large_images_train_in_strips(command):
    kernels = kernels_of(command, "unet", 2)
    assert (kernels["fold_strips"], kernels["unfold_strips"]) == (2, 1)
    assert (kernels["batch_norm"], kernels["batch_norm_grad"], kernels["concat"]) == (18, 18, 0)
    for mini, backend in ((8, "sm80"), (2, "simt")):
        assert "fold_strips" not in kernels_of(command, "unet", mini, "--backend", backend)
    assert ("add_halo" in kernels, "add_halo" in kernels_of(command, "unet", 8)) == (True, False)


@pytest.mark.parametrize("mini", [71, 72, 200])
@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_a_ragged_minibatch_stays_in_strips_from_the_stem_to_the_last_pool(command, name, mini):
    plan, whole = (json.loads(command(*words(name), "--mini", each).out) for each in (mini, 256))
    edges = [op["name"] for op in plan["operations"] if "strips" in op["name"]]
    assert edges == ["pool_from_strips", "pool_grad_to_strips"]
    assert plan["flops"] / mini == pytest.approx(whole["flops"] / 256, rel=1e-3)


def test_both_passes_of_a_stem_take_a_tail_of_whole_packs_in_strips(command):
    def stem_bytes(mini):
        operations = json.loads(command(*words("resnet18"), "--mini", mini).out)["operations"]
        return [op["bytes"] for op in operations if op["name"].startswith("stem_")]

    growth = zip(*map(stem_bytes, (198, 199, 200)), strict=True)
    line_for_each_value = 3 * (224 // 7 + 7) * 224 * 128
    assert [(third - second) - (second - first) for first, second, third in growth] == [line_for_each_value] * 2


@pytest.mark.parametrize(
    ("name", "mini", "backend"), [("resnet18", 24, "sm90"), ("resnet18", 200, "sm80"), ("mobilenet_v2", 200, "sm90")]
)
def test_images_stay_plain_where_strips_would_not_gain(command, name, mini, backend):
    assert not [kernel for kernel in kernels_of(command, name, mini, "--backend", backend) if "strips" in kernel]


def test_three_images_take_the_strips_of_four(command):
    assert kernels_of(command, "resnet50", 3) == kernels_of(command, "resnet50", 4)


def test_the_table_shows_the_fusions_of_the_back_end(command, tiny):
    on_sm90, on_cpu = (command(*tiny, "--plan", "--backend", backend).out for backend in ("sm90", "cpu"))
    assert "conv_fprop > relu" in on_sm90
    assert "sgd_update_by_product" in on_sm90
    assert "sgd_update_by_product" not in on_cpu
    assert "128 cases on cpu in fp32" in on_cpu
    assert "update" not in command(*tiny, "--plan", "test").out


def test_a_plan_allocates_no_weights(command):
    Path("huge.cfg").write_text(TINY.replace("outputs=8", "outputs=16000000"))
    plan = command("describe", "--layer-def", "huge.cfg", "--data-dims", "2x6x6,1", "--plan", "--json")
    assert json.loads(plan.out)["bytes"] > 16_000_000 * 256 * 16


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--plan --backend sm70", "unknown back end 'sm70'"),
        ("--plan --backend sm90 --precision fp32", "sm90 cannot run fp32; use bf16"),
        ("--plan --mini 99999999", "a minibatch has from 1 to"),
        ("--mini 64", "--mini is for --plan"),
    ],
)
def test_a_plan_that_cannot_be_is_refused(refused, tiny, flags, message):
    assert message in refused(*tiny, *flags.split())


if __name__ == "__main__":
    for net in sorted(STEPS):
        step = json.loads(subprocess.check_output([sys.executable, "-m", "convnet", *words(net)]))
        inputs, mini, classes = STEPS[net][:3]
        print(f'    "{net}": ("{inputs}", {mini}, {classes}, {len(step["operations"])}, {step["bytes"]:_}),')
