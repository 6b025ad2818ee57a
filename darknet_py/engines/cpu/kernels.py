"""The inner loops. A pixel's channels lie side by side, and a vector holds `lanes` of them.

Kernels know no geometry. Each is given a table of offsets into the arena, with the pixels to read and to write, so
padding, strides, upsampling and concatenation are all settled when the tables are made. After a pixel's inputs,
a table has its output and then the further operands of its epilogue, the element-wise formula that follows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal

from darknet_py.engines.cpu.code import Code, Floats, Int, Offsets, Variable, Vector
from darknet_py.engines.cpu.compiler import Kernel
from darknet_py.engines.cpu.winograd import Tile, transform
from darknet_py.graph.fusion import Formula

Sums = list[list[Variable[Vector]]]


def epilogue_offsets(formula: Formula) -> int:
    """How many offsets a pixel's epilogue takes: its output, and each operand after the first."""
    return sum(function == "operand" for function, _ in formula)


def _store_epilogue(code: Code, formula: Formula, x: Vector, offsets: Sequence[Int], channel: Int) -> None:
    results: list[Vector] = []
    for function, operands in formula:
        if function == "operand":
            results.append(code.arena[offsets[operands[0]] + channel] if operands[0] else x)
        elif function == "constant":
            results.append(code.vector(operands[0]))
        else:
            results.append(getattr(Vector, function)(*(results[index] for index in operands)))
    code.arena[offsets[0] + channel] = results[-1]


def _accumulate(
    code: Code,
    sums: Sums,
    pixels: Sequence[Floats],
    weights: Floats,
    depth: Int,
    ahead: Variable[Floats],
    pace: Int,
    look_ahead: bool = False,
) -> None:
    """Add the product of `depth` channels of the pixels with a panel of weights. This is where the time goes.

    Meanwhile it fetches the next panel from memory, `pace` floats at each step. With `look_ahead` it also fetches
    the pixels of two groups on, which pays if they are deep.
    """
    vectors = len(sums[0])
    for k in code.range(depth):
        ahead.get().prefetch()
        ahead.set(ahead.get() + pace)
        if look_ahead:
            (pixels[0] + (2 * depth + k) * len(pixels)).prefetch()
        columns = [weights[(k * vectors + v) * code.lanes] for v in range(vectors)]
        for pixel, row in zip(pixels, sums, strict=True):
            x = pixel.broadcast(k)
            for column, total in zip(columns, row, strict=True):
                total.set(total.get() + x * column)


@dataclass(frozen=True)
class Direct(Kernel):
    """Convolution as a matrix product, `rows` pixels by `vectors` of filters at a time.

    A pixel's input is `runs` runs of channels, `lengths` long and `depth` in all. `table` is (groups, offsets, rows).
    """

    rows: int
    vectors: int
    formula: Formula
    look_ahead: bool

    def emit(
        self,
        code: Code,
        table: Offsets,
        groups: Int,
        runs: Int,
        lengths: Offsets,
        depth: Int,
        weights: Floats,
        bias: Floats,
        first_filter: Int,
        panels: Int,
        pace: Int,
    ) -> None:
        width, ends = self.vectors * code.lanes, epilogue_offsets(self.formula)
        for panel in code.range(panels):
            filters = [first_filter + panel * width + v * code.lanes for v in range(self.vectors)]
            ahead = code.variable(weights + (panel + 1) * depth * width)
            for group in code.range(groups):
                offsets = table + group * (runs + ends) * self.rows
                sums = [[code.variable(bias[f]) for f in filters] for _ in range(self.rows)]
                remaining = code.variable(weights + panel * depth * width)
                for run in code.range(runs):
                    pixels = [code.arena + offsets[run * self.rows + row] for row in range(self.rows)]
                    _accumulate(code, sums, pixels, remaining.get(), lengths[run], ahead, pace, self.look_ahead)
                    remaining.set(remaining.get() + lengths[run] * width)
                for row in range(self.rows):
                    targets = [offsets[(runs + end) * self.rows + row] for end in range(ends)]
                    for total, channel in zip(sums[row], filters, strict=True):
                        _store_epilogue(code, self.formula, total.get(), targets, channel)


