"""Functions of one tensor's values."""

import math

from convnet.interop.fx.layers import Site, Static, Value, vector
from convnet.interop.fx.layout import axis_of, by_channel
from convnet.interop.fx.nodes import operation, require
from convnet.interop.fx.rules.registry import rule

_PLAIN = {
    "relu": "relu",
    "relu6": "brelu[6]",
    "sigmoid": "logistic",
    "tanh": "tanh[1,1]",
    "silu": "silu",
    "mish": "mish",
    "hardswish": "hardswish",
    "hardsigmoid": "hardsigmoid",
    "abs": "abs",
    "square": "square",
    "sqrt": "sqrt",
    "log": "log[0]",
    "log1p": "log[1]",
    "neg": "linear[-1,0]",
}
_SOFTPLUS_IS_LINEAR = 15  # from here on, to the precision of float32
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def neuron(at: Site, value: Value, name: str, *numbers: float) -> Value:
    require(all(map(math.isfinite, numbers)), "one of its numbers is not finite")
    listed = ",".join(repr(float(number)).removesuffix(".0") for number in numbers)
    return at.after(value, "neuron", neuron=f"{name}[{listed}]" if numbers else name)


def linear(at: Site, value: Value, factor: float, offset: float = 0) -> Value:
    return value if (factor, offset) == (1, 0) else neuron(at, value, "linear", factor, offset)


def constant_like(at: Site, value: Value, number: float) -> Value:
    # The value may be infinite, and 0 times that is NaN.
    return linear(at, neuron(at, value, "brelu", 1), 0, number)


@rule(*_PLAIN)
def plain(at: Site, input: Value) -> Value:
    return neuron(at, input, _PLAIN[operation(at.node)])


@rule("gelu")
def gelu(at: Site, input: Value, approximate: str) -> Value:
    return neuron(at, input, "gelu" if approximate == "none" else "gelutanh")


@rule("leaky_relu")
def leaky_relu(at: Site, input: Value, negative_slope: float) -> Value:
    return neuron(at, input, "leaky", negative_slope)


@rule("prelu")
def prelu(at: Site, input: Value, weight: Static) -> Value:
    slopes = math.prod(weight.shape)
    value = input if slopes == 1 else by_channel(at, input, [0])
    return at.after(value, "prelu", {"slopes": vector(weight, slopes)}, sharedSlope=slopes == 1 or None)


@rule("pow")
def power(at: Site, input: Value, exponent: float) -> Value:
    if exponent in (0, 1):
        return linear(at, input, exponent, 1 - exponent)
    if exponent in (0.5, 2):
        return neuron(at, input, "square" if exponent == 2 else "sqrt")
    require(math.isfinite(exponent), "its exponent is not finite")
    return at.after(input, "power", exponent=float(exponent))


@rule("reciprocal", "rsqrt")
def reciprocal(at: Site, input: Value) -> Value:
    return power(at, input, -0.5 if operation(at.node) == "rsqrt" else -1)


def _joined(at: Site, kind: str, first: Value, second: Value) -> Value:
    """Of two functions of one value, which so lie alike."""
    return first.held_by(at.add(kind, [first.layer, second.layer], first.layer.shape))


def _at_least(at: Site, value: Value, bound: float) -> Value:
    # Shifting round a ReLU would round small values away.
    return _joined(at, "eltmax", value, constant_like(at, value, bound))


@rule("clamp", "clip", "clamp_min", "clamp_max")
def clamp(at: Site, input: Value, min: float | None = None, max: float | None = None) -> Value:
    has_least, has_most = min is not None and min > -math.inf, max is not None and max < math.inf
    if min == 0 and (max is None or max > 0):
        return neuron(at, input, "brelu", max) if max is not None and has_most else neuron(at, input, "relu")
    value = _at_least(at, input, min) if min is not None and has_least else input
    return linear(at, _at_least(at, linear(at, value, -1), -max), -1) if max is not None and has_most else value


@rule("hardtanh")
def hardtanh(at: Site, input: Value, min_val: float, max_val: float) -> Value:
    return clamp(at, input, min_val, max_val)


@rule("elu")
def elu(at: Site, input: Value, alpha: float, scale: float, input_scale: float) -> Value:
    """With t = tanh(z / 2), exp(z) - 1 is 2 t / (1 - t), which loses nothing for z below 0."""
    require(input_scale > 0, "its input_scale is not above 0")
    above = neuron(at, input, "relu")
    below = input.held_by(at.add("eltsum", [input.layer, above.layer], input.layer.shape, coeffs=[1, -1]))
    tangent = neuron(at, below, "tanh", 1, input_scale / 2)
    curve = _joined(at, "eltprod", tangent, power(at, linear(at, tangent, -1, 1), -1))
    coefficients = [float(scale), 2.0 * alpha * scale]
    return input.held_by(at.add("eltsum", [above.layer, curve.layer], input.layer.shape, coeffs=coefficients))


@rule("selu")
def selu(at: Site, input: Value) -> Value:
    return elu(at, input, _SELU_ALPHA, _SELU_SCALE, 1)


@rule("celu")
def celu(at: Site, input: Value, alpha: float) -> Value:
    return elu(at, input, alpha, 1, 1 / alpha)


@rule("softplus")
def softplus(at: Site, input: Value, beta: float, threshold: float) -> Value:
    """As (x + |x|) / 2 - log(logistic(|x|)). Our softrelu turns into x too early."""
    require(beta > 0 and threshold >= _SOFTPLUS_IS_LINEAR, "its beta or its threshold is too low")
    size = neuron(at, input, "abs")
    rest = neuron(at, neuron(at, linear(at, size, beta), "logistic"), "log", 0)
    terms = [input.layer, size.layer, rest.layer]
    return input.held_by(at.add("eltsum", terms, input.layer.shape, coeffs=[0.5, 0.5, -1 / beta]))


@rule("softmax", "_softmax")
def softmax(at: Site, input: Value, dim: int, dtype: object = None, half_to_float: bool = False) -> Value:
    value = by_channel(at, input, [axis_of(input, dim)])
    return at.after(value, "softmax", over="channels" if value.layer.size > value.layer.shape[0] else None)
