"""The fusions that need large images, in whole nets: their gradients are as close to fp32's as the unfused ones."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import convnet


class Config:
    def __init__(self):
        self.sections = ["[net]\nversion=3", "[DEFAULT]\nepsW=1\nepsB=1\nmomW=0\nmomB=0\nwc=0\ninit=he\nbiases=false"]
        self.sections += ["[images]\ntype=data\ndataIdx=0", "[labels]\ntype=data\ndataIdx=1"]

    def add(self, kind, inputs, **keys):
        name = f"{kind}{len(self.sections)}"
        lines = [f"{key}={value}" for key, value in keys.items() if value is not None]
        self.sections.append("\n".join([f"[{name}]", f"type={kind}", f"inputs={inputs}", *lines]))
        return name

    def block(self, x, filters, side, neuron="relu", stride=1, groups=1, **keys):
        window = {"filterSize": side, "padding": side // 2, "stride": stride}
        x = self.add("conv", x, filters=filters // groups, groups=groups, **window, **keys)
        return self.add("batchnorm", x, neuron=neuron)

    def write(self, x):
        scores = self.add("fc", self.add("pool", x, pool="avg", sizeX=0), outputs=10, biases="true")
        self.add("cost.logreg", "labels," + self.add("softmax", scores))
        Path("net.cfg").write_text("\n".join(self.sections))


def bottlenecks(**last_conv):
    net = Config()
    x = net.add("pool", net.block("images", 24, 5), pool="max", sizeX=3, stride=2, padding=1)
    for i in range(3):
        y = net.block(net.block(net.block(x, 20, 1), 20, 3, groups=5 if i else 1), 150, 1, None, **last_conv)
        x = net.add("eltsum", f"{y},{net.block(x, 150, 1, None) if i == 0 else x}", neuron="relu")
    net.write(x)


def inverted_residuals():
    net = Config()
    x = net.block("images", 12, 3, stride=2)
    for side, stride, neuron in [(3, 1, "brelu[6]"), (5, 1, "silu"), (3, 2, "hardswish"), (5, 2, "relu")]:
        y = net.block(net.block(net.block(x, 42, 1, neuron), 42, side, neuron, stride, groups=42), 12, 1, None)
        x = net.add("eltsum", f"{y},{x}") if stride == 1 else y
    net.write(x)


def gated_blocks():
    """Squeeze-excite, a ConvNeXt block and a U-Net's way up."""
    net = Config()
    x = net.block("images", 20, 3, stride=2)
    for neuron in ("silu", "hardswish", "relu"):
        y = net.block(net.block(x, 44, 1, neuron), 44, 3, neuron, groups=44)
        gate = net.add("fc", net.add("pool", y, pool="avg", sizeX=0), outputs=44, biases="true", neuron="logistic")
        y = net.block(net.add("eltprod", f"{y},{gate}"), 20, 1, None)
        x = net.add("eltsum", f"{net.add('droppath', y, keep=0.8)},{x}")
    y = net.add("layernorm", net.add("conv", x, filters=1, groups=20, filterSize=7, padding=3, biases="true"))
    y = net.add("conv", y, filters=90, filterSize=1, biases="true", neuron="gelu")
    y = net.add("scale", net.add("conv", net.add("grn", y), filters=20, filterSize=1, biases="true"))
    x = net.add("eltsum", f"{net.add('droppath', y, keep=0.8)},{x}")
    net.write(net.add("convtranspose", x, filters=12, filterSize=2, stride=2, biases="true"))


def dense_block():
    net = Config()
    x = net.block("images", 30, 3, None, stride=2)
    for neuron in ("relu", "relu", "silu", "brelu[6]"):
        y = net.block(net.add("batchnorm", x, neuron=neuron), 26, 1)
        x = net.add("concat", f"{x},{net.add('conv', y, filters=10, filterSize=3, padding=1)}")
    net.write(x)


def assorted_1x1_layers():
    """With biases and masks, stored statistics, frozen weights, a norm that has two readers, and a strided shortcut."""
    net = Config()
    x = net.add("conv", "images", filters=12, filterSize=3, padding=1, stride=2, biases="true", neuron="relu")
    x = net.add("conv", x, filters=70, filterSize=1, biases="true", neuron="relu")
    x = net.add("batchnorm", net.add("conv", x, filters=24, filterSize=1), neuron="relu", stored="true")
    x = net.block(net.block(net.block(x, 20, 1), 18, 1, epsW=0), 16, 1)
    x = net.add("eltsum", f"{net.block(x, 16, 1, None)},{net.block(x, 16, 1, None)}", neuron="relu")
    y = net.block(net.block(x, 14, 1), 22, 3, None, stride=2)
    net.write(net.add("eltsum", f"{y},{net.block(x, 22, 1, None, stride=2)}", neuron="relu"))


