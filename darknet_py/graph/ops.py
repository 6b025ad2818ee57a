"""The ops, each with its output shape. Those that can meet constant inputs also have a NumPy definition.

Axis 0 is the batch, and is 1 in every shape. Feature maps are (1, C, H, W), and pairs are (vertical, horizontal).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from darknet_py.support.arrays import Array
from darknet_py.support.errors import ShapeError

if TYPE_CHECKING:
    from darknet_py.graph.value import Value

Shape = tuple[int, ...]
Pair = tuple[int, int]

BATCH_NORM_EPSILON = 1e-5


def describe(shape: Shape) -> str:
    """A shape in Darknet's order, width x height x channels."""
    return "x".join(map(str, reversed(shape[1:])))


class Op:
    def shape(self, *inputs: Any, **unused: Any) -> Shape:
        """The output's shape, given the inputs' shapes. Raises `ShapeError` if they do not fit."""
        first: Shape = inputs[0]
        return first


class Foldable(Op):
    """An op that is computed at once when all its inputs are constants."""

    def evaluate(self, *inputs: Any, **unused: Any) -> Array:
        raise NotImplementedError


# Sources


@dataclass(frozen=True)
class Input(Op):
    dims: Shape

    def shape(self) -> Shape:
        return self.dims


@dataclass(frozen=True, eq=False)
class Constant(Op):
    array: Array

    def shape(self) -> Shape:
        return self.array.shape


class Deferred(Constant):
    """A constant that is made anew on each use, so that a back end never holds all the weights beside its own copy."""

    def __init__(self, make: Callable[[], Array], dims: Shape) -> None:
        self._make, self._dims = make, dims

    @property
    def array(self) -> Array:
        return self._make()

    def shape(self) -> Shape:
        return self._dims


@dataclass(frozen=True)
class Stored(Op):
    """An array of the weights file.

    The file holds its first `rows` rows; if `transposed`, as the transpose of (rows, everything else).
    A fresh model fills it with `fill`, or at random if that is None.
    """

    key: str
    dims: Shape
    rows: int
    fill: float | None = None
    transposed: bool = False

    def shape(self) -> Shape:
        return self.dims

    @property
    def floats_in_file(self) -> int:
        return self.rows * prod(self.dims[1:])


@dataclass(frozen=True)
class State(Op):
    """What a recurrent section remembered in the previous call; zeros at first. As high and wide as its input."""

    channels: int

    def shape(self, like: Shape) -> Shape:
        return (1, self.channels, *like[2:])


# Layers with weights. Inputs: x, weight and an optional bias.


