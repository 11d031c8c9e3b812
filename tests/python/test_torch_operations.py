"""Each rule of the translation from PyTorch: its outputs and gradients, or its refusal."""

import copy
import random

import numpy as np
import pytest

import convnet

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional as fn  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from torch_models import Through, assert_trains_alike, randomised, varied  # noqa: E402

SHAPE = (4, 6, 5)


def last(x):
    return x.permute(0, 2, 3, 1)


def positive(x):
    return x * x + 0.5


def in_place(x):
    y = x * 2
    y += x
    return fn.relu(y.mul_(3).flatten(1).sub_(1), inplace=True)


def response_norm(model, x):
    norms = last(x).norm(p=2, dim=(1, 2), keepdim=True)
    return model.a * (last(x) * (norms / (norms.mean(-1, keepdim=True) + 0.01))) + model.b + last(x)


# Each takes 4x6x5. One trace serves a whole group, whose results are joined.
GROUPS = {
    "convolutions": [
        nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 0), groups=2, bias=False),
        nn.Conv2d(4, 4, 3, padding=(2, 1), dilation=(2, 1), groups=4),
        nn.Conv2d(4, 3, (2, 3), padding="same", dilation=(1, 2)),
        nn.Conv2d(4, 3, 3, padding="valid"),
        nn.Conv2d(4, 3, 3, padding=1, padding_mode="reflect"),
        nn.Conv2d(4, 3, 3, padding=2, padding_mode="replicate"),
        nn.Sequential(nn.ZeroPad2d((0, 1, 2, 0)), nn.Conv2d(4, 3, 3, 2, 1)),
        nn.Sequential(nn.ZeroPad2d((1, 1, 1, 0)), nn.Conv2d(4, 3, 2)),
        nn.Sequential(nn.ConstantPad2d(1, 0.5), nn.Conv2d(4, 3, 3)),
        nn.ConvTranspose2d(4, 6, (3, 2), (2, 3), (1, 0), (1, 2), groups=2),
        nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 3, 3, 2, 1), nn.ConvTranspose1d(3, 2, 3, 2)),
        nn.Sequential(nn.Flatten(), nn.Linear(120, 6), nn.Unflatten(1, (6, 1, 1)), nn.Conv2d(6, 2, 3, padding=1)),
        Through(lambda m, x: torch.convolution(x, m.w, None, [1, 1], [0, 1], [1, 1], False, [0, 0], 1), w=(2, 4, 3, 3)),
    ],
    "products": [
        nn.Linear(5, 3),
        Through(lambda m, x: m.fc(last(x)).permute(0, 3, 1, 2), fc=nn.Linear(4, 7, bias=False)),
        Through(lambda m, x: m.fc(last(x).flatten(1)), fc=nn.Linear(120, 3)),
        Through(lambda m, x: m.fc(x.flatten(2).transpose(1, 2)), fc=nn.Linear(4, 3)),
        Through(lambda m, x: x.flatten(1) @ m.w, w=(120, 3)),
        Through(lambda m, x: last(x) @ m.w.t(), w=(3, 4)),
        Through(lambda m, x: x.flatten(2) @ x.flatten(2).mean(1).softmax(1).unsqueeze(2)),
        Through(lambda m, x: fn.linear(x, m.w[:2]) * fn.linear(x, m.w[2:]), w=(4, 5)),
        Through(lambda m, x: m.conv(m.conv(x).tanh()), conv=nn.Conv2d(4, 4, 3, bias=False)),
    ],
    "norms": [
        nn.BatchNorm2d(4, eps=0.01, momentum=0.3),
        nn.BatchNorm2d(4, affine=False),
        nn.BatchNorm2d(4).eval(),
        nn.Sequential(nn.Flatten(), nn.BatchNorm1d(120)),
        nn.Sequential(nn.Flatten(1, 2), nn.BatchNorm1d(24)),
        nn.GroupNorm(2, 4),
        nn.GroupNorm(1, 4, affine=False),
        nn.InstanceNorm2d(4, affine=True),
        nn.InstanceNorm2d(4, track_running_stats=True).eval(),
        nn.LayerNorm(5, eps=0.1),
        nn.LayerNorm((4, 6, 5)),
        nn.LayerNorm((6, 5), bias=False),
        nn.LayerNorm(5, elementwise_affine=False),
        nn.RMSNorm(5, eps=0.01),
        nn.LocalResponseNorm(3, alpha=0.5),
        Through(lambda m, x: m.norm(last(x)).permute(0, 3, 1, 2), norm=nn.LayerNorm(4)),
        fn.normalize,
        Through(response_norm, a=(1, 1, 1, 4), b=(4,)),
    ],
    "neurons": [
        *(nn.ReLU(), nn.ReLU6(), nn.Sigmoid(), nn.Tanh(), nn.SiLU(), nn.Mish(), nn.Hardswish(), nn.Hardsigmoid()),
        *(nn.GELU(), nn.GELU("tanh"), nn.LeakyReLU(0.2), nn.PReLU(), nn.PReLU(4), nn.Hardtanh(-0.5, 0.7)),
        *(nn.ELU(0.7), nn.SELU(), nn.CELU(1.5), nn.Softmax(1), nn.Softmax(2), nn.Softmax(-1), nn.Dropout().eval()),
        *(torch.abs, torch.square, torch.neg, in_place, nn.Softplus(), nn.Softplus(2, 30)),
        lambda x: positive(x).sqrt() + positive(x).rsqrt() + positive(x).log() + positive(x).log1p(),
        lambda x: x**3 + x**2 + x**1 + x**0 + positive(x) ** -1.5 + positive(x).reciprocal(),
        lambda x: x.clamp(min=0.2) + x.clamp(max=0.3) + x.clamp(0, 1) + x.clamp_min(0) + x.clip(-1, 0),
        lambda x: x * x.sigmoid() + fn.hardsigmoid(x) * x + fn.relu6(x * 3 + 3) / 6,
    ],
    "arithmetic": [
        lambda x: torch.add(x, x.tanh(), alpha=2) - x.sigmoid() + (1 - x) * 2 + (x - 3) / 4 + 2 / positive(x),
        lambda x: x / positive(x.tanh()) + x * x + torch.maximum(x, x.tanh()) + torch.min(x, -x.sigmoid()),
        lambda x: torch.max(x, x.relu()) + 2 * torch.minimum(x, -fn.max_pool2d(-x, 3, 1, 1)),  # which have ties
        lambda x: x * x.mean((2, 3), keepdim=True) + x.mean(1, keepdim=True) * x + x * x.mean((1, 2, 3), keepdim=True),
        lambda x: x * x.mean(2, keepdim=True) + x * x.mean(3, keepdim=True) + x * x.mean((1, 2), keepdim=True),
        lambda x: x.mean(2, keepdim=True) * x.mean(3, keepdim=True) + x.mean(1, keepdim=True),
        lambda x: x / fn.avg_pool2d(x.new_ones(1, 1, 6, 5), 3, 1, 1) + x.new_full((5,), 2) + x.new_zeros(1),
        lambda x: x - torch.tensor([0.5, 1, 2, 3]).view(4, 1, 1) * x.new_tensor([2.0]),
        lambda x: x.mean(2, keepdim=True) - x.mean(3, keepdim=True),
        lambda x: x[..., :5, :] + x[..., 1:, :].transpose(2, 3) * x[..., :5, :],
        lambda x: last(x) * last(x).mean(3, keepdim=True) + last(x).mean((1, 2), keepdim=True),
        Through(lambda m, x: x * m.a.view(1, -1, 1, 1) + m.b[:, None, None] - m.c, a=(4,), b=(4,), c=(5,)),
        Through(lambda m, x: (m.a - x) / m.b + m.c * x + m.d, a=(4, 6, 5), b=(6, 1), c=(), d=(1,)),
        Through(lambda m, x: last(x) * m.a + x.mean(1).unsqueeze(3) * m.b, a=(4,), b=(6, 1, 4)),
        Through(lambda m, x: torch.addcmul(m.a, m.b, x, value=2) + torch.max(x, m.c), a=(4, 1, 1), b=(5,), c=(4, 1, 1)),
    ],
    "constants": [
        lambda x: torch.max(x, torch.zeros_like(x)) + (torch.ones_like(x) - x) * torch.full_like(x, 2),
        lambda x: torch.zeros_like(x).add_(x).add_(x.tanh()),
        lambda x: torch.cat([x, x.new_zeros(len(x), 2, 6, 5), x.new_zeros(0)], 1),
        lambda x: torch.cat([torch.linspace(-1, 1, 5).type_as(x).expand(len(x), 4, 1, 5), x], 2),
        Through(lambda m, x: x * m.a.expand_as(x) + m.b.repeat(len(x), 1, 1, 1), a=(4, 1, 1), b=(1, 4, 6, 5)),
        Through(lambda m, x: torch.cat([m.a.expand(len(x), -1, -1), last(x).flatten(1, 2)], 1), a=(1, 1, 4)),
    ],
    "reductions": [
        lambda x: x.sum(1) + x.mean(1) + x.amax(1) + x.amin(1) + x.max(1)[0] + x.min(dim=1).values,
        lambda x: x.sum(2) + x.amax(2) + x.mean(-2),
        lambda x: x.sum((1, 3)) + x.mean((3, 1)),
        lambda x: x.flatten(1).sum(1) + x.flatten(1).unflatten(1, (20, 6)).sum(1).mean(1),
        lambda x: last(x).mean((1, 2)) + x.norm(dim=(2, 3)) + x.norm(p=1, dim=(2, 3)) + (x * 0).norm(dim=(2, 3)),
        lambda x: x.var(1) + x.std(1, unbiased=False) + x.var(1, correction=2) + torch.mul(*torch.var_mean(x, 1)),
    ],
    "views": [
        lambda x: x.view(-1, 2, 2, 6, 5).transpose(1, 2).contiguous().view(-1, 4, 6, 5).tanh(),
        lambda x: x.reshape(-1, 2, 2, 3, 2, 5).permute(0, 5, 2, 4, 1, 3),
        lambda x: torch.cat([x, x], 3).reshape(-1, 2, 2, 3, 2, 5, 2).permute(0, 1, 6, 3, 5, 2, 4),
        lambda x: last(x).reshape(-1, 8, 15).softmax(1) + x.movedim(1, 3).swapaxes(1, 2).reshape(-1, 8, 15),
        lambda x: x[:, 1:3, 2:, :-1] + x[:, ::2, 1:5, 1:],
        lambda x: x[:, :, ::2, 1::3] + x[:, :, 1::2, ::4],
        lambda x: x[:, -1] + last(x)[..., 0] + x.narrow(1, -2, 1).squeeze(1) + x.unbind(1)[1],
        lambda x: torch.cat([*x.split([1, 3], 1)[::-1], *x.chunk(3, 1)], 1),
        lambda x: torch.cat(x.split(2, 3)[::-1], -1) + torch.cat(x.chunk(2, 2)[::-1], 2),
        lambda x: torch.cat([last(x), last(x).tanh()], 3) + torch.cat([last(x), x.reshape(-1, 6, 5, 4)], 3),
        lambda x: torch.stack([x, x.tanh()], 1).sum(1) + torch.stack([x, x.tanh()], -1).amax(-1),
        lambda x: x[:, :1].expand(-1, 3, -1, -1).tanh() + x[:, :3, :1, :1].expand_as(x[:, :3]),
        *(nn.PixelShuffle(2), nn.ChannelShuffle(2), lambda x: fn.pixel_unshuffle(x[..., :4], 2)),
        lambda x: x.repeat(1, 2, 1, 3) + x.tile(3).repeat_interleave(2, 1),
        lambda x: x.roll((1, -2, 5), (1, 2, 3)),
        lambda x: x.clone().to(x.dtype).type_as(x).contiguous(memory_format=torch.channels_last),
    ],
    "windows": [
        *(nn.MaxPool2d(3, 2, 1), nn.MaxPool2d(2, ceil_mode=True), nn.MaxPool2d((3, 2), (1, 2), (1, 0))),
        *(nn.MaxPool2d(2, 2, 1, ceil_mode=True), nn.MaxPool2d((6, 5)), nn.AvgPool2d(2), nn.AvgPool2d(3, 2, 1)),
        *(nn.AvgPool2d(3, 2, 1, ceil_mode=True), nn.AvgPool2d(3, 2, 1, True, False), nn.AvgPool2d(2, ceil_mode=True)),
        *(nn.AvgPool2d(3, 2, 1, True, divisor_override=2), nn.AvgPool2d((6, 1))),
        *(nn.AdaptiveAvgPool2d(1), nn.AdaptiveAvgPool2d((4, 3)), nn.AdaptiveAvgPool2d((None, 1))),
        *(nn.AdaptiveMaxPool2d(1), nn.AdaptiveMaxPool2d((4, 7)), nn.AdaptiveAvgPool2d((6, 5))),
        nn.Sequential(nn.Flatten(2), nn.MaxPool1d(3, 2, 1), nn.AvgPool1d(2), nn.AdaptiveAvgPool1d(3)),
        lambda x: fn.max_pool2d(fn.pad(x, (1, 1, 0, 1), value=-torch.inf), 3, 2),
        lambda x: fn.max_pool2d(fn.pad(x, (0, 2, 3, 0), value=-torch.inf), 4, 1),
        lambda x: fn.max_pool2d(fn.pad(x, (0, 1, 0, 1)), 3, 2),
        lambda x: fn.pad(x, (-1, 2, 1, -2, 1, 2), value=0.5),
        lambda x: fn.pad(x.flatten(2), (2, 1), mode="reflect"),
        lambda x: fn.pad(x.flatten(1), (2, 1)),
        *(nn.Upsample(scale_factor=2), nn.Upsample((7, 3)), nn.Upsample(scale_factor=(1.3, 2.5), mode="bilinear")),
        nn.Upsample((9, 4), mode="bilinear", align_corners=True),
        nn.Sequential(nn.Flatten(2), nn.Upsample(scale_factor=1.5, mode="linear")),
    ],
}


