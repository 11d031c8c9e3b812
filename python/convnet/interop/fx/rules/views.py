"""Operations that only move values: views, parts of a tensor, and tensors that are joined."""

import itertools
import math

from convnet.interop.fx.layers import Site, Static, Value, unless
from convnet.interop.fx.layout import (
    LONGEST_SIDE,
    around,
    arranged,
    axis_of,
    expanded,
    leading,
    lies_as,
    reshaped,
    shaped,
    transposed,
    with_side,
)
from convnet.interop.fx.nodes import Shape, operation, require, shape_of
from convnet.interop.fx.rules.arithmetic import for_each_case
from convnet.interop.fx.rules.registry import rule


def _result_shape(at: Site) -> Shape:
    return shape_of(at.node)[1:]


@rule("contiguous", "clone", "alias", "to", "_to_copy", "type_as")
def same_values(
    at: Site,
    input: Value,
    other: Value | Static | None = None,
    dtype: object = None,
    layout: object = None,
    device: object = None,
    pin_memory: object = None,
    non_blocking: object = None,
    copy: object = None,
    memory_format: object = None,
) -> Value:
    return input


@rule("view", "_unsafe_view", "reshape", "view_as", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze")
def reshape(
    at: Site,
    input: Value,
    other: Value | Static | None = None,
    size: object = None,
    sizes: object = None,
    shape: object = None,
    dim: object = None,
    start_dim: object = None,
    end_dim: object = None,
) -> Value:
    return reshaped(at, input, _result_shape(at))


@rule("permute")
def permute(at: Site, input: Value, dims: list[int]) -> Value:
    return transposed(input, [axis_of(input, dim) for dim in dims[1:]])


@rule("transpose", "swapaxes", "swapdims")
def transpose(at: Site, input: Value, dim0: int = 0, dim1: int = 0, axis0: int = 0, axis1: int = 0) -> Value:
    first, second = axis_of(input, dim0 or axis0), axis_of(input, dim1 or axis1)
    return transposed(input, [{first: second, second: first}.get(axis, axis) for axis in range(len(input.shape))])


@rule("movedim", "moveaxis")
def move_axis(at: Site, input: Value, source: int | list[int], destination: int | list[int]) -> Value:
    sources, places = ([dims] if isinstance(dims, int) else dims for dims in (source, destination))
    moved = {axis_of(input, place): axis_of(input, dim) for dim, place in zip(sources, places, strict=True)}
    others = (axis for axis in range(len(input.shape)) if axis not in moved.values())
    return transposed(input, [moved[place] if place in moved else next(others) for place in range(len(input.shape))])


@rule("expand", "expand_as", "broadcast_to")
def expand(
    at: Site, input: Value, other: Value | Static | None = None, size: object = None, implicit: object = None
) -> Value:
    require(len(_result_shape(at)) == len(input.shape), "it puts a dimension before the cases")
    return expanded(at, input, _result_shape(at))


def _regrouped(at: Site, value: Value, sides: Shape, axes: list[int]) -> Value:
    return reshaped(at, transposed(reshaped(at, value, sides), axes), _result_shape(at))


@rule("pixel_shuffle")
def pixel_shuffle(at: Site, input: Value, upscale_factor: int) -> Value:
    require(len(input.shape) == 3, "its input is not an image for each case")
    source, shape = arranged(at, input, shape=input.shape).layer, _result_shape(at)
    return Value.plain(at.add("pixelshuffle", [source], shape, factor=upscale_factor), shape)


@rule("pixel_unshuffle")
def pixel_unshuffle(at: Site, input: Value, downscale_factor: int) -> Value:
    require(len(input.shape) == 3, "its input is not an image for each case")
    (channels, height, width), step = input.shape, downscale_factor
    return _regrouped(at, input, (channels, height // step, step, width // step, step), [0, 2, 4, 1, 3])


@rule("channel_shuffle")
def channel_shuffle(at: Site, input: Value, groups: int) -> Value:
    return _regrouped(at, input, (groups, input.shape[0] // groups, math.prod(input.shape[1:])), [1, 0, 2])


def narrowed(at: Site, value: Value, axis: int, start: int, end: int) -> Value:
    side, layer = value.shape[axis], value.layer
    if end - start == side:
        return value
    outer, _, inner = around(value, axis, axis)
    if outer == 1:
        layer = layer if layer.shape[0] % side == 0 else shaped(at, layer, (side, 1, inner))
        each = layer.shape[0] // side
        shape = with_side(layer.shape, 0, (end - start) * each)
        part = at.add("slice", [layer], shape, start=unless(start * each, 0), end=end * each)
    elif inner == 1 and layer.shape[2:] == (side,):
        shape = with_side(layer.shape, 2, end - start)
        part = at.add("crop", [layer], shape, startX=start, startY=0, sizeX=shape[2], sizeY=shape[1])
    else:
        layer, shape = shaped(at, layer, (outer, side, inner)), (outer, end - start, inner)
        part = at.add("crop", [layer], shape, startX=0, startY=start, sizeX=inner, sizeY=shape[1])
    return Value(part, with_side(value.shape, axis, end - start), value.order)


def lengthened(at: Site, value: Value, axis: int, before: int, after: int, fill: float = 0) -> Value:
    if before == after == 0:
        return value
    image = around(value, axis, axis)
    longer = with_side(image, 1, before + image[1] + after)
    require(max(longer[1:]) <= LONGEST_SIDE, f"it pads rows of more than {LONGEST_SIDE} values")
    layer = at.add("pad", [shaped(at, value.layer, image)], longer, top=before, bottom=after, value=unless(fill, 0))
    return Value(layer, with_side(value.shape, axis, longer[1]), value.order)


@rule("slice")
def slice_of(at: Site, input: Value, dim: int, start: int | None, end: int | None, step: int) -> Value:
    if dim % (len(input.shape) + 1) == 0:  # all the cases, since as many come out
        return input
    axis = axis_of(input, dim)
    taken = range(input.shape[axis])[start:end:step]
    if step == 1:
        return narrowed(at, input, axis, taken.start, taken.stop)
    # The first of each run of `step`.
    stop = taken.start + len(taken) * step
    runs = narrowed(at, input, axis, taken.start, min(stop, input.shape[axis]))
    runs = lengthened(at, runs, axis, 0, max(stop - input.shape[axis], 0))
    runs = reshaped(at, runs, (*input.shape[:axis], len(taken), step, *input.shape[axis + 1 :]))
    return reshaped(at, narrowed(at, runs, axis + 1, 0, 1), _result_shape(at))


@rule("narrow")
def narrow(at: Site, input: Value, dim: int, start: int, length: int) -> Value:
    axis = axis_of(input, dim)
    return narrowed(at, input, axis, start % input.shape[axis], start % input.shape[axis] + length)


@rule("select")
def select(at: Site, input: Value, dim: int, index: int) -> Value:
    return reshaped(at, narrow(at, input, dim, index, 1), _result_shape(at))


@rule("split", "split_with_sizes", "chunk", "unbind")
def split(
    at: Site, input: Value, dim: int, split_size: object = None, split_sizes: object = None, chunks: object = None
) -> list[Value | None]:
    axis, shapes = axis_of(input, dim), [tuple(part.shape[1:]) for part in at.node.meta["val"]]
    ends = list(itertools.accumulate(1 if operation(at.node) == "unbind" else shape[axis] for shape in shapes))
    return [
        reshaped(at, narrowed(at, input, axis, start, end), shape) if end > start else None
        for start, end, shape in zip([0, *ends], ends, shapes, strict=False)
    ]


@rule("cat", "concat", "concatenate")
def concatenate(at: Site, tensors: list[Value | Static], dim: int) -> Value:
    like = next(part for part in tensors if isinstance(part, Value))
    require(at.draws or all(isinstance(part, Value) for part in tensors), "one of its tensors is fixed")
    parts = [part for part in tensors if math.prod(part.shape)]
    return joined(at, [part if isinstance(part, Value) else for_each_case(at, part, like) for part in parts], dim)


def joined(at: Site, tensors: list[Value], dim: int) -> Value:
    if len(tensors) == 1:
        return tensors[0]
    axis = axis_of(tensors[0], dim)
    order = leading(next((part for part in tensors if lies_as(part, leading(part, [axis]))), tensors[0]), [axis])
    layers = [arranged(at, part, order).layer for part in tensors]
    pixels = {layer.shape[1:] for layer in layers}
    stacks = len(pixels) == 1
    shape = (sum(layer.shape[0] if stacks else layer.size for layer in layers), *(pixels.pop() if stacks else ()))
    sides = with_side(tensors[0].shape, axis, sum(part.shape[axis] for part in tensors))
    return Value(at.add("concat", layers, shape), sides, order)


@rule("stack")
def stack(at: Site, tensors: list[Value], dim: int) -> Value:
    dim %= len(tensors[0].shape) + 2
    require(dim > 0, "it puts a dimension before the cases")
    shape = with_side(_result_shape(at), dim - 1, 1)
    return joined(at, [reshaped(at, part, shape) for part in tensors], dim)


def _repeated(at: Site, value: Value, counts: list[int], is_interleaved: bool) -> Value:
    """Each axis gets a neighbour of length 1, along which it is expanded."""
    step = 1 if is_interleaved else -1
    narrow, wide = (
        tuple(side for pair in zip(value.shape, each, strict=True) for side in pair[::step])
        for each in ([1] * len(counts), counts)
    )
    return reshaped(at, expanded(at, reshaped(at, value, narrow), wide), _result_shape(at))


@rule("repeat", "tile")
def repeat(at: Site, input: Value, repeats: object = None, dims: object = None) -> Value:
    require(len(_result_shape(at)) == len(input.shape), "it puts a dimension before the cases")
    return _repeated(at, input, [new // old for new, old in zip(_result_shape(at), input.shape, strict=True)], False)


@rule("repeat_interleave")
def repeat_each(at: Site, input: Value, repeats: int, dim: int | None, output_size: object = None) -> Value:
    return _repeated(at, input, list(with_side((1,) * len(input.shape), axis_of(input, dim or 0), repeats)), True)


@rule("roll")
def roll(at: Site, input: Value, shifts: list[int], dims: list[int]) -> Value:
    for shift, dim in zip(shifts, dims or [0], strict=True):
        side = input.shape[axis := axis_of(input, dim)]
        if cut := -shift % side:
            input = joined(at, [narrowed(at, input, axis, cut, side), narrowed(at, input, axis, 0, cut)], dim)
    return input
