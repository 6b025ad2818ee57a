"""Rewrites that prepare a graph for inference. Each returns a new graph."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from darknet_py.graph import ops
from darknet_py.graph.ops import Array
from darknet_py.graph.value import Value, apply, constant, rewrite, walk


def freeze(outputs: Sequence[Value], arrays: Mapping[str, Array]) -> list[Value]:
    """Make the stored arrays constants, with batch norm folded into the layer before it."""

    def read(value: Value) -> Array:
        return arrays[value.op.key] if isinstance(value.op, ops.Stored) else value.array

    def fold(old: Value, new: Value) -> Value:
        if not isinstance(new.op, ops.BatchNorm):
            return new
        producer, *statistics = new.inputs
        if not isinstance(producer.op, ops.Conv | ops.Linear) or len(producer.inputs) > 2:
            return new
        x, weight = producer.inputs
        if not isinstance(weight.op, ops.Stored):
            return new
        scale, bias, mean, variance = (read(value).astype(np.float64) for value in statistics)
        gain = scale / np.sqrt(variance + ops.BATCH_NORM_EPSILON)
        per_filter = gain.astype(np.float32).reshape(-1, *[1] * (len(weight.shape) - 1))
        folded = constant(_without_denormals(read(weight) * per_filter))
        return apply(producer.op, x, folded, constant(_without_denormals(bias - mean * gain)), name=producer.name)

    def bind(old: Value, new: Value) -> Value:
        return constant(read(new)) if isinstance(new.op, ops.Stored) else new

    # Folding first means that a file's unfolded weights are never all in memory.
    return rewrite(rewrite(outputs, fold), bind)


def _without_denormals(array: Array) -> Array:
    """Dead channels of trained models decay to numbers so small that processors take a slow path for them."""
    array[np.abs(array) < 1e-25] = 0
    return array


def expand(activation: ops.Activation, x: Value) -> Value:
    """An activation's formula, written out on `x`."""
    return rewrite([activation.result], given={activation.argument: x})[0]


def readers(outputs: Sequence[Value]) -> dict[Value, list[Value]]:
    """For each value, those that take it as an input."""
    found: dict[Value, list[Value]] = defaultdict(list)
    for value in walk(outputs):
        for source in value.inputs:
            found[source].append(value)
    return found