def side_by_side(parts):
    """After a convolution, whose gradient then passes through them all."""
    modules = [
        copy.deepcopy(part) if isinstance(part, nn.Module) else Through(lambda _, x, f=part: f(x)) for part in parts
    ]

    def forward(model, x):
        x = model.below(x)
        return torch.cat([part(x).reshape(len(x), -1) for part in model.parts], 1)

    return Through(forward, below=nn.Conv2d(4, 4, 1), parts=nn.ModuleList(modules))


@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
@pytest.mark.parametrize("group", GROUPS)
def test_operations_train_as_in_pytorch(group):
    assert_trains_alike(side_by_side(GROUPS[group]), SHAPE)


@pytest.mark.parametrize("group", GROUPS)
def test_operations_hold_in_bf16(group, device):
    torch.manual_seed(0)
    exact = convnet.from_torch(randomised(side_by_side(GROUPS[group])), SHAPE, device="cpu", task="regress")
    exact.save("net.safetensors")
    rounded, x = convnet.load("net.safetensors", device, "bf16"), varied(SHAPE, 32).numpy()
    outputs, before = exact.logits(x), exact.state_dict()["below.weights.0"]
    assert np.linalg.norm(rounded.logits(x) - outputs) < 0.02 * np.linalg.norm(outputs)
    for net in (exact, rounded):
        net.train_step([x, np.zeros_like(outputs)])
    wanted, got = (net.state_dict()["below.weights.0"] - before for net in (exact, rounded))
    assert np.linalg.norm(got - wanted) < 0.05 * np.linalg.norm(wanted)


