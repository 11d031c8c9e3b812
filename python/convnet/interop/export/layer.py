"""One layer of a net, as the functions that translate it see it."""

import math
from dataclasses import dataclass
from typing import NoReturn

from convnet._common.arguments import Array
from convnet.errors import ConfigError
from convnet.interop.export.builder import Builder, Value


@dataclass(frozen=True)
class Layer:
    graph: Builder
    name: str
    keys: dict[str, str]
    inputs: list[Value]
    shape: tuple[int, ...]  # of its output
    state: dict[str, Array]  # of the whole net

    def refuse(self, what: str) -> NoReturn:
        raise ConfigError(f"layer '{self.name}' cannot be exported: {what} has no translation to ONNX")

    def text(self, key: str, index: int = 0) -> str:
        """For one input, where the key has a value for each."""
        items = self.keys.get(key, "").split(",")
        return items[min(index, len(items) - 1)].strip()

    def integer(self, key: str, index: int = 0, otherwise: int = 0) -> int:
        return int(self.text(key, index) or otherwise)

    def real(self, key: str, index: int = 0, otherwise: float = 1) -> float:
        return float(self.text(key, index) or otherwise)

    def flag(self, key: str, index: int = 0) -> bool:
        return self.text(key, index).lower() in ("1", "yes", "true", "on")

    def down_and_across(self, key: str, index: int = 0) -> tuple[int, int]:
        across = self.integer(key, index)
        return self.integer(f"{key}Y", index, across), across

    def tensor(self, kind: str) -> Array | None:
        return self.state.get(f"{self.name}.{kind}")

    def weights(self, index: int) -> Array:
        return self.state[f"{self.name}.weights.{index}"]

    def flat(self, index: int = 0) -> Value:
        return self.graph.reshape(self.inputs[index], (self.inputs[index].size,))

    def image(self, index: int = 0) -> Value:
        """`channels=` reads an input of another shape as a square image."""
        x = self.inputs[index]
        channels = self.integer("channels", index, x.shape[0])
        if len(x.shape) == 3 and x.shape[0] == channels:
            return x
        side = math.isqrt(x.size // channels)
        return self.graph.reshape(x, (channels, side, side))