@dataclass(frozen=True)
class Winograd(Kernel):
    """3x3 convolution of a block of tiles, which stays in the cache from the first transform to the last.

    `sources` is (tiles, runs, inputs, inputs), and `targets` (tiles, outputs, outputs, offsets), -1 outside the map.
    The scratch holds (products, tiles, `pitch`) transformed inputs, and then a panel's products.
    """

    tile: Tile
    rows: int
    vectors: int
    formula: Formula

    def emit(
        self,
        code: Code,
        sources: Offsets,
        targets: Offsets,
        tiles: Int,
        runs: Int,
        lengths: Offsets,
        depth: Int,
        pitch: Int,
        weights: Floats,
        bias: Floats,
        first_filter: Int,
        panels: Int,
        pace: Int,
    ) -> None:
        products, width = self.tile.inputs**2, self.vectors * code.lanes
        groups = (tiles + self.rows - 1) // self.rows
        # The extra vector keeps a tile's values out of each other's cache sets.
        input_plane, output_plane = groups * self.rows * pitch + code.lanes, groups * self.rows * width + code.lanes
        inputs, outputs = code.scratch, code.scratch + input_plane * products

        for tile in code.range(tiles):
            destination = code.variable(inputs + tile * pitch)
            for run in code.range(runs):
                offsets = sources + (tile * runs + run) * products
                for channel in code.range(lengths[run], code.lanes):
                    self._transform_input(code, offsets, channel, destination.get() + channel, input_plane)
                destination.set(destination.get() + lengths[run])

        for panel in code.range(panels):
            for product in code.range(products):
                matrix = weights + (panel * products + product) * depth * width
                ahead = code.variable(matrix + depth * width)
                for first in code.range(tiles, self.rows):
                    sums = [[code.variable(code.vector(0)) for _ in range(self.vectors)] for _ in range(self.rows)]
                    pixels = [inputs + product * input_plane + (first + row) * pitch for row in range(self.rows)]
                    _accumulate(code, sums, pixels, matrix, depth, ahead, pace)
                    for index, total in enumerate(total for row in sums for total in row):
                        outputs[product * output_plane + first * width + index * code.lanes] = total.get()
            for tile in code.range(tiles):
                offsets = targets + tile * self.tile.outputs**2 * epilogue_offsets(self.formula)
                for lane in code.range(width, code.lanes):
                    channel = first_filter + panel * width + lane
                    self._transform_output(code, outputs + tile * width + lane, output_plane, offsets, channel, bias)

    def _transform_input(self, code: Code, offsets: Offsets, channel: Int, destination: Floats, plane: Int) -> None:
        side, matrix = self.tile.inputs, self.tile.matrices[2]
        half_done = code.stack(side * side)
        for row in code.range(side):
            values = [(code.arena + channel)[offsets[row * side + x]] for x in range(side)]
            for x, value in enumerate(transform(matrix, values)):
                half_done[(row + x * side) * code.lanes] = value
        for column in code.range(side):
            values = [half_done[(column * side + y) * code.lanes] for y in range(side)]
            for y, value in enumerate(transform(matrix, values)):
                destination[(column + y * side) * plane] = value

    def _transform_output(
        self, code: Code, source: Floats, plane: Int, offsets: Offsets, channel: Int, bias: Floats
    ) -> None:
        side, outputs, matrix, ends = (
            self.tile.inputs,
            self.tile.outputs,
            self.tile.matrices[0],
            epilogue_offsets(self.formula),
        )
        half_done, shift = code.stack(outputs * side), bias[channel]
        for column in code.range(side):
            values = [source[(column + y * side) * plane] for y in range(side)]
            for y, value in enumerate(transform(matrix, values)):
                half_done[(column + y * side) * code.lanes] = value
        for row in code.range(outputs):
            values = [half_done[(row * side + x) * code.lanes] for x in range(side)]
            for x, value in enumerate(transform(matrix, values)):
                targets = [offsets[(row * outputs + x) * ends + end] for end in range(ends)]
                with code.when(targets[0] > -1):
                    _store_epilogue(code, self.formula, value + shift, targets, channel)


@dataclass(frozen=True)
class Depthwise(Kernel):
    """A weighted sum of `taps` pixels, channel by channel. `weights` is (vectors, 1 + taps, lanes), bias first."""

    taps: int
    formula: Formula

    def emit(self, code: Code, table: Offsets, pixels: Int, channels: Int, weights: Floats) -> None:
        ends = epilogue_offsets(self.formula)
        for channel in code.range(channels, code.lanes):
            bias, *factors = (weights[channel * (1 + self.taps) + tap * code.lanes] for tap in range(1 + self.taps))
            for pixel in code.range(pixels):
                offsets = table + pixel * (self.taps + ends)
                terms = [(code.arena + channel)[offsets[tap]] * factor for tap, factor in enumerate(factors)]
                total = reduce(Vector.add, terms, bias)
                _store_epilogue(code, self.formula, total, [offsets[self.taps + end] for end in range(ends)], channel)


@dataclass(frozen=True)
class Window(Kernel):
    """The maximum or the sum of `taps` pixels. With one tap, it just applies the formula."""

    function: Literal["maximum", "add"]
    formula: Formula

    def emit(self, code: Code, table: Offsets, pixels: Int, channels: Int, taps: Int) -> None:
        ends = epilogue_offsets(self.formula)
        for pixel in code.range(pixels):
            offsets = table + pixel * (taps + ends)
            targets = [offsets[taps + end] for end in range(ends)]
            for channel in code.range(channels, code.lanes):
                total = code.variable(code.arena[offsets[0] + channel])
                with code.when(taps > 1):
                    for tap in code.range(taps - 1):
                        total.set(getattr(total.get(), self.function)(code.arena[offsets[tap + 1] + channel]))
                _store_epilogue(code, self.formula, total.get(), targets, channel)
