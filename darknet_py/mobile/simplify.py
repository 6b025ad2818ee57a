"""Rewriting a frozen graph in the ops that both mobile formats have."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np

from darknet_py.graph import Shape, Value, apply, concat, constant, ops, rewrite, walk
from darknet_py.graph.passes import decompose_activations, gain_and_shift
from darknet_py.support.arrays import Array

_LARGEST_SELECTION = 1 << 24


class MissingOpError(Exception):
    """The format has nothing that computes `value`."""

    def __init__(self, value: Value, what: str) -> None:
        super().__init__(what)
        self.layer = value.layer


@dataclass(frozen=True)
class Cutout(ops.Op):
    """The part of a map that starts at `corner`."""

    corner: ops.Pair
    sides: ops.Pair

    def shape(self, x: Shape) -> Shape:
        return (*x[:2], *self.sides)


def simplify(outputs: Sequence[Value], image: Value, activations: Collection[str]) -> list[Value]:
    """Activations other than those named become their formulas."""

    def rule(old: Value, new: Value) -> Value:
        simple = _simpler(new)
        for value in walk([simple], {*new.inputs, *(source for x in new.inputs for source in x.inputs)}):
            value.layer = old.layer
        return simple

    formulas = decompose_activations(outputs, [image], lambda name: name not in activations)
    return rewrite(formulas, rule, given={image: image})


def _simpler(value: Value) -> Value:
    op, x = value.op, value.inputs[0] if value.inputs else value
    match op:
        case ops.Residual():
            return x + value.inputs[1]
        case ops.Math("div") if value.inputs[1].is_constant:
            return _scaled(x, 1 / value.inputs[1].array)
        case ops.Math("mul") if value.inputs[1].is_constant:
            return _scaled(x, value.inputs[1].array)
        case ops.BatchNorm():
            gain, shift = (constant(part.reshape(1, -1, 1, 1)) for part in gain_and_shift(value))
            return x * gain + shift
        case ops.Linear():
            _, weight, *bias = value.inputs
            return apply(ops.Conv(), x, constant(weight.array.reshape(-1, *x.shape[1:])), *bias)
        case ops.Local():
            return _local(op, x, value.inputs[1])
        case ops.Softmax(groups) if groups > 1:
            by_group = x.rearrange((groups, x.channels // groups, -1), (1, 0, 2)).softmax()
            return by_group.rearrange(by_group.shape[1:], (1, 0, 2), x.shape[1:])
        case ops.Crop(sides):
            return apply(Cutout(((x.shape[2] - sides[0]) // 2, (x.shape[3] - sides[1]) // 2), sides), x)
        case ops.Resample():
            return _resampled(x, (value.shape[2], value.shape[3]))
        case ops.Gather(indices):
            if len(indices) * x.channels > _LARGEST_SELECTION:
                raise MissingOpError(value, f"a selection among {x.channels:,} channels")
            return apply(ops.Conv(), x, constant(np.equal.outer(indices, range(x.channels))[..., None, None]))
        case ops.ShapeLike():
            return x.rearrange(value.shape[1:])
        case ops.Repeat():
            return x
    return value


def _scaled(x: Value, factor: Array) -> Value:
    """In int8 every product is rounded, so two in a row become one."""
    if x.op == ops.Math("mul") and x.inputs[1].is_constant:
        x, factor = x.inputs[0], factor * x.inputs[1].array
    return x * constant(factor)


def _local(op: ops.Local, x: Value, weight: Value) -> Value:
    """A grouped convolution, in which each position's window is one group."""
    positions, filters, _, size, _ = weight.shape
    reach = (op.sides[0] - 1) * op.stride + 1, (op.sides[1] - 1) * op.stride + 1
    taps = [_every(op.stride, apply(Cutout((y, z), reach), x)) for y, z in product(range(size), range(size))]
    windows = concat(taps).rearrange((-1, positions), (1, 0), (-1, 1, 1))
    matrices = np.moveaxis(weight.array, 2, 4).reshape(positions * filters, -1, 1, 1)
    products = apply(ops.Conv(groups=positions), windows, constant(matrices))
    return products.rearrange((positions, filters), (1, 0), (filters, *op.sides))


def _resampled(x: Value, sides: ops.Pair) -> Value:
    x = _every(max(1, x.shape[3] // sides[1]), x)
    if (spread := sides[1] // x.shape[3]) > 1:
        kept = np.zeros((1, 1, x.shape[2] * spread, x.shape[3] * spread))
        kept[..., ::spread, ::spread] = 1
        x = apply(ops.Upsample(spread), x) * constant(kept)
    if (missing := max(sides[0] - x.shape[2], sides[1] - x.shape[3])) > 0:
        x = apply(ops.Pad(sides=(0, missing)), x)
    return x if x.shape[2:] == sides else apply(Cutout((0, 0), sides), x)


def _every(stride: int, x: Value) -> Value:
    return apply(ops.Pool("max", 1, (stride, stride)), x) if stride > 1 else x


def swaps(value: Value, channels_last: bool) -> list[Shape]:
    """A `Rearrange` as steps that each view the values in four axes, and swap the middle two.

    Mobile GPUs transpose nothing of more axes. Maps are stored with their `channels_last`, or else first.
    """
    assert isinstance(value.op, ops.Rearrange)
    shape = value.inputs[0].shape
    places = np.arange(prod(shape)).reshape(shape)
    if channels_last and len(shape) == 4:
        places = np.moveaxis(places.reshape(shape[0], *shape[2:], shape[1]), 3, 1)
    sources = value.op.evaluate(places)
    sources = (np.moveaxis(sources, 1, 3) if channels_last and sources.ndim == 4 else sources).ravel()

    wanted: list[tuple[int, int]] = []  # The stride and the length of each axis of the result, outermost first.
    while len(sources) > 1:
        steps = np.diff(sources)
        length = int(np.argmax(np.append(steps != steps[0], True))) + 1
        if len(sources) % length or (np.diff(sources.reshape(-1, length)) != steps[0]).any():
            return _swaps_through_channels_first(value)
        wanted.insert(0, (int(steps[0]), length))
        sources = sources[::length]

    axes, views = sorted(wanted, reverse=True), list[Shape]()
    for place, axis in enumerate(wanted):
        if (found := axes.index(axis)) > place:
            lengths = [length for _, length in axes]
            views.append((prod(lengths[:place]), prod(lengths[place:found]), axis[1], prod(lengths[found + 1 :])))
            axes.insert(place, axes.pop(found))
    return views


def _swaps_through_channels_first(value: Value) -> list[Shape]:
    """For an order that cuts across channels and rows, as YOLOv2's does. With channels first it only moves axes."""
    source, result = value.inputs[0].shape, value.shape
    there = [(source[0], prod(source[2:]), source[1], 1)] if len(source) == 4 else []
    back = [(result[0], result[1], prod(result[2:]), 1)] if len(result) == 4 else []
    return [*there, *swaps(value, channels_last=False), *back]
