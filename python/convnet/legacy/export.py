"""The exporter's table of translations, for programs that call its entries or put in their own.

Each of our entries makes the layer again from its keys, and has that export itself.
"""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from convnet import _core
from convnet._common import hooks
from convnet._common.arguments import Array
from convnet._common.config import graph_options, layer_keys
from convnet.errors import ConfigError
from convnet.interop.export.builder import Builder, Value
from convnet.interop.export.recorded import add_layer

Pair = tuple[int, int]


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


def _translate(kind: str, layer: Layer) -> Value:
    declared = next(known["keys"] for known in _core.declarations()["types"] if known["name"] == kind)
    implied = {"filters": str(layer.shape[0] // layer.integer("groups", otherwise=1)), "outputs": str(layer.shape[0])}
    given = implied | layer.keys | {"weightSource": "", "dataIdx": "0"}
    keys = {key["name"]: given[key["name"]] for key in declared if key["name"] in given}
    inputs = [] if kind == "data" else [f"{layer.name} {index}" for index in range(len(layer.inputs))]
    sections = [
        {"name": name, "type": "data", "inputs": [], "source": "", "keys": {"dataIdx": str(index)}}
        for index, name in enumerate(inputs)
    ]
    sections.append({"name": layer.name, "type": kind, "inputs": inputs, "source": "", "keys": keys})
    spec = _core.NetSpec.from_json(json.dumps({"dialect": "v3", "nominal_divisor": False, "layers": sections}), "keys")
    alone = _core.Graph(spec, [x.shape for x in layer.inputs], graph_options(0, 0))
    if math.prod(shape := alone.nodes()[len(inputs)]["shape"]) != math.prod(layer.shape):
        raise ConfigError(f"layer '{layer.name}': its keys give an output of {tuple(shape)}, not {layer.shape}")
    return add_layer(layer.graph, alone, len(inputs), layer.inputs, layer.state)


_TYPES = "data conv local pool fc batchnorm cmrnorm rnorm neuron dropout dropout2 eltsum eltmax concat pass crop href"
_OURS = {kind: partial(_translate, kind) for kind in [*_TYPES.split(), "softmax"]}
TRANSLATIONS: dict[str, Callable[[Layer], Value]] = dict(_OURS)
conv, local, pool, neuron = (_OURS[kind] for kind in ("conv", "local", "pool", "neuron"))


def _add_layer(graph: Builder, source: _core.Graph, index: int, inputs: list[Value], state: dict[str, Array]) -> Value:
    node = source.nodes()[index]
    name, kind = node["name"], node["type"]
    if TRANSLATIONS.get(kind) is _OURS.get(kind):
        return add_layer(graph, source, index, inputs, state)
    keys = layer_keys(source.spec)
    if name not in keys:  # the layer that v1's dropout= implies
        keys[name] = {"keep": str(1 - float(keys[node["inputs"][0]]["dropout"]))}
    layer = Layer(graph, name, keys[name], inputs, tuple(node["shape"]), state)
    if kind not in TRANSLATIONS:
        layer.refuse(f"the type {kind}")
    return TRANSLATIONS[kind](layer)


hooks.export_layer = _add_layer
