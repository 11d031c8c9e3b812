"""Records what a module does in training as a graph, and runs it as in a test. Neither changes the module."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from io import StringIO
from traceback import walk_tb
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from convnet.errors import ConfigError
from convnet.interop.fx.nodes import Shape, ancestors, operation, place
from convnet.interop.modules.constants import free_constants
from convnet.interop.modules.restoring import restored
from convnet.interop.modules.stopping import open_blocks, pass_stops
from convnet.interop.modules.watching import leaves, watching

Tensors = Mapping[str, Any]

_TRACED_CASES = 2


def unwrapped(model: Any) -> Any:
    """Without the wrappers of torch.compile and of data parallelism."""
    if not isinstance(model, torch.nn.Module):
        raise ConfigError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
    if isinstance(model, torch.jit.ScriptModule):
        raise ConfigError("the model is TorchScript; give the module that it was made from")
    if isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    return unwrapped(model._orig_mod) if "_orig_mod" in dict(model.named_children()) else model


def tensors_of(model: Any) -> dict[str, Any]:
    """Its parameters and buffers. One that has several names is listed under the first."""
    tensors = dict(model.named_parameters()) | dict(model.named_buffers())
    for name, tensor in tensors.items():
        if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise ConfigError(f"'{name}' has no values yet; load the model's weights, or call it once if it is lazy")
    return tensors


@contextmanager
def _unnoticed(model: Any, with_values: bool = False) -> Iterator[None]:
    with (
        restored(model, with_values),
        torch.random.fork_rng(devices=[]),
        torch.compiler.set_stance("force_eager"),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")  # they speak of this tracing, or will come again when the user runs it
        yield


@contextmanager
def _quietly() -> Iterator[None]:
    """A failed export prints its graph and its own tracebacks."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(before)


def _failure(model: Any, error: Exception) -> str:
    """The innermost module that was running, and the error's first line."""
    paths = {id(module): path for path, module in model.named_modules()}
    running = [paths.get(id(frame.f_locals.get("self"))) for frame, _ in walk_tb(error.__traceback__)]
    path = next(filter(None, reversed(running)), "")
    cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    if "DataDependent" in type(error).__name__:
        cause = "what it does depends on a tensor's values, as with `if x.sum() > 0`, item() or momentum=None"
    return f"{place(path)}: {cause}"


@dataclass(frozen=True)
class Trace:
    graph: Graph
    output: Node
    weights: dict[Node, str]  # the placeholders of parameters, buffers and constants, with their names
    constants: Tensors  # that the module holds outside its parameters and buffers, or makes in forward()
    learners: set[str]  # the parameters that take a gradient in training
    remarks: list[str]  # for the user

    def made_of(self, node: Node | None) -> list[str]:
        """The names of the parameters, buffers and constants."""
        return sorted({self.weights[each] for each in ancestors([node] if node else []) if each in self.weights})

    def evaluate(self, node: Node, tensors: Tensors, skips_casts: bool = False) -> Any:
        """A static node's value, for these parameters and buffers."""
        needed, values = ancestors([node]), {}
        for each in (each for each in self.graph.nodes if each in needed):
            if each.op == "placeholder":
                name = self.weights[each]
                values[each] = (tensors[name] if name in tensors else self.constants[name]).detach()
                values[each] = values[each].clone() if len(needed) > 1 else values[each]  # it may be written in place
            elif each.op == "get_attr":
                values[each] = getattr(self.graph.owning_module, str(each.target))
            elif skips_casts and operation(each) in ("to", "_to_copy"):
                values[each] = values[each.args[0]]
            else:
                args, kwargs = map_arg((each.args, each.kwargs), values.__getitem__)
                values[each] = each.target(*args, **kwargs)
        return values[node]


def trace(model: Any, shape: Shape) -> Trace:
    tensors = tensors_of(model)
    like = next((tensor for tensor in tensors.values() if tensor.is_floating_point()), torch.zeros(()))
    with (
        _unnoticed(model, with_values=not model.training),
        _quietly(),
        watching(model) as watch,
        torch.inference_mode(False),
        torch.enable_grad(),
    ):
        try:
            if not model.training:  # else it keeps the parts that its user has put in eval()
                model.train()
            learners = {name for name, tensor in tensors.items() if tensor.requires_grad}
            program = torch.export.export(model, (like.new_zeros(_TRACED_CASES, *shape),), strict=False)
        except Exception as error:  # whatever the model's own code raises
            raise ConfigError(f"with inputs of {shape}, cannot trace {_failure(model, error)}") from error
    first_names = {id(tensor): name for name, tensor in tensors.items()}
    every_name = [*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)]
    usual = {name: first_names[id(tensor)] for name, tensor in every_name}
    nodes = {node.name: node for node in program.graph.nodes}
    weights = {
        nodes[spec.arg.name]: usual.get(spec.target, spec.target)
        for spec in program.graph_signature.input_specs
        if spec.target is not None
    }
    outputs = [nodes[name] for name in program.graph_signature.user_outputs if name in nodes]
    if not outputs:
        raise ConfigError("the model returns no tensor")
    (end,) = program.graph.find_nodes(op="output")
    end.args = (outputs[0],)
    open_blocks(program.graph_module, has_own_gradients="function" in watch.remarks)
    free_constants(program.graph, set(weights))
    learners -= pass_stops(end.args[0], weights, {usual.get(name, name) for name in watch.reached})
    return Trace(program.graph, end.args[0], weights, dict(program.constants), learners, [*watch.remarks.values()])


class _InEval(torch.nn.Module):  # type: ignore[misc]
    """So that the model's train(False) finds the tensors that are put in place of its own."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Any) -> Any:
        self.model.train(False)
        return self.model(inputs)


def outputs_in_eval(model: Any, tensors: Tensors, inputs: Any) -> list[Any]:
    """With copies of these tensors in place of its own, on the CPU and in the inputs' type."""
    moved = {
        f"model.{name}": tensor.detach().to("cpu", inputs.dtype if tensor.is_floating_point() else None, copy=True)
        for name, tensor in tensors.items()
    }
    with _unnoticed(model), torch.no_grad(), torch.autocast("cpu", enabled=False):
        try:
            return leaves(torch.func.functional_call(_InEval(model), moved, (inputs.clone(),)))
        except Exception as error:  # whatever the model's own code raises
            raise ConfigError(
                f"to check the net, the model is run on the CPU in {inputs.dtype} on {len(inputs)} cases, "
                f"but it fails in {_failure(model, error)}"
            ) from error
