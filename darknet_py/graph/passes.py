"""Rewrites that prepare a graph for inference. Each returns a new graph."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import gcd

import numpy as np

from darknet_py.graph import ops
from darknet_py.graph.value import Value, apply, concat, constant, rewrite, walk
from darknet_py.support.arrays import Array


def freeze(outputs: Sequence[Value], arrays: Mapping[str, Array]) -> list[Value]:
    """Make the stored arrays constants, with batch norm folded into the layer before it and dropout left out."""

    def bind(old: Value, new: Value) -> Value:
        if isinstance(new.op, ops.Stored):
            return apply(ops.Deferred(partial(arrays.__getitem__, new.op.key), new.shape))
        if isinstance(new.op, ops.Dropout):
            return new.inputs[0]
        if not isinstance(new.op, ops.BatchNorm):
            return new
        producer = new.inputs[0]
        if not isinstance(producer.op, ops.Conv | ops.Linear) or len(producer.inputs) > 2:
            return new
        x, weight = producer.inputs
        if not isinstance(weight.op, ops.Deferred):
            return new
        gain, shift = gain_and_shift(new)
        folded = apply(ops.Deferred(partial(_scaled, weight, gain), weight.shape))
        bias = constant(shift)
        folded.layer = bias.layer = old.layer
        return apply(producer.op, x, folded, bias, name=producer.name)

    return rewrite(outputs, bind)


def gain_and_shift(batch_norm: Value) -> tuple[Array, Array]:
    """What a frozen batch norm multiplies each channel by, and then adds."""
    scale, bias, mean, variance = (value.array.astype(np.float64) for value in batch_norm.inputs[1:])
    assert isinstance(batch_norm.op, ops.BatchNorm)
    gain = scale / np.sqrt(variance + batch_norm.op.epsilon)
    return gain.astype(np.float32), (bias - mean * gain).astype(np.float32)


def _scaled(weight: Value, gain: Array) -> Array:
    scaled: Array = weight.array * gain.reshape(-1, *[1] * (len(weight.shape) - 1))
    return scaled


def split_groups(outputs: Sequence[Value], lanes: int) -> list[Value]:
    """Write grouped convolutions, other than depthwise ones, as dense ones whose filters fill vectors of `lanes`."""

    def split(old: Value, new: Value) -> Value:
        if not isinstance(new.op, ops.Conv) or new.op.groups == 1 or is_depthwise(new):
            return new
        x, weight, *bias = new.inputs
        weights, channels, filters = weight.array, weight.shape[1], new.channels // new.op.groups
        together, pieces = lanes // gcd(lanes, filters), []
        for first in range(0, new.op.groups, together):
            count = min(together, new.op.groups - first)
            own = slice(first * filters, (first + count) * filters)
            blocks = weights[own].reshape(count, filters, 1, *weight.shape[1:])
            diagonal = blocks * np.eye(count, dtype=np.float32).reshape(count, 1, count, 1, 1, 1)
            dense = constant(diagonal.reshape(count * filters, count * channels, *weight.shape[2:]))
            source = x.slice(first * channels, (first + count) * channels)
            pieces.append(apply(replace(new.op, groups=1), source, dense, *(constant(b.array[own]) for b in bias)))
            pieces[-1].layer = old.layer
        return concat(pieces)

    return rewrite(outputs, split)


def is_depthwise(conv: Value) -> bool:
    return isinstance(conv.op, ops.Conv) and 1 < conv.op.groups == conv.channels == conv.inputs[0].channels


def decompose_activations(
    outputs: Sequence[Value], inputs: Sequence[Value], chosen: Callable[[str], bool] = lambda name: True
) -> list[Value]:
    """Replace the `chosen` activations after `inputs` with their formulas."""

    def expand(old: Value, new: Value) -> Value:
        if isinstance(new.op, ops.Activation) and chosen(new.op.name):
            return rewrite([new.op.result], given={new.op.argument: new.inputs[0]})[0]
        return new

    return rewrite(outputs, expand, given={value: value for value in inputs})


def readers(outputs: Sequence[Value]) -> dict[Value, list[Value]]:
    """For each value, those that take it as an input."""
    found: dict[Value, list[Value]] = defaultdict(list)
    for value in walk(outputs):
        for source in value.inputs:
            found[source].append(value)
    return found
