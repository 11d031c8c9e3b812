"""Whole models through `backend="convnet"`, `convnet.explain`, DDP, and the plans that a region gets."""

import os
import random
import subprocess
import sys
import textwrap
from collections import Counter
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional

import convnet
from compiling import PYTORCHS_OWN_WARNINGS, agree, fresh_compiler, twins, weighted_sum  # noqa: F401
from convnet.interop.backend import notes
from launching import run, torchrun
from test_torch_zoo import SIDES, TIMM, TORCHVISION
from torch_models import Through, randomised, varied

pytestmark = PYTORCHS_OWN_WARNINGS

SWEEPS = bool(os.environ.get("CONVNET_TEST_ZOO"))
FLOAT32_CONSTANTS = 1e-6  # even in float64, the gradient of PyTorch's hardsigmoid has a sixth in float32
HYBRIDS = ["mobilevit_xxs", "coatnet_nano_rw_224", "levit_128s", "edgenext_xx_small"]


def step_on(x):
    def step(model):
        weighted_sum(y := model(x.clone())).backward()
        return y

    return step


@pytest.mark.parametrize("name", TORCHVISION if SWEEPS else ["mobilenet_v3_small"])
def test_a_torchvision_model_gives_pytorchs_gradients_on_our_kernels(name):
    models = pytest.importorskip("torchvision").models
    model = models.get_model(name, num_classes=10, **({"init_weights": False} if name == "googlenet" else {}))
    model, x = randomised(model).double(), varied((3, 64, 64), 3, torch.float64)
    agree(model, step_on(x), FLOAT32_CONSTANTS)
    assert convnet.explain(model, x).coverage >= 0.95


@pytest.mark.parametrize("name", [*TIMM, *HYBRIDS] if SWEEPS else ["test_nfnet"])
def test_a_timm_model_gives_pytorchs_gradients(name):
    side = 224 if name in HYBRIDS else SIDES.get(name, 96)
    model = randomised(pytest.importorskip("timm").create_model(name, num_classes=10)).double()
    regions = agree(model, step_on(x := varied((3, side, side), 2, torch.float64)), FLOAT32_CONSTANTS)
    if SWEEPS:
        print(f"\n{name}: {len(regions)} regions. {convnet.explain(model, x)}")


class Hybrid(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.GELU())
        self.attention = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.tail = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.AdaptiveAvgPool2d(1))

    def forward(self, x):
        x = self.stem(x)
        mixed = self.attention(x.flatten(2).mT).mT.reshape(x.shape)
        return self.tail(x + mixed).flatten(1)


def test_a_hybrid_with_attention_gives_pytorchs_gradients():
    assert len(agree(randomised(Hybrid()).double(), step_on(varied((3, 8, 8), 3, torch.float64)))) == 2


def test_explain_says_what_is_left_and_changes_nothing():
    model, x = Hybrid(), torch.randn(3, 3, 8, 8)
    state, generator = {name: value.clone() for name, value in model.state_dict().items()}, torch.get_rng_state()
    report = convnet.explain(model, x)
    assert report.our_flops == 2 * 3 * 16 * 8 * (27 + 72)
    assert report.flops == report.our_flops + sum(fallback.flops for fallback in report.fallbacks)
    assert report.coverage == report.our_flops / report.flops < 0.6
    assert report.regions == 2
    (attention,) = [each for each in report.fallbacks if each.operation == "scaled_dot_product_attention"]
    assert (attention.module, attention.flops) == ("attention.self_attn", 2 * 2 * 3 * 16 * 16 * 8)
    assert f"scaled_dot_product_attention in attention.self_attn ({attention.flops / report.flops:.1%}" in str(report)
    assert "other products" not in str(report)
    assert all(torch.equal(value, state[name]) for name, value in model.state_dict().items())
    assert torch.equal(generator, torch.get_rng_state())