def _slide(x: Shape, size: Shape, stride: Pair, total_padding: Shape) -> Shape:
    sides = tuple((n + p - k) // s + 1 for n, k, s, p in zip(x[2:], size, stride, total_padding, strict=True))
    if min(sides) < 1:
        raise ShapeError(f"its {size[1]}x{size[0]} window does not fit its {describe(x)} input")
    return sides


@dataclass(frozen=True)
class Conv(Op):
    stride: Pair = (1, 1)
    padding: int = 0
    dilation: int = 1
    groups: int = 1

    def shape(self, x: Shape, weight: Shape, *bias: Shape) -> Shape:
        if x[1] != weight[1] * self.groups:
            raise ShapeError(f"it takes {weight[1] * self.groups} channels, but its input is {describe(x)}")
        reach = tuple((k - 1) * self.dilation + 1 for k in weight[2:])
        return (1, weight[0], *_slide(x, reach, self.stride, (2 * self.padding,) * 2))


@dataclass(frozen=True)
class Deconv(Op):
    """Transposed convolution, with a (C, filters, k, k) weight."""

    stride: int
    padding: int

    def shape(self, x: Shape, weight: Shape, *bias: Shape) -> Shape:
        sides = [(n - 1) * self.stride + weight[2] - 2 * self.padding for n in x[2:]]
        if min(sides) < 1:
            raise ShapeError(f"its padding leaves nothing of its {describe(x)} input")
        return (1, weight[1], *sides)


@dataclass(frozen=True)
class Linear(Op):
    """A matrix applied to the flattened input."""

    def shape(self, x: Shape, weight: Shape, *bias: Shape) -> Shape:
        if prod(x) != weight[1]:
            raise ShapeError(f"its weights take {weight[1]} values, but its input is {describe(x)}")
        return (1, weight[0], 1, 1)


@dataclass(frozen=True)
class Local(Op):
    """Unpadded convolution with a (positions, filters, C, k, k) weight, whose `positions` form a map of `sides`."""

    stride: int
    sides: Pair

    def shape(self, x: Shape, weight: Shape) -> Shape:
        if _slide(x, weight[3:], (self.stride,) * 2, (0, 0)) != self.sides:
            raise ShapeError(f"its weights are tied to the cfg's width and height, but its input is {describe(x)}")
        return (1, weight[1], *self.sides)


@dataclass(frozen=True)
class BatchNorm(Op):
    """Inputs: x, scale, bias, mean, variance."""

    epsilon: float = BATCH_NORM_EPSILON


@dataclass(frozen=True)
class Dropout(Op):
    """The identity, except in training."""

    probability: float


# Arithmetic


def _sigmoid(x: Array) -> Array:
    """In one buffer, since getting memory for each step would take longer than the steps."""
    y: Array = np.asarray(np.maximum(x, -88))
    np.exp(np.negative(y, out=y), out=y)
    y += 1
    np.divide(1, y, out=y)
    return y


@dataclass(frozen=True)
class Activation(Op):
    """A named formula of one value, kept whole so that back ends can fuse it or use their own version."""

    name: str
    argument: Value = field(compare=False)
    result: Value = field(compare=False)


@dataclass(frozen=True)
class Math(Foldable):
    """An element-wise function, with broadcasting."""

    function: str

    FUNCTIONS: ClassVar[dict[str, Callable[..., Array]]] = {
        "add": np.add,
        "sub": np.subtract,
        "mul": np.multiply,
        "div": np.divide,
        "pow": np.power,
        "maximum": np.maximum,
        "minimum": np.minimum,
        "abs": np.abs,
        "exp": np.exp,
        "floor": np.floor,
        "sqrt": np.sqrt,
        "tanh": np.tanh,
        "sigmoid": _sigmoid,
        "step": lambda x: (x > 0).astype(np.float32),
    }

    def shape(self, *inputs: Shape) -> Shape:
        rank = max(map(len, inputs))
        axes = [set(sizes) - {1} for sizes in zip(*((1,) * (rank - len(s)) + s for s in inputs), strict=True)]
        if any(len(sizes) > 1 for sizes in axes):
            raise ShapeError(f"it cannot combine {' with '.join(map(describe, inputs))}")
        return tuple(max(sizes, default=1) for sizes in axes)

    def evaluate(self, *inputs: Array) -> Array:
        return self.FUNCTIONS[self.function](*inputs)


@dataclass(frozen=True)
class Residual(Op):
    """The sum of two maps of one shape. Unlike `+`, it never broadcasts."""

    def shape(self, x: Shape, other: Shape) -> Shape:
        if x != other:
            raise ShapeError(f"it cannot add {describe(other)} to {describe(x)}")
        return x


@dataclass(frozen=True)
class Reduce(Foldable):
    """The reduced axes stay, with size 1."""

    function: Literal["sum", "mean", "max"]
    axes: tuple[int, ...]

    def shape(self, x: Shape) -> Shape:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(x))

    def evaluate(self, x: Array) -> Array:
        reduced: Array = getattr(x, self.function)(axis=self.axes, keepdims=True)
        return reduced


