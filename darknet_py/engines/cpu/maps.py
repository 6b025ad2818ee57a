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
    """Hands out blocks, and reuses those of maps that are no longer needed, which keeps them in the cache."""

    def __init__(self, zeros: int) -> None:
        self.size = 0
        self._permanent: list[range] = []
        self._blocks: list[range] = []
        self.reserve(zeros + 2 * _LINE)

    def reserve(self, floats: int) -> range:
        """A block that nothing else ever uses, and that starts as zeros."""
        self._permanent.append(self._take(self.size, floats))
        return self._permanent[-1]

    def new_part(self, sides: Sequence[int], channels: int, pitch: int) -> Part:
        """With `pitch` floats from one pixel to the next."""
        floats, start = sides[0] * sides[1] * pitch, 0
        for block in sorted(self._permanent + self._blocks, key=lambda block: block.start):
            if block.start - start >= floats:
                break
            start = block.stop
        self._blocks.append(self._take(start, floats))
        return Part(np.arange(start, start + floats, pitch, dtype=np.int32).reshape(sides), channels, self._blocks[-1])

    def keep_only(self, maps: Iterable[Map]) -> None:
        needed = {part.block for parts in maps for part in parts}
        self._blocks = [block for block in self._blocks if block in needed]

    def _take(self, start: int, floats: int) -> range:
        block = range(start, start + round_up(floats, _LINE))
        if block.stop >= 2**31 - _LINE:
            raise ShapeError("the maps need more than the tuned engine's 8 GiB; use a smaller size or engine onnx")
        self.size = max(self.size, block.stop)
        return block


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
