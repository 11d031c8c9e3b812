"""Turns a checkpoint of cuda-convnet or cuda-convnet2 into a snapshot. The file is only read."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from convnet import _core
from convnet._common.arguments import Array, native
from convnet.data.pickles import read_pickle, text
from convnet.errors import CheckpointError, Error

Layer = dict[str, Any]

_SCHEDULE_ARGUMENTS = {
    "const": ["base"],
    "linear": ["base", "tgtFactor"],
    "exp": ["base", "tgtFactor"],
    "dexp": ["base", "tgtFactor", "numSteps"],
}


def _as_text(value: Any) -> str:
    """As it would stand in a config file."""
    if isinstance(value, list | tuple):
        return ",".join(map(_as_text, value))
    if isinstance(value, dict):
        kind, parameters = text(value["type"]), value["params"]
        if kind in _SCHEDULE_ARGUMENTS and "base" in parameters:
            return f"{kind}[{';'.join(f'{name}={parameters[name]}' for name in _SCHEDULE_ARGUMENTS[kind])}]"
        return f"{kind}[{_as_text([parameters[name] for name in sorted(parameters)])}]" if parameters else kind
    return str(int(value)) if isinstance(value, bool) else text(value)


class _OldNet:
    def __init__(self, layers: dict[str, Layer] | list[Layer]) -> None:
        self.dialect = "v2" if isinstance(layers, dict) else "v1"
        self._stored = sorted(layers.values(), key=lambda layer: layer["id"]) if isinstance(layers, dict) else layers
        self._by_name = {text(layer["name"]): layer for layer in self._stored}
        self._declared = {kind["name"]: kind["keys"] for kind in _core.declarations()["types"]}

    def _name(self, reference: Any) -> str:
        """cuda-convnet refers to layers by place, and to none by -1."""
        if not isinstance(reference, int):
            return text(reference)
        return text(self._stored[reference]["name"]) if reference >= 0 else ""

    def _source(self, layer: Layer) -> str:
        """The layer whose `neuron=` implied this one, if any."""
        if text(layer["type"]) != "neuron":
            return ""
        producer = self._by_name[self._name(layer["inputs"][0])]
        implied = producer.get("neuron") and not isinstance(producer["neuron"], dict)
        return (
            text(producer["name"])
            if implied and text(layer["name"]).startswith(f"{text(producer['name'])}_neuron")
            else ""
        )

    def _ordered(self) -> list[Layer]:
        """cuda-convnet2 numbered the implied layers last."""
        implied = {self._source(layer): layer for layer in self._stored if self._source(layer)}
        written = [layer for layer in self._stored if not self._source(layer)]
        return [each for layer in written for each in (layer, implied.get(text(layer["name"]))) if each is not None]

    def _weight_sources(self, layer: Layer) -> list[str]:
        owners = layer.get("weightSourceLayers") or layer.get("weightSourceLayerIndices") or [-1] * len(layer["inputs"])
        names = [self._name(owner) for owner in owners]
        return [f"{name}[{layer['weightSourceMatrixIndices'][i]}]" if name else "" for i, name in enumerate(names)]

    def _keys(self, layer: Layer) -> dict[str, str]:
        kind = text(layer["type"])
        if kind not in self._declared:
            raise CheckpointError(f"layer '{text(layer['name'])}' has the unknown type '{kind}'")
        values = {
            key["name"]: layer[key["name"]]
            for key in self._declared[kind]
            if self.dialect in key["defaults"] and key["name"] in layer
        }
        # The originals stored these in another form than their files have.
        if "weights" in layer:
            values["weightSource"] = self._weight_sources(layer)
        if kind in ("conv", "local"):
            values["padding"] = [-padding for padding in layer["padding"]]
            values["filters"] = [layer["filters"] // groups for groups in layer["groups"]]
        if kind in ("conv", "local") and self.dialect == "v1" and any(layer.get("randSparse", [])):
            values["filterConns"] = [" ".join(map(str, connections)) for connections in layer["filterConns"]]
        if kind in ("rnorm", "cnorm", "cmrnorm"):
            values["size"] = layer.get("size", layer.get("sizeX"))
            values["scale"] = layer["scale"] * values["size"] ** (1 if kind == "cmrnorm" else 2)
        if kind == "sfc":
            values["outputs"] = layer["outputs"] // layer["parts"]
        if kind == "cmpool":
            values["outputs"] = layer["outputChannels"]
        return {key: _as_text(value) for key, value in values.items()}

    def spec(self, name: str) -> _core.NetSpec:
        layers = [
            {
                "name": text(layer["name"]),
                "type": text(layer["type"]),
                "inputs": [self._name(reference) for reference in layer.get("inputs", [])],
                "source": self._source(layer),
                "keys": self._keys(layer),
            }
            for layer in self._ordered()
        ]
        return _core.NetSpec.from_json(
            json.dumps({"dialect": self.dialect, "nominal_divisor": self.dialect == "v2", "layers": layers}), name
        )

    def inputs(self) -> list[list[int]]:
        sizes: dict[int, int] = {}
        for layer in self._stored:
            if "dataIdx" in layer:
                sizes[layer["dataIdx"]] = max(sizes.get(layer["dataIdx"], 1), layer.get("end", layer["outputs"]))
        if max(sizes) > len(self._stored) + 1000:
            raise CheckpointError(f"dataIdx={max(sizes)} is out of range")
        return [[sizes.get(index, 1)] for index in range(max(sizes) + 1)]

    def tensors(self) -> dict[str, Array]:
        tensors = {}
        for name, layer in self._by_name.items():
            if "weights" not in layer:
                continue
            owned = [index for index, source in enumerate(self._weight_sources(layer)) if not source]
            pairs = {f"weights.{i}": (layer["weights"][i], layer["weightsInc"][i]) for i in owned}
            for part, (values, increments) in {**pairs, "biases": (layer["biases"], layer["biasesInc"])}.items():
                tensors[f"{name}.{part}"] = np.atleast_2d(native(values, f"'{name}.{part}'"))
                tensors[f"{name}.{part}.increments"] = np.atleast_2d(native(increments, f"'{name}.{part}'"))
        return tensors


def _flags(options: dict[str, Any], dialect: str) -> str:
    """In the form of convnet.training.recipe.Recipe.to_json."""
    plain = {name: value for name, value in options.items() if isinstance(value, int | float | bytes | str)}
    flags: dict[str, Any] = {name: _as_text(value) for name, value in plain.items()}
    for name in ("train_batch_range", "test_batch_range"):
        if options.get(name):
            flags[name] = f"{options[name][0]}-{options[name][-1]}"
    flags["extra"] = {name: text(value) if isinstance(value, bytes) else value for name, value in plain.items()}
    if dialect == "v2" and flags.get("dp_type") == "cifar" and options.get("scalar_mean", -1) < 0:
        flags["pixel_shift"] = -options.get("scalar_mean", -1)
    return json.dumps(flags)


def _history(outputs: list[Any], period: int, batches: list[int], are_means: bool) -> list[_core.HistoryEntry]:
    """The originals did not store positions, so each follows from the entry's number."""
    entries = []
    for number, output in enumerate(outputs, start=1):
        costs, cases = (output, 1) if isinstance(output, dict) else output
        sums = [(name, [value * (cases if are_means else 1) for value in values]) for name, values in costs.items()]
        epoch, place = divmod(number * period - 1, len(batches))
        entries.append(
            _core.HistoryEntry(_core.Position(epoch + 1, batches[place]), _core.CostReport(sums, max(cases, 1)))
        )
    return entries