@dataclass(frozen=True)
class Softmax(Foldable):
    """At each position, a softmax over each of `groups` equal runs of channels."""

    groups: int = 1

    def shape(self, x: Shape) -> Shape:
        if x[1] % self.groups:
            raise ShapeError(f"{x[1]} values do not split into {self.groups} groups")
        return x

    def evaluate(self, x: Array) -> Array:
        grouped = x.reshape(len(x), self.groups, x.shape[1] // self.groups, *x.shape[2:])
        powers = np.exp(grouped - grouped.max(axis=2, keepdims=True))
        return np.reshape(powers / powers.sum(axis=2, keepdims=True), x.shape)


# Geometry


@dataclass(frozen=True)
class Pool(Op):
    """The maximum or mean of each window's cells that lie inside the map. `padding` is (before, after)."""

    function: Literal["max", "mean"]
    size: int
    stride: Pair
    padding: Pair = (0, 0)

    def shape(self, x: Shape) -> Shape:
        return (*x[:2], *_slide(x, (self.size,) * 2, self.stride, (sum(self.padding),) * 2))

    def padding_after(self, x: Shape) -> list[int]:
        """Below and to the right, only as far as a window reaches. Runtimes are quicker without the rest."""
        axes = zip(self.shape(x)[2:], self.stride, x[2:], strict=True)
        return [max(0, (out - 1) * stride + self.size - side - self.padding[0]) for out, stride, side in axes]


@dataclass(frozen=True)
class Upsample(Op):
    stride: int

    def shape(self, x: Shape) -> Shape:
        return (*x[:2], x[2] * self.stride, x[3] * self.stride)


@dataclass(frozen=True)
class Resample(Op):
    """A map at the height and width of another, as pjreddie's shortcut_cpu lines them up.

    A larger map gives every n-th cell. A smaller one is spread out, with zeros between its cells.
    """

    def shape(self, x: Shape, like: Shape) -> Shape:
        if (x[2] // like[2], like[2] // x[2]) != (x[3] // like[3], like[3] // x[3]):
            raise ShapeError(f"{describe(x)} and {describe(like)} differ by other factors in width and height")
        return (*x[:2], *like[2:])


@dataclass(frozen=True)
class Crop(Op):
    """The centre of a map."""

    sides: Pair

    def shape(self, x: Shape) -> Shape:
        _slide(x, self.sides, (1, 1), (0, 0))
        return (*x[:2], *self.sides)


@dataclass(frozen=True)
class Pad(Op):
    """Add (before, after) cells of `value` to the channels, and to both height and width."""

    channels: Pair = (0, 0)
    sides: Pair = (0, 0)
    value: float = 0.0

    def shape(self, x: Shape) -> Shape:
        return (1, x[1] + sum(self.channels), *(n + sum(self.sides) for n in x[2:]))


@dataclass(frozen=True)
class Concat(Foldable):
    """Along axis 1."""

    def shape(self, *inputs: Shape) -> Shape:
        if len({shape[2:] for shape in inputs}) > 1:
            raise ShapeError(f"it cannot join {' and '.join(map(describe, inputs))}, whose width or height differ")
        return (1, sum(shape[1] for shape in inputs), *inputs[0][2:])

    def evaluate(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, axis=1)


@dataclass(frozen=True)
class Slice(Foldable):
    """A run of channels."""

    start: int
    stop: int

    def shape(self, x: Shape) -> Shape:
        if not 0 <= self.start < self.stop <= x[1]:
            raise ShapeError(f"{describe(x)} has no channels {self.start} to {self.stop - 1}")
        return (1, self.stop - self.start, *x[2:])

    def evaluate(self, x: Array) -> Array:
        return x[:, self.start : self.stop]


@dataclass(frozen=True, eq=False)
class Gather(Foldable):
    """The listed channels, out of `channels`."""

    indices: Array
    channels: int

    def shape(self, x: Shape) -> Shape:
        if x[1] != self.channels:
            raise ShapeError(f"it takes {self.channels} values, but its input has {x[1]}")
        return (1, len(self.indices), *x[2:])

    def evaluate(self, x: Array) -> Array:
        return x[:, self.indices]


@dataclass(frozen=True)
class Side:
    """A length that follows an axis of the input, such as `HEIGHT // 2`."""

    axis: int
    times: int = 1
    over: int = 1

    def __mul__(self, factor: int) -> Side:
        return Side(self.axis, self.times * factor, self.over)

    def __floordiv__(self, divisor: int) -> Side:
        return Side(self.axis, self.times, self.over * divisor)


HEIGHT, WIDTH = Side(2), Side(3)
Dims = tuple[int | Side, ...]


@dataclass(frozen=True)
class Rearrange(Foldable):
    """View each batch item as `view`; permute those axes by `order`; reshape to `result`.

    Empty steps are skipped. One length in `view` or `result` may be -1, for whatever is left.
    """

    view: Dims
    order: tuple[int, ...] = ()
    result: Dims = ()

    def shape(self, x: Shape) -> Shape:
        viewed = self._resolve(self.view, x)
        permuted = tuple(viewed[axis] for axis in self.order) or viewed
        return (1, *(self._resolve(self.result, x) if self.result else permuted))

    def evaluate(self, x: Array) -> Array:
        viewed = x.reshape(self._resolve(self.view, x.shape))
        return (viewed.transpose(self.order) if self.order else viewed).reshape(self.shape(x.shape))

    @staticmethod
    def _resolve(dims: Dims, x: Shape) -> Shape:
        lengths = [x[d.axis] * d.times // d.over if isinstance(d, Side) else d for d in dims]
        if -1 in lengths and 0 not in lengths:
            lengths[lengths.index(-1)] = prod(x) // -prod(lengths)
        if prod(lengths) != prod(x):
            raise ShapeError(f"its {describe(x)} input does not divide evenly")
        return tuple(lengths)


@dataclass(frozen=True)
class ShapeLike(Op):
    """The first input, reshaped to the shape of the second."""

    def shape(self, x: Shape, like: Shape) -> Shape:
        return like


@dataclass(frozen=True)
class Repeat(Op):
    """The first input, once for each batch item of the second."""


@dataclass(frozen=True)
class Cells(Foldable):
    """The (column, row) of each cell of a map, row by row."""

    def shape(self, x: Shape) -> Shape:
        return (1, 2, 1, x[2] * x[3])

    def evaluate(self, x: Array) -> Array:
        return np.indices(x.shape[2:], np.float32)[::-1].reshape(1, 2, 1, -1)


@dataclass(frozen=True)
class Extent(Foldable):
    """The (width, height) of a map."""

    def shape(self, x: Shape) -> Shape:
        return (1, 2, 1, 1)

    def evaluate(self, x: Array) -> Array:
        return np.array([x.shape[3], x.shape[2]], np.float32).reshape(1, 2, 1, 1)
