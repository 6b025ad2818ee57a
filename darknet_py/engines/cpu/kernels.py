"""The kernels that keep channels apart, and the epilogue that ends every kernel.

A pixel's channels lie side by side, and a vector holds `lanes` of them.

Kernels know no geometry. Each is given a table of offsets into the arena, with the pixels to read and to write, so
padding, strides, upsampling and concatenation are all settled when the tables are made. After a pixel's inputs,
a table has its output and then the further operands of its epilogue, the element-wise formula that follows.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal

from darknet_py.engines.cpu.code import Code, Floats, Int, Offsets
from darknet_py.engines.cpu.compiler import Kernel
from darknet_py.engines.cpu.vectors import Vector
from darknet_py.graph.fusion import Formula


def epilogue_offsets(formula: Formula) -> int:
    """How many offsets a pixel's epilogue takes: its output, and each operand after the first."""
    return sum(function == "operand" for function, _ in formula)


def store_epilogue(code: Code, formula: Formula, x: Vector, offsets: Sequence[Int], channel: Int) -> None:
    results: list[Vector] = []
    for function, operands in formula:
        if function == "operand":
            results.append(code.arena[offsets[operands[0]] + channel] if operands[0] else x)
        elif function == "constant":
            results.append(code.vector(operands[0]))
        else:
            results.append(getattr(Vector, function)(*(results[index] for index in operands)))
    code.arena[offsets[0] + channel] = results[-1]


@dataclass(frozen=True)
class Depthwise(Kernel):
    """A weighted sum over a window, channel by channel, for a `strip` of pixels whose windows share columns.

    `table` has, for each strip, the `columns` of each line of the window and then the pixels' epilogues. `weights` is
    (vectors, 1 + taps, lanes), bias first.
    """

    size: int
    stride: int
    dilation: int
    strip: int
    formula: Formula

    @property
    def columns(self) -> dict[int, list[tuple[int, int]]]:
        """For each column that a strip reads, the pixels that need it, and with which tap."""
        readers = defaultdict(list)
        for pixel, tap in product(range(self.strip), range(self.size)):
            readers[pixel * self.stride + tap * self.dilation].append((pixel, tap))
        return readers

    def emit(self, code: Code, table: Offsets, count: Int, channels: Int, weights: Floats) -> None:
        ends, columns = epilogue_offsets(self.formula), self.columns.values()
        reads = self.size * len(columns)
        for strip in code.range(count):
            offsets = table + strip * (reads + self.strip * ends)
            for channel in code.range(channels, code.lanes):
                own = weights + channel * (1 + self.size**2)
                sums = [code.variable(own[0]) for _ in range(self.strip)]
                for line in code.range(self.size):
                    factors = [own[(line * self.size + tap + 1) * code.lanes] for tap in range(self.size)]
                    for column, readers in enumerate(columns):
                        x = (code.arena + channel)[offsets[line * len(columns) + column]]
                        for pixel, tap in readers:
                            sums[pixel].set(sums[pixel].get() + x * factors[tap])
                for pixel, total in enumerate(sums):
                    targets = [offsets[reads + pixel * ends + end] for end in range(ends)]
                    store_epilogue(code, self.formula, total.get(), targets, channel)


@dataclass(frozen=True)
class Window(Kernel):
    """The maximum or the sum of `taps` pixels. With one tap, it just applies the formula."""

    function: Literal["maximum", "add"]
    formula: Formula

    def emit(self, code: Code, table: Offsets, count: Int, channels: Int, taps: Int) -> None:
        ends = epilogue_offsets(self.formula)
        for pixel in code.range(count):
            offsets = table + pixel * (taps + ends)
            targets = [offsets[taps + end] for end in range(ends)]
            for channel in code.range(channels, code.lanes):
                total = code.variable(code.arena[offsets[0] + channel])
                with code.when(taps > 1):
                    for tap in code.range(taps - 1):
                        total.set(getattr(total.get(), self.function)(code.arena[offsets[tap + 1] + channel]))
                store_epilogue(code, self.formula, total.get(), targets, channel)
