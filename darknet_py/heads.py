"""How each kind of detection head turns its input into boxes.

The decoding is written once, on graph values. A model runs it on every slot (an anchor in a cell), and a
`Detector` on constants that hold just the slots whose objectness passed the threshold.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from darknet_py.graph import Value, apply, blank, concat, constant, ops
from darknet_py.support.arrays import Array
from darknet_py.tree import Tree


class Place(NamedTuple):
    """Where slots are. Each value is an (x, y) pair on axis 1, and broadcasts against the slots."""

    cell: Value
    anchor: Value
    grid: Value
    image: Value


@dataclass(frozen=True, kw_only=True)
class Head(ABC):
    """`distance_power` is the exponent of the centre distance that NMS takes off IoU; None for plain IoU."""

    classes: int
    anchors: tuple[tuple[float, float], ...]
    coords: int = 4
    distance_power: float | None = None
    tree: Tree | None = None

    @property
    def entries(self) -> int:
        return self.coords + 1 + self.classes

    @property
    def inputs_per_class(self) -> int:
        """How many more channels the head needs for each further class."""
        return len(self.anchors)

    @property
    def objectness_bounds_scores(self) -> bool:
        """Whether a slot can be dropped for its objectness alone."""
        return True

    def slots(self, x: Value) -> Value:
        """The head's input as (N, entries, anchors, cells)."""
        return x.rearrange((len(self.anchors), self.entries, -1), (1, 0, 2)).named("slots")

    def place(self, x: Value, image: Value) -> Place:
        anchors = constant(np.transpose(self.anchors).reshape(1, 2, -1, 1)).named("anchors")
        return Place(apply(ops.Cells(), x), anchors, apply(ops.Extent(), x), apply(ops.Extent(), image))

    def class_of_inputs(self) -> Array:
        """For each channel of the head's input, the class that it scores, or -1."""
        return np.tile(np.r_[[-1] * (self.coords + 1), : self.classes], len(self.anchors))

    def objectness(self, slots: Value) -> Value:
        return slots.slice(self.coords, self.coords + 1).sigmoid()

    @abstractmethod
    def probabilities(self, slots: Value) -> Value:
        """Per class, what multiplies the objectness to give the score."""

    @abstractmethod
    def boxes(self, slots: Value, place: Place) -> tuple[Value, Value]:
        """Centres and sizes, in input pixels."""

    def decode(self, slots: Value, place: Place) -> Value:
        """Rows of centre x, centre y, width, height, objectness and probabilities: (N, slots, 5 + classes)."""
        columns = [*self.boxes(slots, place), self.objectness(slots), self.probabilities(slots)]
        for column, name in zip(columns, ("centre", "size", "objectness", "classes"), strict=True):
            column.named(name)
        return concat(columns).rearrange((5 + self.classes, -1), (1, 0))


@dataclass(frozen=True, kw_only=True)
class Yolo(Head):
    """Anchors are in input pixels; `mask` picks them from `all_anchors`. With `new_coords`, its input is squashed.

    With `linear_sizes`, an input above 0 is itself the size in anchors. With `squashes_sizes`, it decodes the logistic
    function of its input as `new_coords` would. With `has_certain_class`, the probability of its one class is 1.
    """

    mask: tuple[int, ...]
    all_anchors: tuple[tuple[float, float], ...]
    scale_x_y: float = 1.0
    new_coords: bool = False
    linear_sizes: bool = False
    squashes_sizes: bool = False
    has_certain_class: bool = False

    def objectness(self, slots: Value) -> Value:
        return self._squash(slots.slice(self.coords, self.coords + 1))

    def probabilities(self, slots: Value) -> Value:
        probabilities = self._squash(slots.slice(self.coords + 1))
        return probabilities * 0 + 1 if self.has_certain_class else probabilities

    def boxes(self, slots: Value, place: Place) -> tuple[Value, Value]:
        size = slots.slice(2, 4).sigmoid() if self.squashes_sizes else slots.slice(2, 4)
        if self.new_coords or self.squashes_sizes:
            factor = size * size * 4
        elif self.linear_sizes:
            factor = size.maximum(0) + size.minimum(0).exp() * (1 - size.step())
        else:
            factor = size.exp()
        return (self._offset(slots.slice(0, 2)) + place.cell) * (place.image / place.grid), factor * place.anchor

    def activated(self, slots: Value) -> Value:
        """The entries as Darknet leaves them in the section's output."""
        return concat([self._offset(slots.slice(0, 2)), slots.slice(2, 4), self._squash(slots.slice(4))])

    def _squash(self, logits: Value) -> Value:
        return logits if self.new_coords else logits.sigmoid()

    def _offset(self, logits: Value) -> Value:
        return self._squash(logits) * self.scale_x_y - (self.scale_x_y - 1) / 2


