"""Fetching what a convolution needs next, one cache line at each step of its product.

Asking for many lines at once stalls the processor just as reading them does.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from darknet_py.engines.cpu.code import Floats, Int, Offsets
from darknet_py.engines.cpu.maps import Part
from darknet_py.support.arrays import Array

# A position on a route is a fixed-point number of stretches.
_ONE = 1 << 16
_LINE, _LONGEST_STRETCH = 16, 256


class WeightFetcher:
    """Moves on from `start` by `pace` floats at each call."""

    def __init__(self, start: Floats, pace: Int) -> None:
        self._next, self._pace = start.code.variable(start), pace

    def __call__(self) -> None:
        self._next.get().prefetch()
        self._next.set(self._next.get() + self._pace)


class MapFetcher:
    """Follows a `route` through the arena."""

    def __init__(self, route: Offsets) -> None:
        self._pace, self._length, self._starts = route[0], route[1], route + 2
        self._position = route.code.variable(route.code.integer(0))

    def __call__(self) -> None:
        position = self._position.get()
        (position.code.arena + self._starts[position // _ONE] + position % _ONE * self._length // _ONE).prefetch()
        self._position.set(position + self._pace)


def stretch_length(channels: Iterable[int]) -> int:
    """Floats for each entry of a route. Long stretches keep the route short, but must not leave their pixel."""
    return max(_LINE, min(_LONGEST_STRETCH, *channels))


def stretches(pixels: Sequence[Array], parts: Sequence[Part], length: int) -> Array:
    """(items, stretches), from each part's offsets of the items' pixels."""
    starts = [
        np.add.outer(offsets, np.arange(0, part.channels, length, dtype=np.int32)).reshape(len(offsets), -1)
        for offsets, part in zip(pixels, parts, strict=True)
    ]
    return np.hstack(starts)


def route(starts: Array, length: int, steps: int) -> Array:
    """Visits `length` floats at each of `starts`, spread over that many steps."""
    return np.concatenate([[starts.size * _ONE // steps, length], starts.ravel(), [0]], dtype=np.int32)
