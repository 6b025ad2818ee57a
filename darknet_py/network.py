"""The frozen description of a network: everything that follows from its cfg."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import gcd, prod

import numpy as np

from darknet_py.cfg import Cfg, KeyReader, Note
from darknet_py.graph import Shape, Value, ops
from darknet_py.heads import Head
from darknet_py.pictures.resize import BORDER, Fit, Rule, Size, resize
from darknet_py.support import limits
from darknet_py.support.arrays import Array
from darknet_py.support.errors import ShapeError
from darknet_py.tree import Tree


@dataclass(frozen=True)
class Conventions:
    """What a cfg leaves open, and the weights file or the user decides. `dialect` is a `Dialect`'s name."""

    dialect: str
    batchnorm_has_bias: bool
    transposed_matrices: bool = False
    written_by_alexeyab: bool = False
    group_means_groups: bool = True


@dataclass(frozen=True, eq=False)
class Layer:
    """One section after `[net]`.

    `values` are those that it computes, inputs first, and `stored` its arrays in file order. `states` pairs each
    recurrent state with its value for the next call. A head's `output` is its decoded rows.
    """

    index: int
    kind: str
    line: int
    values: tuple[Value, ...]
    output: Value
    stored: tuple[ops.Stored, ...]
    states: tuple[tuple[Value, Value], ...] = ()
    head: Head | None = None
    head_input: Value | None = None
    tree: Tree | None = None

    def __str__(self) -> str:
        return f"layer {self.index} ([{self.kind}], line {self.line})"

    @property
    def floats_in_file(self) -> int:
        return sum(array.floats_in_file for array in self.stored)


@dataclass(frozen=True, eq=False)
class Network:
    """Values carry their shapes at the cfg's size, but the ops hold for any size that `shapes` accepts."""

    cfg: Cfg
    conventions: Conventions
    input: Value
    layers: tuple[Layer, ...]
    letterbox: bool
    notes: tuple[Note, ...]
    border: float = BORDER

    @property
    def dialect(self) -> str:
        return self.conventions.dialect

    @property
    def size(self) -> tuple[int, int]:
        """The cfg's (width, height)."""
        return self.input.shape[3], self.input.shape[2]

    @cached_property
    def stored(self) -> list[ops.Stored]:
        return [array for layer in self.layers for array in layer.stored]

    @property
    def floats_in_file(self) -> int:
        return sum(array.floats_in_file for array in self.stored)

    @property
    def heads(self) -> list[Head]:
        return [layer.head for layer in self.layers if layer.head]

    @property
    def classes(self) -> int:
        return max((head.classes for head in self.heads), default=prod(self.layers[-1].output.shape))

    @property
    def head_padding(self) -> list[int]:
        """For each head, the columns of zeros that make its rows as wide as those of the head with the most classes."""
        classes = [head.classes for head in self.heads]
        return [max(classes) - count for count in classes]

    @property
    def raw_outputs(self) -> list[Value]:
        """The heads' inputs; without heads, the last section's output."""
        return [layer.head_input for layer in self.layers if layer.head_input] or [self.layers[-1].output]

    @property
    def class_layers(self) -> list[tuple[Layer, Layer]]:
        """The layers whose size depends on the number of classes, each with the head or last layer that it feeds."""
        ends = [layer for layer in self.layers if layer.head] or [self.layers[-1]]
        before = [[layer for layer in self.layers[: end.index + 1] if layer.stored] for end in ends]
        return [(weighted[-1], end) for weighted, end in zip(before, ends, strict=True) if weighted]

    @property
    def states(self) -> list[tuple[Value, Value]]:
        return [state for layer in self.layers for state in layer.states]

    @cached_property
    def takes_other_sizes(self) -> bool:
        try:
            self.shapes([2 * side for side in self.size])
        except ShapeError:
            return False
        return True

    def resize_rule(self, letterbox: bool | None = None) -> Rule:
        """How a picture is fitted to the input. `letterbox` overrides the cfg."""
        if not self.heads:
            return "crop"
        return "letterbox" if (self.letterbox if letterbox is None else letterbox) else "stretch"

    def sources(self, layer: Layer) -> list[int]:
        """The indices of the layers that its section names in layers= or from=."""
        keys = KeyReader(self.cfg.path, self.cfg.sections[layer.index + 1], notes=[])
        return [n if n >= 0 else layer.index + n for n in keys.integers("layers") or keys.integers("from")]

    def fit(self, picture: Size, size: Size, letterbox: bool | None = None) -> Fit:
        """Of a picture to an input of `size`."""
        return Fit.of(picture, size, self.resize_rule(letterbox), self.border)

    def input_for(self, pixels: Array, size: Size, letterbox: bool | None = None) -> Array:
        """(1, C, H, W), from (height, width, channels) uint8 `pixels`."""
        x = np.empty((1, self.input.channels, size[1], size[0]), np.float32)
        resize(pixels, self.fit((pixels.shape[1], pixels.shape[0]), size, letterbox), x[0])
        return x

    def shapes(self, size: Sequence[int]) -> dict[Value, Shape]:
        """Every value's shape for an input of (width, height). Raises `ShapeError` if a layer cannot take it."""
        width, height = size
        problem = f"{self.cfg.path} cannot run at {width}x{height}"
        if not (0 < width <= limits.INPUT_SIDE and 0 < height <= limits.INPUT_SIDE):
            raise ShapeError(f"{problem}: the limits for a side are 1 to {limits.INPUT_SIDE:,}")
        shapes: dict[Value, Shape] = {self.input: (1, self.input.channels, height, width)}
        for layer in self.layers:
            try:
                for value in layer.values:
                    shapes[value] = check_size(value.op.shape(*(shapes[source] for source in value.inputs)))
            except ShapeError as error:
                raise ShapeError(f"{problem}: in {layer}, {error}. {self._size_hint()}") from None
        return shapes

    def _size_hint(self) -> str:
        width, height = self.size
        values = [value for layer in self.layers for value in layer.values]
        if any(isinstance(value.op, ops.Linear | ops.Local) for value in values):
            return f"Use the cfg's size, {width}x{height}"
        sides = [v.shape[3] for v in values if isinstance(v.op, ops.Conv | ops.Pool) and v.shape[3] > 1]
        return f"Multiples of {width // gcd(width, *sides)} should work"


def check_size(shape: Shape) -> Shape:
    if 4 * prod(shape) > limits.TENSOR_BYTES:
        raise ShapeError(
            f"an array needs {4 * prod(shape) / 2**30:,.0f} GiB, over the limit of {limits.TENSOR_BYTES >> 30} GiB"
        )
    return shape
