"""Planning a dense convolution: its method, its packed weights, its tables and its tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from math import ceil, prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from darknet_py.engines.cpu.compiler import Kernel
from darknet_py.engines.cpu.kernels import Direct, Winograd
from darknet_py.engines.cpu.maps import Map, Part, round_up
from darknet_py.engines.cpu.processor import Processor
from darknet_py.engines.cpu.program import Task, aligned_zeros
from darknet_py.engines.cpu.winograd import Tile
from darknet_py.graph import Shape, ops
from darknet_py.graph.fusion import Formula
from darknet_py.support.arrays import Array

_TILES = (Tile(2), Tile(3), Tile(4), Tile(6), Tile(2, stride=2), Tile(3, stride=2), Tile(4, stride=2))
_DEEP_CHANNELS = 64
# Transformed weights are up to nine times as large. Past this size they may be only three times.
_LARGE_WEIGHTS_BYTES = 48 << 20


@dataclass(frozen=True)
class Method:
    """Winograd with `tile`, or else direct. The innermost product is `rows` pixels or tiles by `vectors` of filters."""

    tile: Tile | None
    rows: int
    vectors: int

    def __str__(self) -> str:
        return f"winograd {self.tile.outputs}x{self.tile.outputs}" if self.tile else "direct"


class ConvolutionPlanner:
    def __init__(self, op: ops.Conv, weight: Shape, sides: Shape, processor: Processor, threads: int) -> None:
        self.op, self.sides, self.processor, self.threads = op, sides, processor, threads
        self.costs = processor.costs
        self.filters, self.channels, *self.window = weight
        self.method = min(self._methods(), key=self._cycles)
        self.width = self.method.vectors * processor.lanes
        self.pitch = round_up(self.filters, self.width)
        self.scratch = 0

    def plan(
        self, source: Map, weight: Array, bias: Array | None, ends: Sequence[Part], formula: Formula
    ) -> tuple[Kernel, list[Task]]:
        """`ends` are the output, with `pitch` floats a pixel, and the formula's further operands."""
        tile, rows, vectors = self.method.tile, self.method.rows, self.method.vectors
        padded_bias = aligned_zeros(self.pitch)
        padded_bias[: self.filters] = 0 if bias is None else bias
        packed = self._pack(weight)
        blocks = self._winograd_blocks(tile, source, ends) if tile else self._direct_blocks(source, ends)
        tasks: list[Task] = [
            {
                **block,
                "weights": packed[first:],
                "bias": padded_bias,
                "first_filter": first * self.width,
                "panels": last - first,
            }
            for (first, last), block in product(split(len(packed), self._panel_shares()), blocks)
        ]
        if tile:
            return Winograd(tile, rows, vectors, formula), tasks
        return Direct(rows, vectors, formula, look_ahead=self.channels >= _DEEP_CHANNELS), tasks

    # Choosing

    def _methods(self) -> Iterator[Method]:
        tiles: list[Tile | None] = [None]
        if self.window == [3, 3] and self.op.dilation == 1 and self.channels >= 8:
            largest = max(_LARGE_WEIGHTS_BYTES, 3 * self._weight_bytes(None))
            tiles += [t for t in _TILES if (t.stride,) * 2 == self.op.stride and self._weight_bytes(t) <= largest]
        for tile, vectors in product(tiles, (4, 3, 2, 1)):
            most = min(12, (self.processor.registers - vectors - 2) // vectors)
            for rows in {most, most - 1, most - 2, min(most, self._items(tile))} - {0}:
                yield Method(tile, rows, vectors)

    def _items(self, tile: Tile | None) -> int:
        return prod(ceil(side / (tile.outputs if tile else 1)) for side in self.sides)

    def _products(self, tile: Tile | None) -> int:
        return tile.inputs**2 if tile else prod(self.window)

    def _weight_bytes(self, tile: Tile | None) -> int:
        return 4 * self._products(tile) * self.channels * self.filters

    def _work(self, method: Method) -> float:
        lanes, items, products = self.processor.lanes, self._items(method.tile), self._products(method.tile)
        panels, sums = ceil(self.filters / (method.vectors * lanes)), method.rows * method.vectors
        # A step waits for the multiply-adds, or for the last step's. Its loads are not quite free.
        step = max(sums / self.costs.multiply_adds_per_cycle, self.costs.multiply_add_latency)
        step = step + self.costs.broadcast * method.rows + self.costs.load * method.vectors
        cycles = ceil(items / method.rows) * panels * products * self.channels * step
        if method.tile:
            cycles += items * products * ceil(self.channels / lanes) * self.costs.input_transform
            cycles += items * products * panels * method.vectors * self.costs.output_transform
        return cycles

    def _cycles(self, method: Method) -> float:
        work = self._work(method) / self.threads
        waiting = self._weight_bytes(method.tile) / self.costs.memory_bytes_per_cycle
        return max(work, waiting) + self.costs.unhidden_share * min(work, waiting)

    # Dividing the work

    def _task_count(self) -> int:
        """A few for each thread, so that the others can make up for a slow one."""
        return self.threads * int(np.clip(self._work(self.method) / self.threads // self.costs.task_cycles, 1, 8))

    def _block_count(self) -> int:
        tile, items = self.method.tile, self._items(self.method.tile)
        groups = ceil(items / self.method.rows)
        if tile is None:
            heavy = self._weight_bytes(None) > max(self.costs.cache_bytes / 3, 2 * items * self.channels)
            return min(groups, ceil(self._task_count() / (self.pitch // self.width if heavy else 1)))
        fitting = ceil(4 * items * self._products(tile) * (self.channels + self.width) / (self.costs.cache_bytes / 3))
        # Each block reads all the weights. If those overflow the cache, it needs enough groups to hide the wait.
        count = max(1, groups // 7) if self._weight_bytes(tile) > self.costs.cache_bytes else fitting
        if count == 1 and self.pitch // self.width >= self.threads:
            return 1
        return min(groups, round_up(count, self.threads))

    def _panel_shares(self) -> int:
        return ceil((self.threads if self.method.tile else self._task_count()) / self._block_count())

    def _pace(self, groups: int) -> int:
        """Floats to fetch ahead at each step, for a panel to arrive while the one before it is used."""
        return min(16, ceil(self.width / groups))

    # Weights and tables

    def _pack(self, weight: Array) -> Array:
        """As (panels, products, channels, filters of a panel), the order in which kernels read them."""
        tile, taps = self.method.tile, prod(self.window)
        packed = aligned_zeros(self.pitch // self.width, self._products(tile), self.channels, self.width)
        plain = np.zeros((taps, self.channels, self.width), np.float32)
        both_axes = np.kron(tile.matrices[1], tile.matrices[1]).astype(np.float32) if tile else None
        for panel, first in zip(packed, range(0, self.filters, self.width), strict=True):
            filters = weight[first : first + self.width].reshape(-1, self.channels, taps)
            (plain if tile else panel)[..., : len(filters)] = filters.T
            if both_axes is not None:
                np.matmul(both_axes, plain.reshape(taps, -1), out=panel.reshape(len(panel), -1))
        return packed

    def _direct_blocks(self, source: Map, ends: Sequence[Part]) -> Iterator[Task]:
        taps = [taps_of(part, self.op, self.window, self.sides) for part in source]
        columns, lengths = list[Array](), list[int]()
        for tap, (part, offsets) in product(range(prod(self.window)), zip(source, taps, strict=True)):
            if part.border and columns and np.array_equal(columns[-1] + lengths[-1], offsets[:, tap]):
                lengths[-1] += part.channels  # The pixels lie side by side, so one longer run reads both.
            else:
                columns.append(offsets[:, tap])
                lengths.append(part.channels)
        table, rows = np.stack([*columns, *(end.offsets.ravel() for end in ends)]), self.method.rows
        table = np.pad(table, ((0, 0), (0, -table.shape[1] % rows)), mode="edge")
        table = np.ascontiguousarray(table.reshape(len(table), -1, rows).transpose(1, 0, 2))
        runs: Task = {"runs": len(lengths), "lengths": np.array(lengths, np.int32), "depth": sum(lengths)}
        for first, last in split(len(table), self._block_count()):
            yield {"table": table[first:], "groups": last - first, "pace": self._pace(last - first), **runs}

    def _winograd_blocks(self, tile: Tile, source: Map, ends: Sequence[Part]) -> Iterator[Task]:
        counts, rows = [ceil(side / tile.outputs) for side in self.sides], self.method.rows
        by_tile = ops.Conv((tile.outputs * tile.stride,) * 2, self.op.padding)
        sources = np.stack([taps_of(part, by_tile, (tile.inputs,) * 2, counts) for part in source], axis=1)
        beyond = [(0, -side % tile.outputs) for side in self.sides]
        targets = np.stack([np.pad(end.offsets, beyond, constant_values=-1) for end in ends], axis=-1)
        targets = targets.reshape(counts[0], tile.outputs, counts[1], -1).transpose(0, 2, 1, 3)
        sources, targets = np.ascontiguousarray(sources), np.ascontiguousarray(targets).reshape(len(sources), -1)

        lanes = self.processor.lanes
        pitch = round_up(self.channels, lanes)
        if any(part.channels % lanes for part in source[:-1]):
            pitch += lanes  # A last, partly filled vector is written whole, and needs room.
        lengths = np.array([part.channels for part in source], np.int32)
        runs: Task = {"runs": len(source), "lengths": lengths, "depth": self.channels, "pitch": pitch}
        for first, last in split(ceil(len(sources) / rows), self._block_count()):
            self.scratch = max(
                self.scratch, tile.inputs**2 * ((last - first) * rows * (pitch + self.width) + 2 * lanes)
            )
            block = slice(first * rows, last * rows)
            tables: Task = {"sources": sources[block], "targets": targets[block], "tiles": len(sources[block])}
            yield {**tables, "pace": self._pace(last - first), **runs}


def taps_of(part: Part, op: ops.Conv, window: Sequence[int], sides: Sequence[int]) -> Array:
    """(output pixels, taps): the offset of each pixel that a window reads."""
    reach = [(size - 1) * op.dilation + 1 for size in window]
    below, right = (
        (out - 1) * stride + span - op.padding - side
        for out, stride, span, side in zip(sides, op.stride, reach, part.offsets.shape, strict=True)
    )
    windows = sliding_window_view(part.padded(op.padding, (below, right)), reach)
    chosen = windows[:: op.stride[0], :: op.stride[1], :: op.dilation, :: op.dilation][: sides[0], : sides[1]]
    return chosen.reshape(prod(sides), -1)


def split(count: int, shares: int) -> list[tuple[int, int]]:
    """`range(count)` in nearly equal stretches, none of them empty."""
    shares = min(count, shares)
    return list(pairwise(count * share // shares for share in range(shares + 1)))