def test_clamp_bounds_infinite_values():
    torch.manual_seed(0)
    model = side_by_side([lambda x: x.relu().log().clamp(min=-5), lambda x: x.relu().reciprocal().clamp(-1, 9)])
    x = varied(SHAPE, 2)
    outputs = convnet.from_torch(model, SHAPE, device="cpu").logits(x.numpy())
    np.testing.assert_allclose(outputs, model(x).detach(), atol=1e-3)


def test_a_fixed_tensor_beside_infinite_values_stays_finite():
    torch.manual_seed(0)
    model = side_by_side([lambda x: torch.cat([(0 * x).log(), x.new_ones(len(x), 2, 6, 5)], 1).tanh()])
    x = varied(SHAPE, 2)
    outputs = convnet.from_torch(model, SHAPE, device="cpu").logits(x.numpy())
    np.testing.assert_allclose(outputs, model(x).detach(), atol=1e-5)


def kinds_of(net):
    return [node["type"] for node in net._core.graph.nodes()][2:-2]


@pytest.mark.parametrize(
    ("model", "kinds"),
    [
        (
            Through(lambda m, x: m.fc(m.norm(last(x))).permute(0, 3, 1, 2), norm=nn.LayerNorm(4), fc=nn.Linear(4, 2)),
            ["layernorm", "conv"],
        ),
        (Through(lambda m, x: response_norm(m, x).permute(0, 3, 1, 2), a=(4,), b=(4,)), ["grn"]),
        (Through(lambda _, x: x.view(-1, 2, 2, 6, 5).transpose(1, 2).reshape(-1, 4, 6, 5)), ["shuffle"]),
        (nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(4, 2, 3, 2)), ["conv"]),
        (Through(lambda _, x: fn.max_pool2d(fn.pad(x, (1, 1, 0, 1), value=-torch.inf), 3, 2)), ["pool"]),
        (Through(lambda _, x: x * torch.sigmoid(x)), ["neuron"]),
    ],
)
def test_views_and_patterns_cost_no_layers_of_their_own(model, kinds):
    assert kinds_of(convnet.from_torch(randomised(model), SHAPE, device="cpu", task="regress")) == kinds