def _convert(stored: dict[str, Any], name: str) -> _core.Snapshot:
    state = stored["model_state"]
    options = {key: option.get("value") for key, option in stored["op"]["options"].items()}
    net = _OldNet(state["layers"])
    snapshot = _core.Snapshot(net.spec(name), net.inputs(), net.tensors())
    snapshot.batch_size = options.get("minibatch_size") or snapshot.batch_size
    snapshot.check()
    record = snapshot.record
    batches = options.get("train_batch_range") or [0]
    record.train_history = _history(state.get("train_outputs", []), 1, batches, net.dialect == "v1")
    record.test_history = _history(
        state.get("test_outputs", []), options.get("testing_freq") or 1, batches, net.dialect == "v1"
    )
    record.position = _core.Position(state["epoch"], state["batchnum"])
    record.flags = _flags(options, net.dialect)
    return snapshot


def read_old_checkpoint(file: Path) -> _core.Snapshot:
    stored = read_pickle(file, CheckpointError)
    if not isinstance(stored, dict) or "model_state" not in stored:
        raise CheckpointError(f"{file} is a pickle, but not a checkpoint of cuda-convnet or cuda-convnet2")
    try:
        return _convert(stored, str(file))
    except Error as error:
        raise CheckpointError(f"cannot read {file}: {str(error).removeprefix(f'{file}: ')}") from None
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else "a field has the wrong form"
        raise CheckpointError(f"cannot read {file}: {cause}") from error
