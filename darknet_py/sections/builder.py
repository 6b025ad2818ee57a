"""What a section's definition works with: its options, the layers before it, and the weights file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from darknet_py.cfg import Cfg, KeyReader, Note
from darknet_py.graph import Shape, Value, apply, ops
from darknet_py.heads import Head, Yolo
from darknet_py.network import Conventions, Layer, check_size
from darknet_py.sections.activations import ACTIVATIONS, FOREIGN_NAMES
from darknet_py.support import limits
from darknet_py.support.files import read_lines
from darknet_py.support.spelling import suggestion
from darknet_py.tree import Tree

if TYPE_CHECKING:
    from darknet_py.sections.dialects import Dialect


class Builder(KeyReader):
    """One section on its way to becoming a `Layer`."""

    def __init__(
        self,
        cfg: Cfg,
        image: Value,
        earlier: Sequence[Layer],
        conventions: Conventions,
        dialect: Dialect,
        notes: list[Note],
    ) -> None:
        self.index = len(earlier)
        super().__init__(cfg.path, cfg.sections[self.index + 1], notes)
        self.later = cfg.sections[self.index + 2 :]
        self.image = image
        self._attachments = cfg.attachments
        self.earlier = earlier
        self.conventions = conventions
        self.dialect = dialect
        self.stored: list[ops.Stored] = []
        self.states: list[tuple[Value, Value]] = []
        self.head: Head | None = None
        self.head_input: Value | None = None
        self.tree: Tree | None = None

    @property
    def input(self) -> Value:
        """The previous section's output."""
        return self._output(self.earlier[-1]) if self.earlier else self.image

    def sources(self, key: str) -> list[Value]:
        """The outputs of the sections that `key` lists."""
        return [self._output(layer) for layer in self.layers(key)]

    def layers(self, key: str) -> list[Layer]:
        references = self.integers(key)
        if not references:
            raise self.error(f"needs {key}=, such as {key}=-1 for the layer before")
        for reference in references:
            if not -self.index <= reference < self.index:
                valid = f"use -{self.index} to {self.index - 1}" if self.index else "the first layer has none"
                raise self.error(f"{key}={reference} is not an earlier layer; {valid}", key)
        return [self.earlier[reference] for reference in references]

    def length(self, key: str, default: int, low: int = 1) -> int:
        """A window's size, stride or padding."""
        return self.integer(key, default, low, limits.KERNEL_SIDE)

    def activation(self, default: str = "linear", key: str = "activation") -> ops.Activation:
        name = self.word(key, default)
        if name in FOREIGN_NAMES:
            self.warn(f"{key}={name} is read as {FOREIGN_NAMES[name]}; Darknet would have used relu", key)
            name = FOREIGN_NAMES[name]
        if name not in ACTIVATIONS:
            raise self.error(
                f"unknown {key}={name}, for which Darknet would have used relu. {suggestion(name, ACTIVATIONS)}", key
            )
        return ACTIVATIONS[name]

    def activate(self, x: Value, default: str = "linear") -> Value:
        """Apply the section's `activation=`."""
        return apply(self.activation(default), x, name="activation")

    def store(
        self, name: str, shape: Shape, fill: float | None = None, *, transposed: bool = False, rows: int | None = None
    ) -> Value:
        """The next array of the weights file. A fresh model has `fill` in it, or random values."""
        rows = 0 if self.flag("dontload") else shape[0] if rows is None else rows
        self.stored.append(ops.Stored(f"{self.index}.{name}", check_size(shape), rows, fill, transposed))
        return apply(self.stored[-1])

    def recall(self, name: str, channels: int, like: Value) -> Value:
        """A recurrent state, as high and wide as `like`. It needs a matching `remember`."""
        return apply(ops.State(channels), like, name=name)

    def remember(self, state: Value, value: Value) -> None:
        if value.shape != state.shape:
            raise self.error("must keep the width and height of its state; use stride=1 and pad=1 with an odd size")
        self.states.append((state, value))

    def lines(self, key: str) -> list[str]:
        """Those of the file that `key` names, beside the cfg, in the folder above or in the working directory."""
        name = self.text(key).replace("\\", "/")
        if name not in self._attachments:
            beside = self.path.absolute().parent
            candidates = beside / name, beside.parent / name, Path(name), beside / Path(name).name
            path = next(filter(os.path.isfile, candidates), None)
            if path is None:
                raise self.error(f"{key}={name} is not beside the cfg, in its parent or in the working directory", key)
            self._attachments[name] = "".join(f"{line}\n" for line in read_lines(path))
        return self._attachments[name].split("\n")[:-1]

    def _output(self, layer: Layer) -> Value:
        if layer.head_input is None:
            return layer.output
        if not isinstance(layer.head, Yolo):
            raise self.error(f"reads {layer}, whose output differs between forks; route from the layer before it")
        # Hardly any cfg reads a head, so Darknet's version of its output is built only on request.
        x, head = layer.head_input, layer.head
        flat = head.activated(head.slots(x)).rearrange((head.entries, len(head.anchors), -1), (1, 0, 2))
        return apply(ops.ShapeLike(), flat, x)
