"""Symbolic tensors. Arithmetic on them builds the graph; on constants it computes the result at once."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from darknet_py.graph import ops
from darknet_py.graph.ops import Dims, Op, Shape
from darknet_py.support.arrays import Array


@dataclass(eq=False, repr=False, slots=True)
class Value:
    """The result of `op` on `inputs`. `layer` is the index of the section that made it."""

    op: Op
    inputs: tuple[Value, ...]
    shape: Shape
    name: str = ""
    layer: int = -1

    def __repr__(self) -> str:
        return f"<{type(self.op).__name__} {self.shape} in layer {self.layer}>"

    @property
    def channels(self) -> int:
        return self.shape[1]

    @property
    def is_constant(self) -> bool:
        return isinstance(self.op, ops.Constant)

    @property
    def array(self) -> Array:
        """The contents of a constant."""
        assert isinstance(self.op, ops.Constant)
        return self.op.array

    def named(self, name: str) -> Value:
        """What generated code calls this value."""
        self.name = self.name or name
        return self

    def __add__(self, other: Value | float) -> Value:
        return _math("add", self, other)

    def __sub__(self, other: Value | float) -> Value:
        return self if other == 0 else _math("sub", self, other)

    def __rsub__(self, other: float) -> Value:
        return _math("sub", other, self)

    def __mul__(self, other: Value | float) -> Value:
        return self if other == 1 else _math("mul", self, other)

    def __truediv__(self, other: Value | float) -> Value:
        return self if other == 1 else _math("div", self, other)

    def __rtruediv__(self, other: float) -> Value:
        return _math("div", other, self)

    def __pow__(self, exponent: float) -> Value:
        return _math("pow", self, exponent)

    def __neg__(self) -> Value:
        return self * -1

    __radd__ = __add__
    __rmul__ = __mul__

    def maximum(self, other: Value | float) -> Value:
        return _math("maximum", self, other)

    def minimum(self, other: Value | float) -> Value:
        return _math("minimum", self, other)

    def clamp(self, low: float, high: float) -> Value:
        return self.maximum(low).minimum(high)

    def abs(self) -> Value:
        return _math("abs", self)

    def exp(self) -> Value:
        return _math("exp", self)

    def floor(self) -> Value:
        return _math("floor", self)

    def sqrt(self) -> Value:
        return _math("sqrt", self)

    def tanh(self) -> Value:
        return _math("tanh", self)

    def sigmoid(self) -> Value:
        return _math("sigmoid", self)

    def step(self) -> Value:
        """1 where the value is above zero, else 0."""
        return _math("step", self)

    def sum(self, *axes: int) -> Value:
        return apply(ops.Reduce("sum", axes), self)

    def mean(self, *axes: int) -> Value:
        return apply(ops.Reduce("mean", axes), self)

    def max(self, *axes: int) -> Value:
        return apply(ops.Reduce("max", axes), self)

    def softmax(self, groups: int = 1) -> Value:
        return apply(ops.Softmax(groups), self)

    def slice(self, start: int, stop: int | None = None) -> Value:
        """Channels from `start` up to `stop`, or to the end."""
        stop = self.channels if stop is None else stop
        return self if (start, stop) == (0, self.channels) else apply(ops.Slice(start, stop), self)

    def gather(self, channels: ArrayLike) -> Value:
        return apply(ops.Gather(np.asarray(channels, np.int64), self.channels), self)

    def rearrange(self, view: Dims, order: tuple[int, ...] = (), result: Dims = ()) -> Value:
        return apply(ops.Rearrange(view, order, result), self)

    def flatten(self) -> Value:
        """As a 1x1 map."""
        return self.rearrange((-1, 1, 1))


def apply(op: Op, *inputs: Value, name: str = "") -> Value:
    if isinstance(op, ops.Foldable) and all(value.is_constant for value in inputs):
        return constant(op.evaluate(*(value.array for value in inputs)))
    return Value(op, inputs, op.shape(*(value.shape for value in inputs)), name)


def constant(values: ArrayLike) -> Value:
    array = np.asarray(values, np.float32)
    return Value(ops.Constant(array), (), array.shape)


def blank(shape: Shape) -> Value:
    """A constant that takes no memory, for ops that read only its shape."""
    return constant(np.broadcast_to(np.float32(0), shape))


def placeholder(shape: Shape) -> Value:
    return apply(ops.Input(shape))


def concat(values: Sequence[Value]) -> Value:
    """Join along the channels."""
    return apply(ops.Concat(), *values) if len(values) > 1 else values[0]


def _math(function: str, *operands: Value | float) -> Value:
    return apply(ops.Math(function), *(x if isinstance(x, Value) else constant(x) for x in operands))


def walk(outputs: Iterable[Value], known: Container[Value] = ()) -> list[Value]:
    """All that `outputs` depend on, inputs first, leaving out `known` values and what only they need."""
    order: list[Value] = []
    seen: set[Value] = set()
    stack = [(value, False) for value in reversed(list(outputs))]
    while stack:  # Real networks are deeper than Python's recursion limit.
        value, inputs_done = stack.pop()
        if inputs_done:
            order.append(value)
        elif value not in seen and value not in known:
            seen.add(value)
            stack.append((value, True))
            stack.extend((source, False) for source in reversed(value.inputs))
    return order


def rewrite(
    outputs: Sequence[Value],
    rule: Callable[[Value, Value], Value] = lambda old, new: new,
    given: Mapping[Value, Value] | None = None,
) -> list[Value]:
    """A copy of the graph, with `given` values substituted, shapes inferred again and constants folded.

    `rule` sees each value beside its copy, and returns what stands for it from there on.
    """
    copies = dict(given or {})
    for old in walk(outputs, copies):
        copy = apply(old.op, *(copies[source] for source in old.inputs), name=old.name) if old.inputs else old
        copy.layer = old.layer
        new = copies[old] = rule(old, copy)
        if new.layer < 0:
            new.layer = old.layer
    return [copies[value] for value in outputs]
