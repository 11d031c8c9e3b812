"""The files that a test can write: a layer's features, and predictions."""

import math
from pathlib import Path

import numpy as np

from convnet import _core
from convnet._common.config import layer_keys
from convnet.data.heads import answer_of
from convnet.data.pickles import write_pickle
from convnet.errors import ConfigError
from convnet.training.run_setup import Run

_OVERWRITTEN_TYPES = {"fc", "sfc", "conv", "local", "eltsum", "dropout", "dropout2"}
_OVERWRITTEN_TYPES |= {"blur", "nailbed", "resize", "rscale", "crop", "rgb2yuv", "rgb2lab"}
_NEURONS_THAT_NEED_THEIR_INPUT = {"abs", "square", "log", "drelu"}


def _output_folder(started: Run, name: str) -> Path:
    folder = Path(name).expanduser()
    if started.settings.data_path and folder.resolve() == Path(started.settings.data_path).expanduser().resolve():
        raise ConfigError(f"writing to {folder} would overwrite the data; name another folder")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _comes_before_its_neuron(graph: _core.Graph, layer: str) -> bool:
    """What the originals wrote for a layer's name was its buffer, which only some neurons overwrote."""
    nodes = [node for node in graph.nodes() if node["origin"] == layer]
    if graph.spec.dialect == "v3" or len(nodes) < 2 or nodes[-1]["type"] != "neuron":
        return False
    keys = layer_keys(graph.spec)
    is_v2_average = graph.spec.dialect == "v2" and keys[layer].get("pool") == "avg"
    neuron = keys[nodes[-1]["name"]]["neuron"].partition("[")[0].strip().lower()
    return neuron in _NEURONS_THAT_NEED_THEIR_INPUT or not (nodes[0]["type"] in _OVERWRITTEN_TYPES or is_v2_average)


class FeatureWriter:
    def __init__(self, started: Run) -> None:
        if not started.settings.feature_path:
            raise ConfigError("--write-features needs --feature-path, the folder to write to")
        self._run = started
        graph, layer = started.net.graph, started.settings.write_features
        self._node = graph.result_of(layer, _comes_before_its_neuron(graph, layer))
        self._folder = _output_folder(started, started.settings.feature_path)

    def write(self, batch: int, data: _core.Dataset) -> None:
        features = self._run.net.features(data, self._node, self._run.settings.multiview_test)
        labels = (
            data.input(1)[:, : math.prod(self._run.provider.inputs[1])]
            if len(self._run.provider.inputs) > 1
            else np.empty((0, 0))
        )
        path = self._folder / f"data_batch_{batch}"
        write_pickle(path, {"data": features.astype(np.float32), "labels": np.ascontiguousarray(labels.T, np.float32)})
        meta = {"source_model": self._run.settings.load_file, "num_vis": features.shape[1]}
        if self._run.dialect != "v1":
            meta["batch_size"] = self._run.provider.meta().get("batch_size", len(features))
        write_pickle(self._folder / "batches.meta", meta)
        self._run.say(f"Wrote feature file {path}")


class PredictionWriter:
    def __init__(self, started: Run) -> None:
        graph, name = started.net.graph, started.settings.logreg_name
        softmaxes = {node["name"]: node["inputs"][-1] for node in graph.nodes() if node["type"] == "cost.logreg"}
        if name and name not in softmaxes:
            raise ConfigError(f"--logreg-name: '{name}' is not a cost.logreg layer; there are: {', '.join(softmaxes)}")
        self._run = started
        self._node = (
            graph.result_of(softmaxes[name], True) if name else answer_of(graph, started.provider.record.task.kind)
        )
        self._folder = _output_folder(started, started.settings.test_out)

    def write(self, batch: int, data: _core.Dataset) -> None:
        probabilities = self._run.net.features(data, self._node, self._run.settings.multiview_test)
        probabilities = self._run.provider.record.task.in_users_units(probabilities)
        source = self._run.checkpoint.parent if self._run.checkpoint else "a new net"
        write_pickle(
            self._folder / f"test_preds_{batch}",
            {"data": probabilities.astype(np.float32), "note": f"generated from {source}"},
        )


def make_writers(started: Run) -> list[FeatureWriter | PredictionWriter]:
    features = [FeatureWriter(started)] if started.settings.write_features else []
    return [*features, PredictionWriter(started)] if started.settings.test_out else [*features]
