"""Convolution layers of well-known nets in bfloat16, with cuDNN beside them where PyTorch is installed."""

import importlib
import statistics
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

from convnet.bench.kernels import CONV_LAYERS, ConvLayer, conv_kernels
from convnet.errors import DeviceError

_SAMPLES = 7
_RUNS_PER_GRAPH = 10
_TOLERANCE = 0.01  # of the largest value: two roundings to bfloat16 can differ by 2^-7 of one

NAMES = list(CONV_LAYERS)


def _replayed_us(torch: Any, work: Callable[[], Any]) -> float:
    for _ in range(3):
        work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(_RUNS_PER_GRAPH):
            work()
    times = []
    for _ in range(_SAMPLES):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        graph.replay()  # so that the timed one is queued behind it, and waits for no launch
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(float(start.elapsed_time(end)) * 1e3 / _RUNS_PER_GRAPH)
    return statistics.median(times)


def _cudnn_us(torch: Any, layer: ConvLayer, name: str, channels: int, device: str) -> float:
    def random(*shape: int) -> Any:
        return torch.randn(shape, device=device, dtype=torch.bfloat16).contiguous(memory_format=torch.channels_last)

    x, w = (
        random(layer.cases, channels, layer.side, layer.side),
        random(layer.filters, channels, layer.kernel, layer.kernel),
    )
    geometry = ([layer.stride] * 2, [layer.padding] * 2, [1, 1], False, [0, 0], 1)
    dy = torch.ops.aten.convolution(x, w, None, *geometry)
    if name == "forward":
        return _replayed_us(torch, lambda: torch.ops.aten.convolution(x, w, None, *geometry))
    wanted = [name == "input_grad", name == "weight_grad", False]
    return _replayed_us(torch, lambda: torch.ops.aten.convolution_backward(dy, x, w, None, *geometry, wanted))


def _peer(device: str) -> Any:
    torch = importlib.import_module("torch") if find_spec("torch") else None
    if torch is None or not torch.cuda.is_available():
        return None
    torch.cuda.set_device(device)
    torch.backends.cudnn.benchmark = True
    return torch


def run(names: list[str], device: str, backend: str, with_peer: bool) -> Iterator[dict[str, Any]]:
    """cuDNN is channels-last and autotuned, and gets a first layer at the best of 3, 4 or 8 channels."""
    torch = _peer(device) if with_peer else None
    for name in names:
        layer = CONV_LAYERS[name]
        for kernel in conv_kernels(layer, "bfloat16", device):
            wanted = kernel.output("simt", "restrict")
            if not abs(kernel.output(backend, "auto") - wanted).max() <= _TOLERANCE * abs(wanted).max():
                raise DeviceError(f"{name} {kernel.name}: the result differs from that of the simt back end")
            timer = kernel.timer(backend, "auto")
            ours = statistics.median(timer.seconds() * 1e6 for _ in range(_SAMPLES))
            row = {"layer": name, "pass": kernel.name, "us": round(ours, 1)}
            if torch is not None:
                theirs = min(
                    _cudnn_us(torch, layer, kernel.name, c, device)
                    for c in ((3, 4, 8) if layer.is_first else (layer.channels,))
                )
                row |= {"cudnn_us": round(theirs, 1), "ratio": round(theirs / ours, 2)}
            yield row
