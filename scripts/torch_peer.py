"""The baseline that convnet's speed is judged against: PyTorch + cuDNN at its best.

Times one whole training step (forward, backward, SGD with momentum and weight decay) on
random data that is already on the GPU, and prints one JSON line per net and mode.

    torch_peer.py alexnet vgg11 --modes eager,best

eager  what most people run: float32 tensors, TF32 convolutions, cudnn.benchmark
graph  bf16 autocast, channels-last, fused SGD, the whole step replayed as one CUDA graph
best   the same with torch.compile, which takes half a minute a net the first time
autotune  the same with max-autotune, which takes minutes

The tuned modes pad the three input channels to 4 or 8 where cuDNN runs that faster.
"""

import argparse
import fcntl
import gc
import json
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor, nn

Step = Callable[[], object]


class Local(nn.Module):
    """A 3x3 locally connected layer: a convolution with its own filters at every position."""

    def __init__(self, channels: int, filters: int, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(0.04 * torch.randn(size * size, channels * 9, filters))
        self.bias = nn.Parameter(torch.zeros(size * size, 1, filters))

    def forward(self, x: Tensor) -> Tensor:
        n, c, h, w = x.shape
        x = F.pad(x, (1, 1, 1, 1)).unfold(2, 3, 1).unfold(3, 3, 1)
        patches = x.permute(2, 3, 0, 1, 4, 5).reshape(h * w, n, c * 9)
        return torch.baddbmm(self.bias, patches, self.weight).view(h, w, n, -1).permute(2, 3, 0, 1)


class CrossMapNorm(nn.Module):
    """Local response normalisation as shifted sums, which torch.compile fuses into one kernel."""

    def __init__(self, size: int, alpha: float, k: float) -> None:
        super().__init__()
        self.size, self.alpha, self.k = size, alpha, k

    def forward(self, x: Tensor) -> Tensor:
        if not torch.compiler.is_compiling():
            return F.local_response_norm(x, self.size, self.alpha, 0.75, self.k).to(x.dtype)
        squares = F.pad(x.float().square(), (0, 0, 0, 0, self.size // 2, self.size // 2))
        total = sum(squares[:, i : i + x.shape[1]] for i in range(self.size))
        return (x * (self.k + self.alpha / self.size * total).pow(-0.75)).to(x.dtype)


def pool() -> nn.Module:
    return nn.MaxPool2d(3, 2, ceil_mode=True)


def classifier(inputs: int) -> list[nn.Module]:
    return [
        nn.Flatten(),
        nn.Linear(inputs, 4096),
        nn.ReLU(),
        nn.Dropout(),
        nn.Linear(4096, 4096),
        nn.ReLU(),
        nn.Dropout(),
        nn.Linear(4096, 1000),
    ]


def cifar11() -> nn.Module:
    """layers-cifar10-11pct.cfg on 24x24 crops."""
    return nn.Sequential(
        nn.Conv2d(3, 64, 5, padding=2),
        nn.ReLU(),
        pool(),
        CrossMapNorm(9, 1e-3, 1.0),
        nn.Conv2d(64, 64, 5, padding=2),
        nn.ReLU(),
        CrossMapNorm(9, 1e-3, 1.0),
        pool(),
        Local(64, 64, 6),
        nn.ReLU(),
        Local(64, 32, 6),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(1152, 10),
    )


def alexnet() -> nn.Module:
    """layers-imagenet-1gpu.cfg; padding 2 gives conv1 the same 55x55 outputs."""
    return nn.Sequential(
        nn.Conv2d(3, 64, 11, 4, 2),
        CrossMapNorm(5, 1e-4, 2.0),
        pool(),
        nn.ReLU(),
        nn.Conv2d(64, 192, 5, padding=2),
        nn.ReLU(),
        CrossMapNorm(5, 1e-4, 2.0),
        pool(),
        nn.Conv2d(192, 384, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(384, 256, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(256, 256, 3, padding=1),
        pool(),
        nn.ReLU(),
        *classifier(9216),
    )


def vgg11() -> nn.Module:
    layers, channels = [], 3
    for block in ([64], [128], [256, 256], [512, 512], [512, 512]):
        for filters in block:
            layers += [nn.Conv2d(channels, filters, 3, padding=1), nn.ReLU()]
            channels = filters
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, *classifier(25088))


def from_torchvision(name: str) -> Callable[[], nn.Module]:
    def build() -> nn.Module:
        import torchvision

        return getattr(torchvision.models, name)()

    return build


class UNet(nn.Module):
    """Five levels of 64 to 1024 channels: two padded 3x3 convs with batch norm at each, and 2x2 transposed convs up."""

    def __init__(self, classes: int = 12, widths: tuple[int, ...] = (64, 128, 256, 512, 1024)) -> None:
        super().__init__()

        def block(channels: int, filters: int) -> nn.Module:
            return nn.Sequential(
                *(
                    part
                    for inputs in (channels, filters)
                    for part in (
                        nn.Conv2d(inputs, filters, 3, padding=1, bias=False),
                        nn.BatchNorm2d(filters),
                        nn.ReLU(),
                    )
                )
            )

        self.down = nn.ModuleList(block(a, b) for a, b in zip((3, *widths), widths, strict=False))
        self.widen = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths[-2::-1])
        self.up = nn.ModuleList(block(2 * w, w) for w in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for level, block in enumerate(self.down):
            x = block(F.max_pool2d(x, 2) if level else x)
            skips.append(x)
        for widen, block, skip in zip(self.widen, self.up, skips[-2::-1], strict=True):
            x = block(torch.cat([skip, widen(x)], 1))
        return self.head(x)


# name: (builder, minibatch, image size, classes)
NETS = {
    "cifar11": (cifar11, 128, 24, 10),
    "alexnet": (alexnet, 128, 224, 1000),
    "vgg11": (vgg11, 64, 224, 1000),
    "resnet18": (from_torchvision("resnet18"), 256, 224, 1000),
    "resnet50": (from_torchvision("resnet50"), 256, 224, 1000),
    "mobilenet_v2": (from_torchvision("mobilenet_v2"), 128, 224, 1000),
    "mobilenet_v3_large": (from_torchvision("mobilenet_v3_large"), 128, 224, 1000),
    "efficientnet_b0": (from_torchvision("efficientnet_b0"), 128, 224, 1000),
    "convnext_tiny": (from_torchvision("convnext_tiny"), 128, 224, 1000),
    "resnext50_32x4d": (from_torchvision("resnext50_32x4d"), 64, 224, 1000),
    "densenet121": (from_torchvision("densenet121"), 64, 224, 1000),
    "unet": (UNet, 16, 256, 12),
}
COMPILE = {"best": "default", "autotune": "max-autotune-no-cudagraphs"}


def widen_first_layer(model: nn.Module, batch: int, size: int) -> int:
    """Give the first convolution the channel count that cuDNN is fastest at, and return it."""
    conv = next(m for m in model.modules() if isinstance(m, nn.Conv2d))

    def cost(channels: int) -> float:
        x, w = (
            torch.randn(shape, device="cuda").bfloat16().contiguous(memory_format=torch.channels_last)
            for shape in [(batch, channels, size, size), (conv.out_channels, channels, *conv.kernel_size)]
        )
        dy = F.conv2d(x, w, None, conv.stride, conv.padding)

        def both() -> None:
            F.conv2d(x, w, None, conv.stride, conv.padding)
            nn.grad.conv2d_weight(x, w.shape, dy, conv.stride, conv.padding)

        return median_ms(as_graph(both))

    channels = min((3, 4, 8), key=cost)
    conv.weight = nn.Parameter(F.pad(conv.weight.data, (0, 0, 0, 0, 0, channels - 3)))
    return channels


def make_step(name: str, mode: str, batch: int, device: str, predict: bool) -> Step:
    build, _, size, classes = NETS[name]
    tuned = mode != "eager"
    layout = torch.channels_last if tuned else torch.contiguous_format
    model = build().train(not predict)
    channels = widen_first_layer(model, batch, size) if tuned else 3
    model = model.to(device, memory_format=layout)
    images = torch.randn(batch, channels, size, size, device=device).contiguous(memory_format=layout)
    images = images.bfloat16() if tuned else images
    labels = torch.randint(classes, (batch, size, size) if name == "unet" else (batch,), device=device)

    def prepare(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return torch.compile(function, dynamic=False, mode=COMPILE[mode]) if mode in COMPILE else function

    if predict:
        model = model.to(images.dtype)
        probabilities = prepare(lambda x: model(x).float().softmax(1))
        return torch.no_grad()(lambda: probabilities(images))

    @prepare
    def loss(x: Tensor, y: Tensor) -> Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=tuned, cache_enabled=False):
            return F.cross_entropy(model(x), y)

    optimizer = torch.optim.SGD(model.parameters(), 1e-4, 0.9, weight_decay=5e-4, fused=tuned or None)

    def step() -> None:
        optimizer.zero_grad()
        loss(images, labels).backward()
        optimizer.step()

    return step


def wait() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def warm_up(step: Step) -> Step:
    for _ in range(3):
        step()
    wait()
    if torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()  # leave out the workspaces that cuDNN only tried
    return step


def as_graph(step: Step) -> Step:
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        warm_up(step)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def median_ms(run: Step, repeats: int = 7, steps: int = 20) -> float:
    times = []
    for _ in range(repeats + 1):
        wait()
        start = time.perf_counter()
        for _ in range(steps):
            run()
        wait()
        times.append((time.perf_counter() - start) * 1e3 / steps)
    return statistics.median(times[1:])


@contextmanager
def taking_turns(lock: Path) -> Iterator[None]:
    """Has the device to itself except while it compiles, since cuDNN and Triton choose their kernels by timing them.
    Then it says that it is ready, and waits for a line of input."""
    with lock.open("w") as file:

        def release(_: object = None) -> None:
            wait()
            fcntl.flock(file, fcntl.LOCK_UN)

        fcntl.flock(file, fcntl.LOCK_EX)
        torch._dynamo.on_compile_start(release)
        torch._dynamo.on_compile_end(lambda _: fcntl.flock(file, fcntl.LOCK_EX))
        yield
        release()
    input("ready\n")


def measure(name: str, mode: str, batch: int, device: str, predict: bool, lock: Path | None) -> dict[str, object]:
    torch.compiler.reset()
    gc.collect()
    start = time.perf_counter()
    with taking_turns(lock) if lock else nullcontext():
        step = make_step(name, mode, batch, device, predict)
        run = warm_up(step) if mode == "eager" else as_graph(step)
        startup = time.perf_counter() - start
    on_gpu = device == "cuda"
    ms = median_ms(run, steps=20 if on_gpu else 2)
    return {
        "net": name,
        "mode": mode,
        "batch": batch,
        "ms": round(ms, 3),
        "startup_s": round(startup, 1),
        "mib": torch.cuda.max_memory_allocated() >> 20 if on_gpu else None,
        "device": torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} CPU threads",
        "torch": torch.__version__,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("nets", nargs="+", choices=NETS)
    parser.add_argument("--modes", default="best")
    parser.add_argument("--batch", type=int, help="minibatch, in place of the net's usual one")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu runs the eager mode only")
    parser.add_argument("--predict", action="store_true", help="time inference in place of training")
    parser.add_argument("--lock", type=Path, help="a file by which several of these share a GPU; see compare_steps.py")
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    for name in args.nets:
        for mode in args.modes.split(",") if args.device == "cuda" else ["eager"]:
            row = measure(name, mode, args.batch or NETS[name][1], args.device, args.predict, args.lock)
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
