"""What real training loops do, through `backend="convnet"` and in eager PyTorch. On the CPU, in float64."""

import copy
import gc
import itertools
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import convnet
from compiling import PYTORCHS_OWN_WARNINGS, agree, difference, fresh_compiler, twins, weighted_sum, worst_difference  # noqa: F401
from convnet.interop.backend import notes, passes, variants
from torch_models import randomised

pytestmark = PYTORCHS_OWN_WARNINGS


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(8)
        self.conv = nn.Conv2d(8, 8, 3, padding=1)
        self.second_norm = nn.BatchNorm2d(8, momentum=0.3)
        self.head = nn.Linear(8, 5)

    def features(self, x):
        x = functional.max_pool2d(self.norm(self.stem(x)).relu_(), 2)
        y = self.second_norm(self.conv(x))
        y += x
        return y.relu_()

    def forward(self, x):
        return self.head(self.features(x).mean((2, 3)))


class Bench:
    """Makes models and inputs on one device."""

    def __init__(self, device):
        self.device = torch.device(device)
        self.dtype = torch.float64 if device == "cpu" else torch.float32

    def model(self, forward=None):
        kind = type("Model", (Residual,), {"forward": forward}) if forward else Residual
        model = randomised(kind())
        for norm in (model.norm, model.second_norm):
            norm.running_mean.normal_(0, 0.1)
            norm.running_var.uniform_(0.5, 1.5)
        return model.to(self.device, self.dtype)

    def images(self, cases=4, width=10):
        return torch.randn(cases, 3, 8, width, dtype=self.dtype).to(self.device)

    def step(self, model, x=None):
        y = model(self.images() if x is None else x)
        weighted_sum(y).backward()
        return y


@pytest.fixture
def on(device):
    return Bench(device)


@pytest.fixture
def cpu():
    return Bench("cpu")


def test_a_loop_trains_as_in_pytorch_with_tests_and_short_minibatches(on):
    def loop(model):
        optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, weight_decay=0.01)
        seen = []
        for _ in range(3):
            model.train()
            for cases in (4, 4, 3):
                optimizer.zero_grad()
                seen.append(on.step(model, on.images(cases)))
                optimizer.step()
            model.eval()
            with torch.no_grad():
                seen += [model(on.images(cases)) for cases in (4, 1)]
        return seen

    assert len(agree(on.model(), loop)) == 15  # each call is one region


def test_eval_mode_gives_gradients_by_the_running_statistics(on):
    agree(on.model().eval(), on.step)


def test_one_norm_can_be_in_eval_mode(on):
    model = on.model()
    model.norm.eval()
    assert len(agree(model, on.step)) == 1


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients_statistics_still_move_and_nothing_is_kept(on, mode):
    def loop(model):
        with mode():
            return model(on.images())

    (region,) = agree(on.model(), loop)
    assert [each.subnet.kept_bytes for each in region.passes.values()] == [0]


def test_parameters_can_be_frozen_and_thawed(on):
    def loop(model):
        for frozen in (model.stem, model.norm, model.conv.weight, model.second_norm.bias):
            frozen.requires_grad_(False)
        first = on.step(model)
        assert model.stem.weight.grad is None
        model.stem.requires_grad_()
        return first, on.step(model)

    agree(on.model(), loop)


def test_two_forward_passes_can_come_before_one_backward_pass(on):
    def loop(model):
        for _ in range(3):
            first, second = model(on.images()), model(on.images())
            with torch.no_grad():
                model(on.images())
            weighted_sum(first * second).backward()

    agree(on.model(), loop)


def test_a_module_can_be_called_twice_in_one_graph(on):
    agree(on.model(lambda self, x: self.features(x) * self.features(x.flip(3))), on.step)


def test_gradients_accumulate(on):
    agree(on.model(), lambda model: [on.step(model) for _ in range(4)])


def test_a_retained_graph_can_be_run_again(on):
    def loop(model):
        y = model(on.images())
        y.sum().backward(retain_graph=True)
        weighted_sum(y).backward()
        with pytest.raises(RuntimeError, match="second time"):
            y.sum().backward()

    agree(on.model(), loop)


def several_outputs(self, x):
    early = self.stem(x)
    features = self.features(x)
    return {"early": early, "features": features, "again": features.clone(), "logits": self.head(features.mean((2, 3)))}


def test_each_of_several_outputs_takes_its_gradient(on):
    assert len(agree(on.model(several_outputs), on.step)) == 2  # the first ends at an output that the second takes