@dataclass(frozen=True, kw_only=True)
class GaussianYolo(Yolo):
    """Each coordinate is followed by its uncertainty. `to_centre` leads from the predicted point, in box sizes."""

    coords: int = 8
    to_centre: float = 0.0

    def probabilities(self, slots: Value) -> Value:
        return super().probabilities(slots) * (1 - slots.gather([1, 3, 5, 7]).sigmoid().mean(1))

    def boxes(self, slots: Value, place: Place) -> tuple[Value, Value]:
        point, size = super().boxes(slots.gather([0, 2, 4, 6]), place)
        return (point + size * self.to_centre if self.to_centre else point), size

    def activated(self, slots: Value) -> Value:
        means = super().activated(slots.gather([0, 2, 4, 6, *range(8, self.entries)]))
        both = concat([slots.gather([1, 3, 5, 7]).sigmoid(), means])
        return both.gather([4, 0, 5, 1, 6, 2, 7, 3, *range(8, self.entries)])


@dataclass(frozen=True, kw_only=True)
class Region(Head):
    """YOLOv2. Anchors are in cells. With `background`, the objectness entry is one more class."""

    class_activation: str
    background: bool = False
    zero_below_half: bool = False

    @property
    def objectness_bounds_scores(self) -> bool:
        return self.class_activation != "linear"

    def objectness(self, slots: Value) -> Value:
        objectness = super().objectness(slots)
        if self.background:
            return objectness * 0 + 1
        return objectness * (1 - (0.5 - objectness).step()) if self.zero_below_half else objectness

    def probabilities(self, slots: Value) -> Value:
        logits = slots.slice(self.coords + 1)
        if self.tree:
            return self.tree.absolute(self.tree.softmax(logits))
        if self.class_activation == "softmax":
            return slots.slice(self.coords).softmax().slice(1) if self.background else logits.softmax()
        return logits.sigmoid() if self.class_activation == "logistic" else logits

    def boxes(self, slots: Value, place: Place) -> tuple[Value, Value]:
        stride = place.image / place.grid
        return (slots.slice(0, 2).sigmoid() + place.cell) * stride, slots.slice(2, 4).exp() * place.anchor * stride


@dataclass(frozen=True, kw_only=True)
class Detection(Head):
    """YOLOv1. A flat input holds each cell's classes, then its confidences, then its boxes. Anchors are all 1."""

    side: int
    softmax: bool
    sqrt: bool

    @property
    def inputs_per_class(self) -> int:
        return self.side**2

    @property
    def objectness_bounds_scores(self) -> bool:
        return False

    def class_of_inputs(self) -> Array:
        cells = self.side**2
        return np.append(np.tile(np.arange(self.classes), cells), [-1] * (cells * len(self.anchors) * 5))

    def slots(self, x: Value) -> Value:
        cells, count = self.side**2, len(self.anchors)
        flat = np.arange(cells * (self.classes + 5 * count))
        classes, confidences, boxes = np.split(flat, [cells * self.classes, cells * (self.classes + count)])
        by_cell = [
            boxes.reshape(cells, count, 4),
            confidences.reshape(cells, count, 1),
            classes.reshape(cells, 1, -1).repeat(count, axis=1),
        ]
        order = np.concatenate(by_cell, axis=2).T.ravel()
        return apply(ops.Gather(order, len(flat)), x.flatten()).rearrange((self.entries, count, cells)).named("slots")

    def place(self, x: Value, image: Value) -> Place:
        return super().place(blank((1, 1, self.side, self.side)), image)

    def objectness(self, slots: Value) -> Value:
        return slots.slice(4, 5)

    def probabilities(self, slots: Value) -> Value:
        return slots.slice(5).softmax() if self.softmax else slots.slice(5)

    def boxes(self, slots: Value, place: Place) -> tuple[Value, Value]:
        size = slots.slice(2, 4)
        centre = (slots.slice(0, 2) + place.cell) * (place.image / place.grid)
        return centre, (size * size if self.sqrt else size) * place.image


@dataclass(frozen=True, kw_only=True)
class Decoded(Head):
    """The end of an exported file. Its input has rows of a box in input pixels, and then each class's score."""

    def probabilities(self, slots: Value) -> Value:
        return slots.slice(4)

    def boxes(self, slots: Value, place: Place) -> tuple[Value, Value]:
        return slots.slice(0, 2), slots.slice(2, 4)