def stem():
    net = Config()
    x = net.add("pool", net.block("images", 70, 7, stride=2), pool="max", sizeX=3, stride=2, padding=1)
    net.write(net.add("eltsum", f"{net.block(x, 70, 3, None)},{x}", neuron="relu"))


def shortcut():
    net = Config()
    x = net.block("images", 8, 3)
    net.write(net.add("eltsum", f"{net.block(x, 26, 3, None)},{net.block(x, 26, 1, None)}", neuron="relu"))


def pooled():
    net = Config()
    x = net.add("conv", "images", filters=20, filterSize=5, padding=1, biases="true", neuron="relu")
    net.write(net.block(net.add("pool", x, pool="max", sizeX=2, stride=2), 20, 3))


NETS = {
    "stem": (stem, ["stem_fprop", "stem_wgrad"]),
    "shortcut": (shortcut, ["conv_fprop sums", "batch_norm_finish", "batch_norm add relu"]),
    "pooled": (pooled, ["conv_pool_fprop relu", "pooled_wgrad"]),
    "gated": (
        gated_blocks,
        ["normalise silu broadcast_sum", "normalise hardswish broadcast_multiply", "rescale add", "conv_fprop gelu"],
    ),
    "bottlenecks": (
        bottlenecks,
        [
            "gram_norm_grads",
            "pool_and_norm_grad",
            "conv1x1_grad accumulate sign_mask",
            "conv_fprop sums",
            "pick_weights",
        ],
    ),
    "dense": (dense_block, ["normalise silu conv1x1_fprop", "normalise relu conv1x1_grad add", "batch_norm_sums"]),
    "assorted": (
        assorted_1x1_layers,
        ["conv1x1_grad relu_grad", "conv_dgrad norm_grad_sums", "conv_dgrad accumulate sign_mask"],
    ),
    "frozen": (lambda: bottlenecks(epsW=0), ["gram_norm_grads"]),
    "inverted": (
        inverted_residuals,
        ["normalise brelu depthwise_fprop", "normalise silu depthwise_grad norm_grad_sums", "conv_fprop sums"],
    ),
}
IMAGE, CASES = (3, 62, 58), (96, 99)


@pytest.mark.parametrize("cases", CASES)
@pytest.mark.parametrize("name", NETS)
def test_the_fusions_are_in_the_plan(command, name, cases):
    write, wanted = NETS[name]
    write()
    plan = command(
        "describe", "--layer-def", "net.cfg", "--data-dims", "3x62x58,1", "--mini", cases, "--plan", "--json"
    )
    kernels = [" ".join([*op["prologue"], op["name"], *op["epilogue"]]) for op in json.loads(plan.out)["operations"]]
    assert [each for each in wanted if not any(kernel.startswith(each) for kernel in kernels)] == []


def changes(device, cases, seed, **options):
    """Of one step at a rate of 1, which are the gradients, and for the statistics a tenth of the batch's."""
    random = np.random.default_rng(seed)
    labels = random.integers(10, size=cases)
    images = random.normal(size=(cases, *IMAGE)) + random.normal(size=(10, 3, 1, 1))[labels]
    net = convnet.Net("net.cfg", inputs=[IMAGE, 1], batch_size=cases, device=device, **options)
    before = net.state_dict()
    for name, values in before.items():
        if name.endswith((".scales", ".biases")):
            values[:] = random.normal(size=values.shape) * (1 if name.endswith(".scales") else 0.3)
    net.load_state_dict(before)
    net.train_step([images.astype(np.float32), labels])
    return {name: (after - before[name]).astype(np.float64) for name, after in net.state_dict().items()}


