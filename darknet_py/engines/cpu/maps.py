"""Where feature maps lie in the arena, the one block of floats that a forward pass works in."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np
from numpy.lib.stride_tricks import as_strided

from darknet_py.support.arrays import Array
from darknet_py.support.errors import ShapeError

# The arena starts with as many zeros as any map has channels. They stand for all padding.
ZEROS = 0
_LINE = 16


@dataclass(frozen=True, eq=False)
class Part:
    """A range of a map's channels. `offsets` is (height, width), and says where each pixel's run starts.

    `block` is the stretch of arena that it needs. With a `border`, the block has that many rows and columns of zeros
    around the map, so that neighbouring pixels are always side by side.
    """

    offsets: Array
    channels: int
    block: range = range(0)
    border: int = 0

    def padded(self, before: int, after: tuple[int, int]) -> Array:
        """The offsets, with more rows and columns that lead to zeros."""
        widths = [(before, max(0, extra)) for extra in after]
        if max(before, *after) <= self.border and min(self.offsets.shape) > 1:
            return np.pad(self.offsets, widths, mode="reflect", reflect_type="odd")
        return np.pad(self.offsets, widths, constant_values=ZEROS)

    def view(self, arena: Array) -> Array:
        """As (channels, height, width). Only for a part that has not been resampled."""
        (height, width), first = self.offsets.shape, self.offsets[0, 0]
        steps = (1, self.offsets[min(1, height - 1), 0] - first, self.offsets[0, min(1, width - 1)] - first)
        return as_strided(arena[first:], (self.channels, height, width), [4 * int(step) for step in steps])


# Concatenating, slicing and upsampling maps only makes new parts. No values move.
Map = list[Part]


def channels_of(parts: Map, start: int, stop: int) -> Map:
    firsts = accumulate((part.channels for part in parts), initial=0)
    spans = [
        (part, max(start - first, 0), min(stop - first, part.channels))
        for part, first in zip(parts, firsts, strict=False)
    ]
    return [replace(part, offsets=part.offsets + low, channels=high - low) for part, low, high in spans if low < high]


def common_runs(maps: Sequence[Map]) -> list[tuple[int, int]]:
    """The ranges of channels within which every one of the maps is a single part."""
    edges = {edge for parts in maps for edge in accumulate((part.channels for part in parts), initial=0)}
    return list(pairwise(sorted(edges)))


class Arena:
    """Hands out blocks, and reuses those of maps that are no longer needed, which keeps them in the cache.

    A block has a band for each thread, and so has the map in it. A core then finds the memory that it writes in its
    own cache, and need not take it from another's.
    """

    def __init__(self, zeros: int, threads: int) -> None:
        self.size, self._threads = 0, threads
        self._busy: list[range] = []
        self._free: list[range] = []
        self.reserve(zeros + 2 * _LINE)

    def reserve(self, floats: int) -> range:
        """A new block, which starts as zeros."""
        block = range(self.size, self.size + round_up(floats, _LINE))
        if block.stop >= 2**31 - _LINE:
            raise ShapeError("the maps need more than the tuned engine's 8 GiB; use a smaller size or engine onnx")
        self.size = block.stop
        return block

    def new_part(self, sides: Sequence[int], channels: int, pitch: int, has_view: bool = False) -> Part:
        """With `pitch` floats from one pixel to the next. For a `view`, there are no gaps between the bands."""
        pixels = sides[0] * sides[1]
        in_band = -(-pixels // self._threads)
        floats = self._threads * round_up(in_band * pitch, _LINE)
        if block := next((block for block in reversed(self._free) if len(block) >= floats), None):
            self._free.remove(block)
        self._busy.append(block := block or self.reserve(floats))
        band, pixel = np.divmod(np.arange(pixels, dtype=np.int32), pixels if has_view else in_band)
        offsets = block.start + band * (len(block) // self._threads) + pixel * pitch
        return Part(offsets.reshape(sides), channels, block)

    def keep_only(self, maps: Iterable[Map]) -> None:
        needed = {part.block for parts in maps for part in parts}
        self._free += [block for block in self._busy if block not in needed]
        self._busy = [block for block in self._busy if block in needed]


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
