"""Planning a dense convolution by a given method: its kernel, its packed weights, its tables and its tasks."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from math import ceil, prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from darknet_py.engines.cpu.compiler import Kernel
from darknet_py.engines.cpu.dense_kernels import Direct, Winograd
from darknet_py.engines.cpu.maps import Map, Part, round_up
from darknet_py.engines.cpu.methods import Method
from darknet_py.engines.cpu.prefetch import route, stretch_length, stretches
from darknet_py.engines.cpu.products import filter_cells, round_filters
from darknet_py.engines.cpu.program import Task, aligned_zeros
from darknet_py.engines.cpu.winograd import Tile
from darknet_py.graph import ops
from darknet_py.graph.fusion import Formula
from darknet_py.support.arrays import Array

_DEEP_CHANNELS = 64
_STREAMED_GROUPS = 4


class ConvolutionPlanner:
    """`ends` are the output, with room for whole panels of filters, and the formula's further operands."""

    def __init__(self, method: Method, source: Map, ends: Sequence[Part]) -> None:
        self.method, self.layer, self.source, self.ends = method, method.layer, source, ends
        self.scratch = 0
        lanes = self.layer.processor.lanes
        # The last vector of a run is written whole, even if it is partly filled.
        room = method.depth + lanes * any(part.channels % lanes for part in source)
        self._pitch = round_up(ceil(room / 2) if method.int16 else room, lanes)
        self._stretch = stretch_length(part.channels for part in (*source, *ends))

    def kernel(self, formula: Formula) -> Kernel:
        method = self.method
        common = method.rows, method.vectors, formula, method.int16, method.fetches_maps
        if method.tile:
            return Winograd(*common, method.tile, self._pitch)
        return Direct(*common, look_ahead=self.layer.channels >= _DEEP_CHANNELS and not method.int16)

    def tasks(self, weight: Array, bias: Array | None) -> list[Task]:
        method = self.method
        padded_bias = aligned_zeros(method.panels * method.width)
        padded_bias[: self.layer.filters] = 0 if bias is None else bias
        packed = self._pack(weight)
        blocks = self._winograd_blocks(method.tile) if method.tile else self._direct_blocks()
        return [
            {
                **block,
                "weights": packed[first:],
                "bias": padded_bias,
                "first_filter": first * method.width,
                "panels": last - first,
            }
            for (first, last), block in product(split(method.panels, method.panel_shares), blocks)
        ]

    def _pack(self, weight: Array) -> Array:
        """As (panels, matrices, cells, filters of a panel), the order in which kernels read them."""
        method, tile, taps = self.method, self.method.tile, prod(self.layer.window)
        packed = aligned_zeros(method.panels, method.matrices, filter_cells(method.depth, method.int16), method.width)
        plain = np.zeros((taps, self.layer.channels, method.width), np.float32)
        unrounded = np.zeros((method.matrices, method.depth, method.width), np.float32)
        both_axes = np.kron(tile.matrices[1], tile.matrices[1]).astype(np.float32) if tile else None
        for panel, first in zip(packed, range(0, self.layer.filters, method.width), strict=True):
            filters = weight[first : first + method.width].reshape(-1, self.layer.channels, taps)
            floats = unrounded if method.int16 else panel
            (plain if tile else floats.reshape(plain.shape))[..., : len(filters)] = filters.T
            if both_axes is not None:
                np.matmul(both_axes, plain.reshape(taps, -1), out=floats.reshape(method.matrices, -1))
            if method.int16:
                for matrix, out in zip(floats, panel, strict=True):
                    round_filters(matrix, out)
        return packed

    def _direct_blocks(self) -> Iterator[Task]:
        layer, rows = self.layer, self.method.rows
        taps = [taps_of(part, layer.op, layer.window, layer.sides) for part in self.source]
        targets = [end.offsets.ravel() for end in self.ends]
        columns, lengths = list[Array](), list[int]()
        for tap, (part, offsets) in product(range(prod(layer.window)), zip(self.source, taps, strict=True)):
            if part.border and columns and np.array_equal(columns[-1] + lengths[-1], offsets[:, tap]):
                lengths[-1] += part.channels  # The pixels lie side by side, so one longer run reads both.
            else:
                columns.append(offsets[:, tap])
                lengths.append(part.channels)
        table = np.stack([*columns, *targets])
        table = np.pad(table, ((0, 0), (0, -table.shape[1] % rows)), mode="edge")
        table = np.ascontiguousarray(table.reshape(len(table), -1, rows).transpose(1, 0, 2))

        needs = np.hstack(self._needs(taps, targets, layer.window, layer.op.stride))
        for first, last in split(len(table), self.method.blocks):
            chunk = min(last - first, _STREAMED_GROUPS) if self.method.streams_pixels else last - first
            ahead = needs[(first + chunk + 1) * rows : (last + chunk + 1) * rows]
            block = self._block(lengths, last - first, chunk, ahead)
            yield {"table": table[first:], "groups": last - first, "chunk": chunk, "pitch": self._pitch, **block}

    def _winograd_blocks(self, tile: Tile) -> Iterator[Task]:
        layer, rows, window = self.layer, self.method.rows, (tile.inputs, tile.inputs)
        counts = [ceil(side / tile.outputs) for side in layer.sides]
        by_tile = ops.Conv((tile.outputs * tile.stride,) * 2, layer.op.padding)
        taps = [taps_of(part, by_tile, window, counts) for part in self.source]
        beyond = [(0, -side % tile.outputs) for side in layer.sides]
        targets = [
            np.pad(end.offsets, beyond, constant_values=-1)
            .reshape(counts[0], tile.outputs, counts[1], tile.outputs)
            .swapaxes(1, 2)
            .reshape(prod(counts), -1)
            for end in self.ends
        ]
        sources, ends = np.ascontiguousarray(np.stack(taps, axis=1)), np.stack(targets, axis=-1)

        inputs, outputs = self._needs(taps, targets, window, by_tile.stride)
        for first, last in split(self.method.groups, self.method.blocks):
            own, following = slice(first * rows, last * rows), slice(last * rows, (2 * last - first) * rows)
            ahead = np.append(outputs[own], inputs[following])
            block = self._block([part.channels for part in self.source], last - first, last - first, ahead)
            yield {"sources": sources[own], "targets": ends[own], "tiles": len(sources[own]), **block}

    def _needs(
        self, taps: Sequence[Array], targets: Sequence[Array], window: Sequence[int], stride: Sequence[int]
    ) -> tuple[Array, Array]:
        """For each item, the stretches of the inputs that no earlier item reads, and those of the `ends`."""
        if not self.method.fetches_maps:
            return np.zeros((0, 0), np.int32), np.zeros((0, 0), np.int32)
        fresh = [offsets.reshape(-1, *window)[:, -stride[0] :, -stride[1] :] for offsets in taps]
        return stretches(fresh, self.source, self._stretch), stretches(targets, self.ends, self._stretch)

    def _block(self, lengths: list[int], groups: int, chunk: int, ahead: Array) -> Task:
        """The arguments that both kernels take, for a block whose `groups` are prepared `chunk` at a time."""
        method, lanes = self.method, self.layer.processor.lanes
        if method.prepares_inputs:
            row = self._pitch + 1 + (method.width if method.tile else 0)
            plane = chunk * method.rows * row + 2 * self._pitch + 3 * lanes
            self.scratch = max(self.scratch, method.matrices * plane + lanes)
        steps = groups * method.panels * method.matrices * (ceil(method.depth / 2) if method.int16 else method.depth)
        return {
            "runs": len(lengths),
            "lengths": np.array(lengths, np.int32),
            "depth": method.depth,
            "pace": min(16, ceil(method.width / chunk)),  # For a panel to arrive while the one before it is used.
            "route": route(ahead, self._stretch, steps),
        }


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