@pytest.mark.parametrize("backend", ["auto", "sm80"])
@pytest.mark.parametrize("cases", CASES)
@pytest.mark.parametrize("name", NETS)
def test_fused_gradients_are_as_close_to_fp32_as_unfused_ones(gpu, name, cases, backend):
    NETS[name][0]()

    def gradients(**options):
        steps = [changes(gpu, cases, seed, **options) for seed in range(6)]
        return {key: np.stack([step[key] for step in steps]) for key in steps[0]}

    exact, plain = gradients(precision="fp32", fuse=False), gradients(backend=backend, fuse=False)
    fused, again = gradients(backend=backend), gradients(backend=backend)
    assert all(np.array_equal(fused[key], again[key]) for key in fused)

    def error(found, keys):
        return np.sqrt(sum(np.sum((found[key] - exact[key]) ** 2) for key in keys))

    # Each error is a draw of rounding noise. That of a few dozen numbers can be some times another, and they can make
    # up most of one step's total. So there are several steps.
    for key in exact:
        assert error(fused, [key]) <= 3 * error(plain, [key]) + 2**-9 * np.linalg.norm(exact[key]), key
    assert error(fused, exact) <= 1.25 * error(plain, exact)


def test_a_dense_blocks_norms_sum_only_the_new_channels(command):
    dense_block()
    words = "describe --layer-def net.cfg --data-dims 3x62x58,1 --mini 96 --plan --json"
    plan = json.loads(command(*words.split()).out)["operations"]
    channel_bytes = 31 * 29 * 96 * 2
    assert [op["bytes"] // channel_bytes for op in plan if op["name"] == "batch_norm_sums"] == [30, 10, 10, 10]


@pytest.mark.parametrize("backend", ["auto", "sm80"])
def test_folded_batch_norms_predict_as_close_to_fp32_as_separate_ones(gpu, backend):
    bottlenecks()
    random = np.random.default_rng(0)
    images = random.normal(size=(5, *IMAGE)).astype(np.float32)
    weights = convnet.Net("net.cfg", inputs=[IMAGE, 1], device="cpu").state_dict()
    for name, values in weights.items():
        if name.endswith((".scales", ".variances")):
            values[:] = random.uniform(0.5, 1.5, size=values.shape)
        if name.endswith((".biases", ".means")):
            values[:] = random.normal(size=values.shape) * 0.3

    def logits(**options):
        net = convnet.Net("net.cfg", inputs=[IMAGE, 1], device=gpu, **options)
        net.load_state_dict(weights)
        return net.logits(images).astype(np.float64)

    exact = logits(precision="fp32")
    folded, separate = (np.linalg.norm(logits(backend=backend, fuse=fuse) - exact) for fuse in (True, False))
    assert folded <= 1.5 * separate <= 0.03 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("name", "side", "labels", "cases"),
    [("resnet50", 224, 1, 71), ("resnet50", 224, 1, 72), ("unet", 256, (1, 256, 256), 16)],
)
def test_steps_in_strips_are_as_close_to_fp32_as_unfused_ones(gpu, name, side, labels, cases):
    """test_plans.py shows that sm90 takes strips for these."""
    random = np.random.default_rng(0)
    images = random.normal(size=(cases, 3, side // 16, side // 16)).astype(np.float32).repeat(16, 2).repeat(16, 3)
    answers = np.arange(cases) % 2 if labels == 1 else (images[:, :1] > 0).astype(np.int64)

    def change(**options):
        sgd = {"*.optW": "sgd", "*.optB": "sgd", "*.epsW": 1, "*.epsB": 1, "*.wc": 0}
        net = convnet.Net(
            name, inputs=[(3, side, side), labels], classes=2, batch_size=cases, device=gpu, overrides=sgd, **options
        )
        before = net.state_dict()
        for key in before:
            if key.endswith("bn3.scales"):
                before[key][:] = 0.2
        net.load_state_dict(before)
        net.train_step([images, answers], progress=0.5)
        return {key: (after - before[key]).astype(np.float64) for key, after in net.state_dict().items()}

    exact, plain, fused = change(precision="fp32"), change(fuse=False), change()
    for key, want in exact.items():
        assert np.linalg.norm(want) > 0, key
        rounding = np.linalg.norm(plain[key] - want)
        assert np.linalg.norm(fused[key] - want) <= 3 * rounding + 2**-7 * np.linalg.norm(want), key


def two_branches():
    net = Config()
    x = net.block("images", 3, 3)
    net.write(net.add("concat", f"{net.block(x, 2, 3)},{net.block(x, 2, 3)}"))


def test_a_side_branch_takes_its_norm_along(command):
    two_branches()
    words = "describe --layer-def net.cfg --data-dims 3x384x384,1 --mini 16 --plan --json"
    plan = json.loads(command(*words.split()).out)["operations"]
    assert [op["name"] for op in plan if op["stream"] == "branches"] == ["conv_fprop", "batch_norm"]


def test_two_norms_that_each_need_the_whole_gpu_can_run_side_by_side(gpu):
    two_branches()
    random = np.random.default_rng(0)
    data = [random.normal(size=(16, 3, 384, 384)).astype(np.float32), random.integers(10, size=16)]

    def variances(**options):
        still = {"*.epsW": 1e-9, "*.epsB": 1e-9}
        net = convnet.Net("net.cfg", inputs=[(3, 384, 384), 1], batch_size=16, device=gpu, overrides=still, **options)
        for _ in range(20):
            net.train_step(data)
        return np.vstack([values for name, values in net.state_dict().items() if name.endswith(".variances")])

    np.testing.assert_allclose(variances(), variances(fuse=False), rtol=0.01)


def test_an_answer_depends_neither_on_the_minibatch_nor_on_the_place_in_it(gpu):
    images = np.random.default_rng(0).normal(size=(256, 3, 14, 14)).astype(np.float32).repeat(16, 2).repeat(16, 3)

    def logits(cases, order, **options):
        net = convnet.Net("resnet18", inputs=[(3, 224, 224), 1], classes=100, batch_size=cases, device=gpu, **options)
        return net.logits(images[order]).astype(np.float64)

    exact = logits(256, np.arange(256), precision="fp32")
    rounding = np.linalg.norm(logits(256, np.arange(256)) - exact, axis=1).max()
    apart = np.linalg.norm(exact[:, None] - exact, axis=2)[~np.eye(256, dtype=bool)]
    assert apart.min() > 4 * rounding  # so another case's answer would fail
    for cases in (1, 3, 8, 37, 72, 200, 256):
        order = np.random.default_rng(cases).permutation(256)[: 2 * cases]
        assert np.linalg.norm(logits(cases, order) - exact[order], axis=1).max() <= 2 * rounding, cases


def test_resnet50s_gradients_are_as_close_to_fp32_as_those_of_pytorchs_autocast(gpu):
    torch, torchvision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
    torch.manual_seed(0)
    model = torchvision.models.resnet50(num_classes=10)
    for name, values in model.named_parameters():
        if name.endswith("bn3.weight"):
            values.data.fill_(0.2)  # at 1, an untrained net's gradients are nearly all rounding noise
    safetensors.numpy.save_file(
        {name: each.numpy() for name, each in model.state_dict().items()}, "weights.safetensors"
    )
    coarse = torch.randn(64, 3, 14, 14)
    images, labels = torch.nn.functional.interpolate(coarse, 224, mode="bilinear"), torch.arange(64) % 10

    def theirs(narrow):
        model.to(gpu).zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=narrow), torch.backends.cudnn.flags(True, allow_tf32=False):
            torch.nn.functional.cross_entropy(model(images.to(gpu)), labels.to(gpu)).backward()
        return torch.cat([each.grad.ravel() for each in model.parameters()]).cpu().numpy()

    def ours(precision):
        net = convnet.Net(
            "net.cfg", inputs=[(3, 224, 224), 1], classes=10, batch_size=64, device=gpu, precision=precision
        )
        convnet.init_from(net, "weights.safetensors")
        before = net.state_dict()
        net.train_step([images.numpy(), labels.numpy()])
        learnt = {
            name: after for name, after in net.state_dict().items() if not name.endswith((".means", ".variances"))
        }
        return np.concatenate([(after - before[name]).ravel() for name, after in learnt.items()])

    shipped = (Path(convnet.__file__).parent / "nets/resnet50.cfg").read_text()
    Path("net.cfg").write_text(
        re.sub(r"(?m)^wc=.*", "wc=0\nmomW=0\nmomB=0", re.sub(r"(?m)^(eps[WB])=.*", r"\1=1", shipped))
    )
    our_exact, their_exact = ours("fp32"), theirs(False)
    assert np.linalg.norm(our_exact) == pytest.approx(np.linalg.norm(their_exact), rel=0.01)
    our_error, their_error = np.linalg.norm(ours("bf16") - our_exact), np.linalg.norm(theirs(True) - their_exact)
    assert our_error <= 1.1 * their_error
