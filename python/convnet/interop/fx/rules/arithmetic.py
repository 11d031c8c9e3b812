"""Sums, products and maxima of two tensors, with PyTorch's broadcasting."""

import math
from collections.abc import Sequence

from convnet.interop.fx.chances import Chance
from convnet.interop.fx.layers import Site, Static, Value, vector
from convnet.interop.fx.layout import arranged, by_channel, expanded, lies_as, long_axes, shaped, size_of
from convnet.interop.fx.nodes import Shape, operation, require
from convnet.interop.fx.rules.dropout import masked
from convnet.interop.fx.rules.neurons import constant_like, linear, neuron, power
from convnet.interop.fx.rules.patterns import global_response_norm
from convnet.interop.fx.rules.registry import rule

Operand = Value | Static | float
_GATED = {"logistic": "silu", "hardsigmoid": "hardswish"}  # x times the neuron of x


def _common_shape(first: Value, second: Value) -> Shape:
    require(len(first.shape) == len(second.shape), "it broadcasts the cases against another dimension")
    return tuple(map(max, first.shape, second.shape))


def _alike(at: Site, first: Value, second: Value) -> tuple[Value, Value]:
    """Of one shape, and lying in one order: that of the first which need not be repeated."""
    shape = _common_shape(first, second)
    order = (first if first.shape == shape or second.shape != shape else second).order
    return arranged(at, expanded(at, first, shape), order), arranged(at, expanded(at, second, shape), order)


def with_vector(at: Site, value: Value, axes: Sequence[int], kind: str, tensor: Static) -> Value:
    """A `scale` or a `bias` layer, for a tensor that has these axes of the value."""
    held = {"scales" if kind == "scale" else "biases": vector(tensor, size_of(value, axes))}
    return at.after(by_channel(at, value, axes), kind, held)


def _with_static(at: Site, value: Value, kind: str, tensor: Static) -> Value:
    rank = len(value.shape)
    require(len(tensor.shape) <= rank + 1, "it broadcasts the cases against another dimension")
    cases, *sides = (1,) * (rank + 1 - len(tensor.shape)) + tensor.shape
    require(cases == 1, "its fixed operand has a part for each case")
    value = expanded(at, value, tuple(map(max, value.shape, sides)))
    return with_vector(at, value, [axis for axis in range(rank) if sides[axis] > 1], kind, tensor)


def for_each_case(at: Site, tensor: Static, like: Value) -> Value:
    """`like` only lends its cases."""
    require(len(tensor.shape) == len(like.shape) + 1, "its fixed operand has no dimension for the cases")
    first = at.add("slice", [shaped(at, like.layer, (like.layer.size,))], (1,), end=1)
    return _with_static(at, constant_like(at, Value.plain(first, (1,) * len(like.shape)), 0), "bias", tensor)


def _as_data(at: Site, operand: Operand, like: Value) -> Value:
    if isinstance(operand, Static):
        return _with_static(at, constant_like(at, like, 1), "scale", operand)
    return operand if isinstance(operand, Value) else constant_like(at, like, operand)


def weighted_sum(at: Site, first: Operand, second: Operand, factors: tuple[float, float] = (1, 1)) -> Value:
    if not isinstance(first, Value):
        return weighted_sum(at, second, first, factors[::-1])
    own, other = factors
    if isinstance(second, Static) and other != 0:
        return linear(at, _with_static(at, linear(at, first, own / other), "bias", second), other)
    if not isinstance(second, Value | Static):
        return linear(at, first, own, other * second)
    first, second = _alike(at, first, _as_data(at, second, first))
    for x, branch in ((first.layer, second.layer), (second.layer, first.layer)) if factors == (1, 1) else ():
        if norm := global_response_norm(at, x, branch):
            return first.held_by(norm)
    coefficients = None if factors == (1, 1) else [float(factor) for factor in factors]
    return first.held_by(at.add("eltsum", [first.layer, second.layer], first.layer.shape, coeffs=coefficients))