@pytest.mark.parametrize("how", ["method", "function"])
def test_explain_takes_a_compiled_model_and_counts_what_dynamo_keeps_back(how):
    hidden = torch.compiler.disable(functional.conv2d)
    model = Through(lambda self, x: hidden(self.conv(x), self.conv.weight), conv=nn.Conv2d(4, 4, 1))
    compiled = model.compile(backend="eager") or model if how == "method" else torch.compile(model, backend="eager")
    report = convnet.explain(compiled, torch.randn(2, 4, 3, 3))
    assert report.coverage == 0.5
    assert [(each.operation, each.flops) for each in report.fallbacks] == [("other products", report.flops // 2)]


def test_explain_names_a_lazy_module():
    with pytest.raises(convnet.ConfigError, match=r"'0.weight' has no values yet"):
        convnet.explain(torch.nn.Sequential(torch.nn.LazyBatchNorm2d()), torch.ones(2, 3, 4, 4))


def test_explain_refuses_what_is_no_model():
    with pytest.raises(convnet.ConfigError, match="not str"):
        convnet.explain("resnet18", torch.zeros(1))


def random_forward(rng):
    """Source code that mixes what we run with what we do not, through views and writes in place."""
    steps = [
        *("{new} = self.conv({a} * 1)", "{new} = self.norm({a} * 1)", "{new} = {a} + {b}", "{new} = {a}.sort(1)[0]"),
        *("{new} = {a}.mT", "{new} = {a}[:, :]", "{new} = {a}.flatten(2).unflatten(2, (4, 4))", "{new} = {a}.detach()"),
        *(
            "{new} = {a}.contiguous()",
            "{new} = functional.dropout({a}, 0.3)",
            "{new} = functional.dropout({a}, 0, False)",
        ),
        *("{new} = torch.cat({a}.chunk(2, 1)[::-1], 1)", "{new} = self.conv({a} * 1)", "{new} = {a}.double()"),
        *("{a}.mul_(0.5)", "{a}.add_({b} * 1)", "{a}[:, :2] = 0.5", "{a}[:, 1:].mul_(2)", "{new} = {a}.add_(1)"),
    ]
    names, lines = ["x", "y"], ["def forward(self, x):", "y = self.conv(x * 1)"]
    for i in range(12):
        step = rng.choice(steps)
        lines.append(step.format(new=f"v{i}", a=rng.choice(names[-3:]), b=rng.choice(names)))
        names += [f"v{i}"] * ("{new}" in step)
    ends = rng.sample(names, 2)
    return "\n    ".join([*lines, f"return self.conv({names[-1]} * 1), y + 1, {ends[0]}, {ends[1]}"])


@pytest.mark.parametrize("seed", range(400 if SWEEPS else 10))
def test_views_and_writes_in_place_keep_their_meaning(seed):
    print(source := random_forward(random.Random(seed)))
    exec(source, scope := {"torch": torch, "functional": functional})
    model = randomised(Through(scope["forward"], conv=nn.Conv2d(4, 4, 3, padding=1), norm=nn.BatchNorm2d(4))).double()
    images = varied((4, 4, 4), 2, torch.float64)

    def step(model):
        outputs = model(x := images.clone())
        weighted_sum(outputs).backward()
        outputs[-1].detach().add_(1)  # whatever shares its memory in PyTorch must do so here
        return outputs, x

    try:
        agree(model, step)
    except torch._dynamo.exc.TorchRuntimeError:
        pytest.skip("Dynamo itself cannot follow this, and so never calls a back end")


def test_a_region_is_fused_as_a_training_step_is():
    """ResNet-50's first stage, on sm90. Only the edges differ."""
    resnet = pytest.importorskip("torchvision").models.resnet
    model = resnet.ResNet(resnet.Bottleneck, [2, 1, 1, 1], num_classes=8)
    model.layer2 = model.layer3 = model.layer4 = nn.Identity()
    model.fc = nn.Linear(256, 8)
    cases, shape = 64, (3, 112, 112)
    net = convnet.from_torch(model, shape, device="cpu", batch_size=cases)
    theirs, _ = net._core.graph.plan("sm90", "bf16", cases, True, convnet._core.Fusion.ALL_BUT_UPDATES)
    with notes.listening() as heard, torch.autocast("cpu"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(convnet._core.Subnet, "run", lambda *_: None)
        twins(model)[0](torch.empty(cases, *shape))
    ((_, region),) = heard[0].regions
    (passes,) = region.passes.values()
    ours, _ = passes.ports.plan(region.graph, "sm90", "bf16")

    def kernels(ops):
        wanted = [op for op in ops if any(word in op["name"] for word in ("conv", "norm", "pool", "relu", "flip"))]
        return Counter((op["name"], *op["prologue"], *op["epilogue"], op["bytes"]) for op in wanted)

    assert kernels(ours) == kernels(theirs)
    assert any("gram" in name for name, *_ in kernels(ours))
    assert len(ours) < len(theirs)


def test_the_entry_point_needs_no_import_and_our_import_needs_no_torch(tmp_path):
    project = (Path(__file__).parents[2] / "pyproject.toml").read_text()
    entry = project.partition("[project.entry-points.torch_dynamo_backends]\n")[2].partition("\n")[0].replace('"', "")
    (installed := tmp_path / "stand_in-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: stand-in\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(f"[torch_dynamo_backends]\n{entry}\n")
    script = """
        import sys, convnet
        assert "torch" not in sys.modules
        import torch
        model = torch.nn.Conv2d(1, 1, 1)
        print(type(torch.compile(model, backend="convnet")(torch.ones(1, 1, 2, 2)).grad_fn).__name__)
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True, timeout=200)
    assert done.stdout.split() == ["_CallBackward"], done.stderr


def test_ddp_trains_as_in_pytorch_whichever_wraps_the_other():
    done = run(*torchrun(2), Path(__file__).with_name("ddp_job.py"))
    assert done.stdout.count("agreed") == 2