def writes_a_view(x):
    y = x * 2
    y[:, :2] += 1
    return y


def masks_in_training(model, x):
    mask = torch.ones(4, 1, 1)
    mask[0] = 0 if model.training else 1
    return x * mask


def writes_below_a_view(x):
    view = (y := x * 2).flatten(1)
    fn.dropout(y, training=False).relu_()
    return view


@pytest.mark.parametrize(
    ("part", "words"),
    [
        (torch.sin, "sin in 'parts.0': no layer does this"),
        (lambda x: x - x.mean(0), "mean in 'parts.0': it does not keep the cases"),
        (lambda x: x.softmax(0), "softmax in 'parts.0': it works across the cases"),
        (lambda x: x.reshape(-1, 6, 5).tanh(), "reshape in 'parts.0': it does not keep the cases"),
        (lambda x: x[:, :2].transpose(0, 1), "transpose in 'parts.0': it works across the cases"),
        (lambda x: x[:, :2] + x[:, 0], "add in 'parts.0': it broadcasts the cases"),
        (lambda x: x + torch.arange(len(x)).view(-1, 1, 1, 1), "add in 'parts.0': .* a part for each case"),
        (lambda x: x + torch.arange(len(x)).view(-1, 1, 1, 1).expand_as(x), "add in 'parts.0': .* a part for each"),
        (lambda x: x + torch.zeros_like(x[x > 0]).sum(), "gt in 'parts.0': no layer does this"),
        (lambda x: x @ x.transpose(2, 3), "matmul in 'parts.0': both of its matrices"),
        (lambda x: fn.scaled_dot_product_attention(x, x, x), "no layer does attention"),
        (lambda x: fn.conv2d(x, x), "conv2d in 'parts.0': its 'weight' depends on the input"),
        (lambda x: x * x.detach(), "detach in 'parts.0'"),
        (lambda x: x * x.data, "detach in 'parts.0': .* 'below.bias', which learns by another way"),
        (lambda x: setattr(x, "data", x + 1), "cannot trace 'parts.0': .* assigns to a tensor's data"),
        (lambda x: checkpoint(torch.tanh, x, use_reentrant=True), "no_grad in 'parts.0': .*use_reentrant=False"),
        (lambda x: x * x.max(1, keepdim=True)[1], "max in 'parts.0': .*torch.int64"),
        (lambda x: x + torch.randn_like(x), "randn_like in 'parts.0': it draws random numbers"),
        (lambda x: x if x.sum() > 0 else -x, "cannot trace 'parts.0': what it does depends on a tensor's values"),
        (lambda x: x * (random.random() < 2), "cannot trace 'parts.0': .*Python's or NumPy's random"),
        (writes_a_view, "in 'parts.0': (add|copy) changes memory in place"),
        (writes_below_a_view, "in 'parts.0': relu changes memory in place"),
        (Through(masks_in_training), "in 'parts.0': it changes a part of a fixed tensor in place"),
        (nn.MaxPool2d(2, dilation=2), "max_pool2d in 'parts.0': it is dilated"),
        (nn.Upsample(scale_factor=2, mode="bicubic"), "upsample_bicubic2d in 'parts.0'"),
        (nn.Conv2d(4, 4, 3, padding=1, padding_mode="circular"), "pad in 'parts.0': its mode is circular"),
        (nn.BatchNorm2d(4, track_running_stats=False), "batch_norm in 'parts.0': it has no running averages"),
        (nn.BatchNorm2d(4, momentum=None), "cannot trace 'parts.0'"),
        (nn.InstanceNorm2d(4, track_running_stats=True), "instance_norm in 'parts.0': it keeps running averages"),
        (Through(lambda m, x: m.norm(m.norm(x)), norm=nn.BatchNorm2d(4)), "'parts.0.norm': .* more than once"),
        (nn.Linear(3, 3), r"with inputs of \(4, 6, 5\), cannot trace 'parts.0': RuntimeError"),
    ],
)
def test_a_refusal_names_the_module_and_the_operation(part, words):
    with pytest.raises(convnet.ConfigError, match=words):
        convnet.from_torch(side_by_side([part]), SHAPE, device="cpu")
