"""Which of a module's tensors each matrix of the net is, and so whether training may change it."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch

from convnet.errors import ConfigError
from convnet.interop.fx import Binding, Translation
from convnet.interop.fx.aliases import hidden_writes
from convnet.interop.fx.nodes import ancestors, module_path, operation, place
from convnet.interop.modules.tracing import Tensors, Trace

_VIEWS = {
    *("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "permute", "transpose", "t", "numpy_T"),
    *("slice", "select", "narrow", "split", "split_with_sizes", "chunk", "unbind", "getitem", "flip", "expand"),
    *("repeat", "contiguous", "clone", "alias", "to", "_to_copy"),
}
_MOST_NAMED = 3


@dataclass(frozen=True)
class Tie:
    """A binding whose source is a tensor of the module, or some of its values in another order."""

    tensor: str
    places: Any = None  # of the source's values in the flattened tensor; None for all, in their order

    def overlaps(self, other: "Tie") -> bool:
        is_whole = self.places is None or other.places is None
        return self.tensor == other.tensor and (is_whole or bool(torch.isin(self.places, other.places).any()))


def tie_of(binding: Binding, traced: Trace, tensors: Tensors) -> Tie | None:
    """None for what is computed, or constant."""
    names = traced.made_of(binding.source)
    if len(names) != 1 or names[0] not in tensors:
        return None
    if binding.source in traced.weights:
        return Tie(names[0])
    if any(node not in traced.weights and operation(node) not in _VIEWS for node in ancestors([binding.source])):
        return None
    every = torch.arange(tensors[names[0]].numel())
    places = traced.evaluate(binding.source, {names[0]: every.reshape(tensors[names[0]].shape)}, skips_casts=True)
    if places.unique().numel() < places.numel():
        return None
    return Tie(names[0], None if torch.equal(places.flatten(), every) else places.flatten())


def _share(users: list[Binding], ties: dict[str, Tie], layers: dict[str, dict[str, Any]]) -> bool:
    """Makes later layers take the first one's weights, if layers can share these."""
    first, *later = users
    forms = {(layers[user.layer]["type"], user.shape, user.transposed) for user in users}
    if len(forms) > 1 or not all(user.name.endswith(".weights.0") and ties[user.name].places is None for user in users):
        return False
    for user in later:
        layers[user.layer]["weightSource"] = first.layer
    return True


def _listed(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(f"'{name}'" for name in names[:_MOST_NAMED]) + more


def _freeze(keys: dict[str, Any], learning: dict[str, bool]) -> bool:
    """`learning` is by the kind of matrix. False if some that should learn cannot, as all vectors have one rate."""
    vectors = {learns for kind, learns in learning.items() if kind != "weights.0"}
    is_moving = keys["type"] == "batchnorm" and not keys.get("stored")
    if not learning.get("weights.0") and vectors != {True} and not is_moving:
        keys["frozen"] = True
    else:
        keys |= {"epsW": 0} if learning.get("weights.0") is False else {}
        keys |= {"epsB": 0} if False in vectors else {}
    return len(vectors) < 2


def _check_statistic(binding: Binding, translation: Translation, traced: Trace, ties: dict[str, Tie]) -> None:
    refusal = f"cannot translate batch_norm in '{binding.layer}'"
    if binding.source is None:
        raise ConfigError(
            f"{refusal}: it has no running averages, and our layers do not normalise a test by its own minibatch"
        )
    if translation.layers[binding.layer].get("stored") or (tie := ties.get(binding.name)) is None:
        return
    for other in translation.bindings:
        is_read = tie.overlaps(ties[other.name]) if other.name in ties else tie.tensor in traced.made_of(other.source)
        if is_read and other is not binding:
            raise ConfigError(f"{refusal}: '{other.layer}' also reads '{tie.tensor}', and would not see it move")


def _written(bindings: list[Binding], traced: Trace) -> list[str]:
    """The module's tensors that the net takes and forward() changes."""
    sources = ancestors(binding.source for binding in bindings if binding.source)
    # torch.tensor() is traced as a constant that is detached in place.
    writers = {node: writer for node, writer in hidden_writes(traced.graph).items() if operation(writer) != "detach"}
    changing_weights = {writer for node, writer in writers.items() if node in traced.weights}
    for node, writer in writers.items():
        if node in sources and writer not in sources and writer not in changing_weights:
            raise ConfigError(
                f"cannot translate {operation(writer)} in {place(module_path(writer))}: "
                "it changes a part of a fixed tensor in place; make that tensor once, as a buffer"
            )
    return [traced.weights[node] for node in writers if node in sources and node in traced.weights]


def set_what_learns(translation: Translation, traced: Trace, tensors: Tensors, goes_back: bool) -> list[str]:
    """Changes the layers' keys, so that the net stays the module with some values of its parameters.

    Unless it `goes_back` into the module, computed weights learn as plain ones. Returns remarks for the user.
    """
    layers, bindings = translation.layers, translation.bindings
    ties = {binding.name: tie for binding in bindings if (tie := tie_of(binding, traced, tensors))}
    users = defaultdict(list)
    for binding in (binding for binding in bindings if binding.name in ties):
        users[ties[binding.name].tensor].append(binding)
    computing = {name for binding in bindings if binding.name not in ties for name in traced.made_of(binding.source)}
    held_back: dict[str, list[str]] = defaultdict(list)  # the tensors that would learn in PyTorch, by the reason
    unbound = []
    learning: dict[str, dict[str, bool]] = defaultdict(dict)
    for binding in bindings:
        if binding.is_statistic:
            _check_statistic(binding, translation, traced, ties)
            continue
        learners = [name for name in traced.made_of(binding.source) if name in traced.learners]
        learns = bool(learners) and (tie := ties.get(binding.name)) is not None
        if learners and not learns and not goes_back:
            learns = True
            unbound.append(binding.layer)
        elif learners and goes_back and not computing.isdisjoint(learners):
            learns = False
            held_back["the module computes its weights from them"] += learners
        elif learns and tie is not None:
            rivals = [user for user in users[tie.tensor] if tie.overlaps(ties[user.name])]
            if len(rivals) > 1 and not (learns := _share(rivals, ties, layers)):
                held_back["they are used more than once, and layers can share only whole weight matrices"] += learners
        learning[binding.layer][binding.name.removeprefix(f"{binding.layer}.")] = learns
    if written := _written(bindings, traced):
        held_back["the module changes them itself, in forward()"] += written
    for layer, kinds in learning.items():
        if not _freeze(layers[layer], kinds):
            held_back["a norm's scales and biases learn together, and the others do not"].append(layer)
    remarks = [f"training will not change {_listed(names)}: {reason}" for reason, names in held_back.items()]
    plain = f"the module computes the weights of {_listed(unbound)} from its parameters; here they learn as plain ones"
    return remarks + [plain] * bool(unbound)
