"""How fast a device can move bytes and multiply, which gives each operation a floor."""

from dataclasses import dataclass

from convnet import _core
from convnet.matrix import NVMatrix

_DTYPES = {"bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}


@dataclass(frozen=True)
class Ceilings:
    bytes_a_second: float
    flops_a_second: float

    @staticmethod
    def measure(device: str, precision: str) -> "Ceilings":
        """By a copy that no cache holds, and a product of squares."""
        rows, side = (2048, 512) if device == "cpu" else (16384, 4096)
        source, target = (NVMatrix.empty(rows, 8192, "float32", device).fill(1) for _ in range(2))
        copying = _core.Timer(device, lambda: _core.copy(source._core, target._core)).seconds()
        # Zeros would multiply faster than a net's values do.
        a, c = (NVMatrix.empty(side, side, _DTYPES[precision], device).fill_normal() for _ in range(2))
        _core.gemm(a._core, a._core, c._core)
        multiplying = _core.Timer(device, lambda: _core.gemm(a._core, a._core, c._core)).seconds()
        return Ceilings(2 * 4 * rows * 8192 / copying, 2 * side**3 / multiplying)

    def floor_seconds(self, flops: int, bytes_moved: int) -> float:
        return max(flops / self.flops_a_second, bytes_moved / self.bytes_a_second)