def test_an_activation_that_is_handed_out_has_its_whole_gradient(on):
    def forward(self, x):
        first = self.stem(x).relu_()
        second = functional.dropout(self.conv(first), training=False)
        third = self.conv(second)
        scores = self.head(self.conv(third).mean((2, 3)))
        third.register_hook(lambda grad: -grad)
        return scores, first, second

    def loop(model):
        scores, first, second = model(on.images())
        first.retain_grad()
        of_second = torch.autograd.grad(scores.sum(), second, retain_graph=True)
        weighted_sum([scores, first]).backward()
        return first.grad, of_second

    agree(on.model(forward), loop)


def test_what_feeds_only_unused_outputs_gets_no_gradient(on):
    def loop(model):
        model(on.images())["early"].sum().backward()
        assert model.head.weight.grad is None

    agree(on.model(several_outputs), loop)


def test_an_output_of_frozen_layers_needs_no_gradient(on):
    model = on.model(several_outputs)
    model.stem.requires_grad_(False)
    agree(model, on.step)


def test_a_softmax_over_channels_can_end_a_region(on):
    agree(on.model(lambda self, x: self.features(x).softmax(1)), on.step)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_an_input_gets_its_gradient(on, is_frozen):
    def loop(model):
        x = nn.Parameter(on.images())
        on.step(model.requires_grad_(not is_frozen), x)
        return x.grad

    assert len(agree(on.model(), loop)) == 1


def test_a_state_dict_is_saved_and_loaded_between_steps(on):
    other = on.model().state_dict()

    def loop(model):
        first = on.step(model)
        saved = copy.deepcopy(model.state_dict())
        assert list(saved) == list(other)
        model.load_state_dict(other)
        second = on.step(model)
        model.load_state_dict(copy.deepcopy(saved), assign=True)
        return first, second, on.step(model), saved

    agree(on.model(), loop)


def test_channels_last_goes_in_and_comes_out(on):
    def loop(model):
        x = on.images().contiguous(memory_format=torch.channels_last).requires_grad_()
        y = on.step(model, x)
        for tensor in (y, x.grad, model.conv.weight.grad):
            assert tensor.is_contiguous(memory_format=torch.channels_last)
        return y, x.grad

    agree(on.model(Residual.features).to(memory_format=torch.channels_last), loop)


def test_an_input_can_be_any_view(on):
    def loop(model):
        x = on.images(140, 21).requires_grad_()
        views = x[1::2, :, 1:, 1::2], x[:4, :1].expand(-1, 3, -1, -1), x[:4].transpose(2, 3)
        return [on.step(model, view) for view in views], x.grad

    agree(on.model(), loop)


def test_a_view_that_negates_its_memory_keeps_its_sign(on):
    agree(on.model(), lambda model: on.step(model, torch.complex(on.images(), on.images()).conj().imag))


def test_hooks_on_parameters_and_modules_run(on):
    def loop(model):
        seen = []
        model.conv.weight.register_hook(lambda grad: 2 * grad)
        model.stem.weight.register_post_accumulate_grad_hook(lambda weight: seen.append(weight.grad.clone()))
        model.conv.register_forward_hook(lambda module, inputs, output: seen.append(output.detach()))
        on.step(model)
        assert len(seen) == 2
        return seen

    agree(on.model(), loop)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_under_autocast_it_is_as_close_to_float32_as_pytorch_in_bfloat16(on, dtype):
    exact, x = on.model().float(), on.images(64).float()
    ours, theirs = twins(copy.deepcopy(exact))
    expected = on.step(exact, x)
    with notes.listening() as heard, torch.autocast(on.device.type, dtype):
        y = ours(x)
    with torch.autocast(on.device.type, torch.bfloat16):
        their_y = theirs(x)
    weighted_sum([y, their_y]).backward()
    assert y.dtype == dtype
    assert [region.precision for note in heard for _, region in note.regions] == ["bf16"]
    assert difference(y.float(), expected) < 2 * difference(their_y.float(), expected)
    assert worst_difference(ours, exact)[0] < 2 * worst_difference(theirs, exact)[0]