def _gating(at: Site, value: Value, gate: Value) -> Value | None:
    """The neuron that a product is, if it is one."""
    if value.shape != gate.shape or not lies_as(gate, value.order):
        return None
    if value.layer is gate.layer:
        return neuron(at, value, "square")
    is_gated = gate.layer.inputs == [value.layer] and gate.layer.keys.get("neuron") in _GATED
    return neuron(at, value, _GATED[gate.layer.keys["neuron"]]) if is_gated else None


def _product_of_data(at: Site, first: Value, second: Value) -> Value:
    if gated := _gating(at, first, second) or _gating(at, second, first):
        return gated
    shape = _common_shape(first, second)
    whole, factors = (second, first) if second.layer.size > first.layer.size else (first, second)
    whole = expanded(at, whole, shape)
    lying = long_axes(whole, whole.order)
    varying = long_axes(factors, lying)
    size = factors.layer.size
    if factors.shape == shape:
        repeated = arranged(at, factors, whole.order, whole.layer.shape).layer
    elif varying and varying == lying[-len(varying) :]:  # one for each pixel
        pixels = whole.layer.shape[1:] if math.prod(whole.layer.shape[1:]) == size else (1, size)
        whole = whole.held_by(shaped(at, whole.layer, (whole.layer.size // size, *pixels)))
        repeated = arranged(at, factors, whole.order, (1, *pixels)).layer
    else:
        whole = by_channel(at, whole, varying) if varying else whole
        repeated = arranged(at, factors, whole.order).layer
        repeated = repeated if repeated.shape[0] == size else shaped(at, repeated, (size,))
    return whole.held_by(at.add("eltprod", [whole.layer, repeated], whole.layer.shape))


def product(at: Site, first: Operand | Chance, second: Operand | Chance) -> Value:
    if not isinstance(first, Value):
        require(isinstance(second, Value), "neither of its factors depends on the input")
        return product(at, second, first)
    if isinstance(second, Value):
        return _product_of_data(at, first, second)
    if isinstance(second, Chance):
        return masked(at, first, second)
    return _with_static(at, first, "scale", second) if isinstance(second, Static) else linear(at, first, second)


@rule("add", "sub", "subtract", "rsub")
def add(at: Site, input: Operand, other: Operand, alpha: float) -> Value:
    factors = {"add": (1, alpha), "rsub": (-alpha, 1)}.get(operation(at.node), (1, -alpha))
    return weighted_sum(at, input, other, factors)


@rule("mul", "multiply")
def multiply(at: Site, input: Operand | Chance, other: Operand | Chance) -> Value:
    return product(at, input, other)


@rule("div", "divide", "true_divide")
def divide(at: Site, input: Operand, other: Operand, rounding_mode: str | None = None) -> Value:
    require(rounding_mode is None, "it rounds")
    if isinstance(other, Static):
        assert isinstance(input, Value)  # as one operand is
        other = _as_data(at, other, input)
    if isinstance(other, Value):
        return product(at, input, power(at, other, -1))
    require(other != 0, "it divides by 0")
    return product(at, input, 1 / other)


@rule("addcmul")
def add_product(at: Site, input: Operand, tensor1: Operand, tensor2: Operand, value: float) -> Value:
    return weighted_sum(at, input, product(at, tensor1, tensor2), (1, value))


@rule("maximum", "minimum")
def extreme(at: Site, input: Operand, other: Operand) -> Value:
    """Equal operands get half the gradient each, but from an eltmax all of it. The maximum of the larger and the
    smaller gives them twice that, and otherwise the same; so the result is a weighted difference of the two."""
    if not isinstance(input, Value):
        return extreme(at, other, input)

    def larger(first: Value, second: Value) -> Value:
        return first.held_by(at.add("eltmax", [first.layer, second.layer], first.layer.shape))

    sign = -1 if operation(at.node).startswith("min") else 1
    operands = _alike(at, input, _as_data(at, other, input))
    high, low = (larger(*(linear(at, each, factor) for each in operands)) for factor in (sign, -sign))
    return weighted_sum(at, high, larger(high, linear(at, low, -1)), (1.5 * sign, -0.5 * sign))
