"""From a module to a config and weights that have been checked against it."""

import warnings
from dataclasses import dataclass
from typing import Any

from convnet import _core
from convnet._common.arguments import Array
from convnet._common.config import graph_options, read_spec
from convnet.errors import ConfigError, ConfigWarning
from convnet.interop.fx.nodes import Shape
from convnet.interop.modules.checking import Check, livened
from convnet.interop.modules.endings import Ending, Layers, ending_for
from convnet.interop.modules.structure import Structure, structure_of
from convnet.interop.modules.ties import set_what_learns
from convnet.interop.modules.tracing import tensors_of, unwrapped


@dataclass(frozen=True)
class Conversion:
    structure: Structure
    ending: Ending

    @property
    def inputs(self) -> list[Shape]:
        return [self.structure.translation.inputs[0].shape, self.ending.labels]

    @property
    def task(self) -> str:
        return self.ending.task

    @property
    def layers(self) -> Layers:
        """With the data first."""
        layers = self.structure.translation.layers | self.ending.layers
        return dict(sorted(layers.items(), key=lambda item: item[1]["type"] != "data"))

    def config(self) -> Layers:
        """The start is for a net that is reset."""
        has_weights = any("weights" in binding.name for binding in self.structure.translation.bindings)
        return ({"DEFAULT": {"init": "he"}} if has_weights else {}) | self.layers

    def state(self) -> dict[str, Array]:
        return self.structure.state(tensors_of(self.structure.model))


def _unchecked(model: Any, shape: Shape, task: str | None, goes_back: bool) -> tuple[Conversion, list[str]]:
    structure = structure_of(unwrapped(model), shape)
    remarks = set_what_learns(structure.translation, structure.traced, tensors_of(structure.model), goes_back)
    remarks += structure.traced.remarks
    ending = ending_for(structure.translation.layers, structure.output, structure.output_shape, task)
    if structure.ends_in_log_softmax and not ending.has_softmax:
        raise ConfigError(f"the model ends in a log_softmax, which does not suit the task '{ending.task}'")
    return Conversion(structure, ending), remarks


def layers_of(model: Any, shape: Shape, task: str | None = None) -> Layers:
    """Only to compare with those of a conversion, since they are not checked."""
    return _unchecked(model, shape, task, goes_back=False)[0].layers


def convert(model: Any, shape: Shape, task: str | None = None, goes_back: bool = False) -> Conversion:
    """With `goes_back`, training changes only what can then be copied into the module."""
    conversion, remarks = _unchecked(model, shape, task, goes_back)
    structure, tensors = conversion.structure, tensors_of(conversion.structure.model)
    graph = _core.Graph(read_spec(conversion.config(), None, None, False), conversion.inputs, graph_options(0, 0))
    check, tensors = Check(structure, graph, graph.result_of(structure.output, False)), livened(tensors)
    if fault := check.fault(tensors, structure.state(tensors)):
        raise ConfigError(
            f"the net does not give the model's outputs in eval(): {fault}. The model may do in eval() other things "
            "than in train(), or draw random numbers there, or depend on the number of cases"
        )
    remarks += [f"the net has only the first of the model's {check.outputs} outputs"] * (check.outputs > 1)
    for remark in remarks:
        warnings.warn(remark, ConfigWarning, stacklevel=3)
    return conversion
