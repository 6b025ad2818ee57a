"""The kernels of dense convolution. Like the other `kernels`, they find their pixels through tables of offsets."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from darknet_py.engines.cpu.code import Code, Floats, Int, Offsets
from darknet_py.engines.cpu.compiler import Kernel
from darknet_py.engines.cpu.kernels import epilogue_offsets, store_epilogue
from darknet_py.engines.cpu.prefetch import MapFetcher, WeightFetcher
from darknet_py.engines.cpu.products import Fetchers, accumulate, filter_cells, multiply, multiply_rounded, round_pixels
from darknet_py.engines.cpu.vectors import Vector
from darknet_py.engines.cpu.winograd import Tile, transform
from darknet_py.graph.fusion import Formula


@dataclass(frozen=True)
class _Dense(Kernel):
    """A matrix product, `rows` pixels or tiles by `vectors` of filters at a time. See `methods.Method`.

    The input of each is `runs` runs of channels, `lengths` long and `depth` in all.
    """

    rows: int
    vectors: int
    formula: Formula
    int16: bool
    fetches_maps: bool


@dataclass(frozen=True)
class Direct(_Dense):
    """`table` is (groups, offsets, rows). It takes `chunk` groups at a time through all its panels.

    In int16, the scratch holds a chunk's pixels, `pitch` cells each, and then their steps.
    """

    look_ahead: bool

    def emit(
        self,
        code: Code,
        table: Offsets,
        groups: Int,
        chunk: Int,
        runs: Int,
        lengths: Offsets,
        depth: Int,
        pitch: Int,
        weights: Floats,
        bias: Floats,
        first_filter: Int,
        panels: Int,
        pace: Int,
        route: Offsets,
    ) -> None:
        width, ends = self.vectors * code.lanes, epilogue_offsets(self.formula)
        group_offsets, matrix_size = (runs + ends) * self.rows, filter_cells(depth, self.int16) * width
        map_fetchers = [MapFetcher(route)] if self.fetches_maps else []

        def runs_of(group: Int) -> Iterator[tuple[list[Floats], Int]]:
            for run in code.range(runs):
                offsets = table + group * group_offsets + run * self.rows
                yield [code.arena + offsets[row] for row in range(self.rows)], lengths[run]

        def rounded(index: Int) -> tuple[list[Floats], list[Floats]]:
            pixels, steps = (
                [index * self.rows + row for row in range(self.rows)],
                code.scratch + chunk * self.rows * pitch,
            )
            return [code.scratch + pixel * pitch for pixel in pixels], [steps + pixel for pixel in pixels]

        for first in code.range(groups, chunk):
            count = chunk.minimum(groups - first)
            if self.int16:
                for index in code.range(count):
                    rows, steps = rounded(index)
                    round_pixels(partial(runs_of, first + index), rows, steps[0])
            for panel in code.range(panels):
                filters = [first_filter + panel * width + v * code.lanes for v in range(self.vectors)]
                matrix = weights + panel * matrix_size
                fetchers: Fetchers = [WeightFetcher(matrix + matrix_size, pace), *map_fetchers]
                for index in code.range(count):
                    if self.int16:
                        products = multiply_rounded(*rounded(index), matrix, self.vectors, depth, fetchers)
                        sums = [[x + bias[f] for x, f in zip(row, filters, strict=True)] for row in products]
                    else:
                        sums = self._multiply(runs_of(first + index), matrix, [bias[f] for f in filters], fetchers)
                    offsets = table + (first + index) * group_offsets + runs * self.rows
                    for row in range(self.rows):
                        targets = [offsets[end * self.rows + row] for end in range(ends)]
                        for total, channel in zip(sums[row], filters, strict=True):
                            store_epilogue(code, self.formula, total, targets, channel)

    def _multiply(
        self, runs: Iterator[tuple[list[Floats], Int]], weights: Floats, biases: list[Vector], fetchers: Fetchers
    ) -> list[list[Vector]]:
        """In float32, pixels are read where they lie."""
        code = weights.code
        sums = [[code.variable(bias) for bias in biases] for _ in range(self.rows)]
        remaining = code.variable(weights)
        for pixels, length in runs:
            accumulate(sums, pixels, remaining.get(), length, fetchers, self.look_ahead)
            remaining.set(remaining.get() + length * self.vectors * code.lanes)
        return [[total.get() for total in row] for row in sums]


@dataclass(frozen=True)
class Winograd(_Dense):
    """3x3 convolution of a block of tiles, which stays in the cache from the first transform to the last.

    `sources` is (tiles, runs, inputs, inputs), and `targets` (tiles, outputs, outputs, offsets), -1 outside the map.
    The scratch holds (matrices, tiles, `pitch`) transformed inputs, and then a panel's products. In int16 there follow
    one tile's inputs before rounding, and the steps. A `pitch` that varied would cost the product too many registers.
    """

    tile: Tile
    pitch: int

    def emit(
        self,
        code: Code,
        sources: Offsets,
        targets: Offsets,
        tiles: Int,
        runs: Int,
        lengths: Offsets,
        depth: Int,
        weights: Floats,
        bias: Floats,
        first_filter: Int,
        panels: Int,
        pace: Int,
        route: Offsets,
    ) -> None:
        side, matrices, width, pitch = self.tile.inputs, self.tile.inputs**2, self.vectors * code.lanes, self.pitch
        count, matrix_size = (tiles + self.rows - 1) // self.rows * self.rows, filter_cells(depth, self.int16) * width
        # The extra vector keeps a tile's values out of each other's cache sets.
        input_plane, output_plane, unrounded_plane = (n + code.lanes for n in (count * pitch, count * width, 2 * pitch))
        inputs, outputs = code.scratch, code.scratch + input_plane * matrices
        unrounded = outputs + output_plane * matrices
        steps = unrounded + unrounded_plane * matrices
        map_fetchers = [MapFetcher(route)] if self.fetches_maps else []

        for tile in code.range(tiles):
            destination = code.variable(unrounded if self.int16 else inputs + tile * pitch)
            for run in code.range(runs):
                offsets = sources + (tile * runs + run) * matrices
                for channel in code.range(lengths[run], code.lanes):
                    plane = unrounded_plane if self.int16 else input_plane
                    self._transform_input(code, offsets, channel, destination.get() + channel, plane)
                destination.set(destination.get() + lengths[run])
            if self.int16:
                for first in code.range(matrices, side):
                    floats = [unrounded + (first + n) * unrounded_plane for n in range(side)]
                    rows = [inputs + (first + n) * input_plane + tile * pitch for n in range(side)]
                    round_pixels(partial(iter, [(floats, depth)]), rows, steps + tile * matrices + first)

        for panel in code.range(panels):
            for index in code.range(matrices):
                matrix = weights + (panel * matrices + index) * matrix_size
                fetchers: Fetchers = [WeightFetcher(matrix + matrix_size, pace), *map_fetchers]
                for first in code.range(tiles, self.rows):
                    rows = [inputs + index * input_plane + (first + row) * pitch for row in range(self.rows)]
                    if self.int16:
                        own_steps = [steps + (first + row) * matrices + index for row in range(self.rows)]
                        sums = multiply_rounded(rows, own_steps, matrix, self.vectors, depth, fetchers)
                    else:
                        sums = multiply(rows, matrix, self.vectors, depth, fetchers)
                    for place, total in enumerate(total for row in sums for total in row):
                        outputs[index * output_plane + first * width + place * code.lanes] = total
            for tile in code.range(tiles):
                offsets = targets + tile * self.tile.outputs**2 * epilogue_offsets(self.formula)
                for lane in code.range(width, code.lanes):
                    channel = first_filter + panel * width + lane
                    self._transform_output(code, outputs + tile * width + lane, output_plane, offsets, channel, bias)

    def _transform_input(
        self, code: Code, offsets: Offsets, channel: Int, destination: Floats, plane: Int | int
    ) -> None:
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
        self, code: Code, source: Floats, plane: Int | int, offsets: Offsets, channel: Int, bias: Floats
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
                    store_epilogue(code, self.formula, value + shift, targets, channel)
