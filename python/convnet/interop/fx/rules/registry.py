"""Finds a node's rule, and checks the node's arguments against the rule's signature."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from torch.fx import Node

from convnet.interop.fx.chances import Chance, is_random
from convnet.interop.fx.layers import Site, Static, Value
from convnet.interop.fx.nodes import operation, require, schema_of

Rule = Callable[[Site, Mapping[str, Any]], Any]
Function = TypeVar("Function", bound=Callable[..., Any])

_KINDS = {Value: "depends on the input", Static: "is a fixed tensor", Chance: "is random"}
_RULES: dict[str, Rule] = {}


def _checked(function: Callable[..., Any]) -> Rule:
    signature, hints = inspect.signature(function), get_type_hints(function)
    parameters = dict(list(signature.parameters.items())[1:])
    needed = {name for name, parameter in parameters.items() if parameter.default is parameter.empty}

    def apply(at: Site, given: Mapping[str, Any]) -> Any:
        # An argument that a rule does not name could change the result.
        require(needed <= given.keys() <= parameters.keys(), f"no rule takes the arguments ({', '.join(given)})")
        for name, value in given.items():
            is_list = get_origin(hints[name]) is list
            hint = get_args(hints[name])[0] if is_list else hints[name]
            allowed = get_args(hint) or (hint,)
            for item in value if is_list and isinstance(value, list | tuple) else [value]:
                if type(item) in _KINDS:
                    require(type(item) in allowed, f"its '{name}' {_KINDS[type(item)]}")
                else:
                    require(not set(allowed) <= _KINDS.keys(), f"its '{name}' is not a tensor")
                    require(not isinstance(item, complex), f"its '{name}' is complex")
        return function(at, **given)

    return apply


def rule(*operations: str) -> Callable[[Function], Function]:
    """The function takes a Site, and then the arguments by their names in ATen's schemas, of all the overloads.

    A tensor comes as a Value, a Static or a Chance, and the node is refused unless the annotation allows that kind.
    """

    def register(function: Function) -> Function:
        _RULES.update(dict.fromkeys(operations, _checked(function)))
        return function

    return register


def rule_for(node: Node) -> Rule:
    is_known = schema_of(node) is not None and operation(node) in _RULES
    require("attention" not in operation(node), "no layer does attention")
    require(is_known or not is_random(node), "it draws random numbers")
    require(is_known, "no layer does this")
    return _RULES[operation(node)]