def test_two_large_images_are_as_close_to_float32_in_their_own_layouts(gpu):
    on = Bench(gpu)
    layers = [(nn.Conv2d(channels, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU()) for channels in (3, 64, 64)]
    exact, x = nn.Sequential(*itertools.chain(*layers)).to(gpu), torch.randn(2, 3, 128, 128, device=gpu)
    ours, theirs = twins(copy.deepcopy(exact))
    for training in (True, False):
        with torch.set_grad_enabled(training):
            expected = exact.train(training)(x)
            with torch.autocast(on.device.type, torch.bfloat16):
                y, their_y = ours.train(training)(x), theirs.train(training)(x)
        assert difference(y.float(), expected) < 2 * difference(their_y.float(), expected)
        if training:
            weighted_sum([y, their_y, expected]).backward()
            assert worst_difference(ours, exact)[0] < 2 * worst_difference(theirs, exact)[0]


def test_a_model_can_be_in_bfloat16_itself(on):
    model = on.model().bfloat16()
    agree(model, lambda model: model(on.images(16).bfloat16()), tolerance=0.02)


def test_what_is_in_float32_around_an_autocast_model_stays_so(on):
    def forward(self, x):
        y = Residual.forward(self, x - 1000)
        with torch.autocast(on.device.type, enabled=False):
            return functional.linear(y.float() + 1000, self.head.weight[:, :5])

    def loop(model):
        with torch.autocast(on.device.type, torch.bfloat16):
            return model(on.images().float() + 1000)

    ours, theirs = twins(on.model(forward).float())
    torch.manual_seed(1)
    with notes.listening() as heard:
        y = loop(ours)
    torch.manual_seed(1)
    assert (y - loop(theirs)).abs().max() < 0.05
    assert [region.precision for note in heard for _, region in note.regions] == ["bf16", "fp32"]


def test_dropout_and_stochastic_depth_draw_pytorchs_own_numbers(on):
    def forward(self, x):
        x = self.stem(x)
        x = x + self.conv(x) * x.new_empty(len(x), 1, 1, 1).bernoulli_(0.5).div_(0.5)
        return self.head(functional.dropout(self.conv(x).mean((2, 3)), 0.5))

    assert len(agree(on.model(forward), lambda model: [on.step(model) for _ in range(2)])) == 4


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return -grad


def with_own_function(self, x):
    return self.conv(Reverse.apply(self.stem(x)))


def with_detach(self, x):
    x = self.stem(x)
    return self.conv(x.detach()) + x


def with_no_grad(self, x):
    x = self.stem(x)
    with torch.no_grad():
        fixed = self.conv(x)
    return self.conv(x) * fixed


def with_graph_break(self, x):
    x = self.stem(x)
    return self.conv(x) if x.sum() > -1e9 else x


def with_checkpoint(self, x):
    return self.conv(checkpoint(lambda x: functional.dropout(self.features(x)), x, use_reentrant=False))


def with_computed_weights(self, x):
    return functional.conv2d(self.stem(x), functional.normalize(self.conv.weight, dim=1), self.conv.bias * 2)


def with_weights_from_before_a_break(self, x):
    weight = self.conv.weight.sin()
    torch._dynamo.graph_break()
    return functional.conv2d(self.stem(x), weight)


def with_a_norm_that_has_no_parameters(self, x):
    return self.conv(functional.batch_norm(self.stem(x), None, None, training=True))


def with_an_unused_norm(self, x):
    x = self.stem(x)
    self.norm(x)
    return x


def with_a_write_into_a_slice(self, x):
    x = self.stem(x)
    before, view = self.conv(2 * x), x.flatten(2)
    x[:, :2] = 1
    return self.conv(x) + before, view + 1


def with_a_write_into_the_input(self, x):
    before = self.stem(x)
    return self.stem(x.relu_()).detach() + before.detach() + self.conv.bias.view(-1, 1, 1), x


def with_views_that_outlive_the_graph(self, x):
    x = self.stem(x)
    flat, left, right = x.flatten(1), x[:, :4], x[:, 4:]
    torch._dynamo.graph_break()
    flat.mul_(2)
    return self.conv(x), left + right


def with_a_hidden_change_of_gradient_mode(self, x):
    rows = self.stem(x).flatten(1).argmax(1) % 5
    return self.features(x), functional.embedding(rows, self.head.weight, max_norm=0.1)


def with_two_sizes_of_minibatch(self, x):
    return self.stem(x), self.stem(x[:2]), self.conv(self.stem(x).repeat(2, 1, 1, 1))


@pytest.mark.parametrize(
    "forward",
    [
        with_own_function,
        with_detach,
        with_no_grad,
        with_graph_break,
        with_checkpoint,
        with_computed_weights,
        with_weights_from_before_a_break,
        with_a_norm_that_has_no_parameters,
        with_an_unused_norm,
        with_a_write_into_a_slice,
        with_a_write_into_the_input,
        with_views_that_outlive_the_graph,
        with_two_sizes_of_minibatch,
        with_a_hidden_change_of_gradient_mode,
    ],
)
def test_a_forward_method_keeps_its_meaning(on, forward):
    agree(on.model(forward), on.step)


def test_integer_constants_and_many_axes_can_be_at_a_regions_edge(on):
    def forward(self, x):
        counts = torch.arange(8, device=x.device).view(8, 1, 1)
        y = self.conv(self.stem(x) * counts + (counts > 3))
        return y.view(-1, 2, 2, 2, 2, 4, 10).permute(0, 6, 5, 4, 3, 2, 1).relu()

    agree(on.model(forward).float(), lambda model: on.step(model, on.images().float()))


def test_saved_activations_can_be_moved_by_hooks(on):
    def loop(model):
        with torch.autograd.graph.saved_tensors_hooks(lambda kept: kept.cpu().clone(), lambda kept: kept.to(on.device)):
            y = model(on.images())
        weighted_sum(y).backward()

    agree(on.model(), loop)


def test_dynamic_shapes_and_changing_settings_are_followed(cpu):
    def loop(model):
        run = torch.compile(model.forward, backend="convnet", dynamic=True) if model._compiled_call_impl else model
        seen = []
        for cases, width, momentum in [(4, 10, 0.1), (5, 12, 0.2), (4, 10, 0.5)]:
            model.norm.momentum = momentum
            seen.append(cpu.step(run, cpu.images(cases, width)))
        return seen

    assert len(agree(cpu.model(), loop)) == 3


def test_past_the_limit_of_shapes_it_warns_and_leaves_the_work_to_pytorch(cpu, monkeypatch):
    monkeypatch.setattr(variants, "MOST_VARIANTS", 1)
    with pytest.warns(convnet.ConfigWarning, match="other shapes"):
        assert len(agree(cpu.model(), lambda model: [cpu.step(model, cpu.images(n)) for n in (2, 3, 4)])) == 2


def test_an_empty_minibatch_is_left_to_pytorch(cpu):
    agree(cpu.model().eval(), lambda model: [model(cpu.images(cases)) for cases in (2, 0)])


def test_a_calls_memory_goes_with_its_backward_pass_or_its_output(cpu, monkeypatch):
    blocks = []

    def allocate(*arguments, original=passes._allocate):
        made = original(*arguments)
        blocks.extend(weakref.ref(block.untyped_storage()) for block in made)
        return made

    monkeypatch.setattr(passes, "_allocate", allocate)
    model, _ = twins(cpu.model())
    cpu.step(model)
    gc.collect()
    gc.disable()
    try:
        used, unused = model(cpu.images()), model(cpu.images())
        assert sum(block() is not None for block in blocks) == 2
        used.sum().backward()
        del unused
        assert not any(block() for block in blocks)
    finally:
        gc.enable()


def test_gradients_of_gradients_are_refused(cpu):
    model, _ = twins(cpu.model())
    x = cpu.images().requires_grad_()
    with pytest.raises(convnet.ConfigError, match="create_graph=True"):
        torch.autograd.grad(model(x).sum(), x, create_graph=True)
    with torch.compiler.set_stance("force_eager"):
        assert torch.autograd.grad(model(x).sum(), x, create_graph=True)[0].requires_grad


def test_batches_of_gradients_are_refused(cpu):
    with pytest.raises(convnet.ConfigError, match="one gradient at a time"):
        torch.autograd.functional.jacobian(twins(cpu.model())[0], cpu.images(), vectorize=True)


def test_another_back_ends_settings_are_refused(cpu):
    with pytest.raises(Exception, match="takes no mode"):
        torch.compile(cpu.model(), backend="convnet", mode="max-autotune")(cpu.images())


def test_the_gpu_works_in_the_order_of_the_callers_stream(gpu):
    on = Bench(gpu)

    def loop(model):
        torch.cuda.synchronize()
        seen = []
        for _ in range(4):
            images = on.images()
            with torch.cuda.stream(stream := torch.cuda.Stream()):
                x = torch.zeros_like(images)
                torch.cuda._sleep(50_000_000)  # so that a pass which did not wait would see zeros
                seen.append(on.step(model, x.add_(images)).detach().clone())  # a graph would keep the last stream
            stream.synchronize()
        return seen

    agree(on.model(), loop)


def test_steps_become_replays_that_never_wait_for_the_gpu(gpu):
    on = Bench(gpu)
    model, _ = twins(on.model())
    x = on.images()
    with notes.listening() as heard:
        for _ in range(4):
            model(x).sum().backward()
    (each,) = heard[0].regions[0][1].passes.values()
    before = each.subnet.replays
    torch.cuda._sleep(2_000_000_000)
    (slept := torch.cuda.Event()).record()
    model(x).sum().backward()
    assert not slept.query()
    assert each.subnet.replays == before + 2


def test_steps_go_on_after_pytorch_has_emptied_its_gpu_cache(gpu):
    on = Bench(gpu)

    def loop(model):
        for _ in range(3):
            seen = [on.step(model) for _ in range(3)]
            torch.cuda.empty_cache()
        return seen

    agree(on.model(), loop)


def test_the_current_gpu_stays_as_it_was(gpu):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    on = Bench("cuda:1")
    agree(on.model(), lambda model: [on.step(model) for _ in range(3)])
    torch.compiler.reset()
    gc.collect()
    assert torch.cuda.current_device() == 0
