"""The matrix product at the heart of a convolution, in float32 or in 16-bit integers.

In int16, each pixel and each filter is a row of whole numbers with a `step`, the value of its 1. The step is chosen to
give the row a fixed length. No dot product exceeds the product of two lengths, so no 32-bit sum can overflow.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from darknet_py.engines.cpu.code import Code, Floats, Int, Shorts, Variable
from darknet_py.engines.cpu.vectors import Integers, Mask, Vector, sums_of_lanes
from darknet_py.support.arrays import Array

Count = TypeVar("Count", int, Int)
Sum = TypeVar("Sum", Vector, Integers)
Fetchers = Sequence[Callable[[], None]]
# Writes a loop over the runs of some pixels. For each run, it gives where every pixel's channels are, and how many.
Runs = Callable[[], Iterator[tuple[Sequence[Floats], Int]]]

# Rounding adds up to sqrt(depth) / 2 to a length, and (32,500 + 256) * (65,000 + 256) is still below 2 ** 31.
MOST_INT16_DEPTH = 1 << 18
_PIXEL_LENGTH, _FILTER_LENGTH = 32_500, 65_000
_SMALLEST_STEP = float(np.finfo(np.float32).tiny)


def accumulate(
    sums: Sequence[Sequence[Variable[Sum]]],
    pixels: Sequence[Floats],
    weights: Floats,
    depth: Int,
    fetchers: Fetchers,
    look_ahead: bool = False,
) -> None:
    """Add the product of the pixels with a panel of weights. This is where the time goes.

    `depth` counts 32-bit cells, which hold one channel in float32 and two in int16. With `look_ahead` it also fetches
    the pixels of two groups on, which pays if they are deep.
    """
    code, vectors = weights.code, len(sums[0])

    def step(k: Int, channels: Iterable[Vector]) -> None:
        for fetch in fetchers:
            fetch()
        if look_ahead:
            (pixels[0] + (2 * depth + k) * len(pixels)).prefetch()
        columns = [weights[(k * vectors + v) * code.lanes] for v in range(vectors)]
        for x, row in zip(channels, sums, strict=True):
            for column, total in zip(columns, row, strict=True):
                total.set(total.get().add_products(x, column))

    if not code.processor.arm:
        for k in code.range(depth):
            step(k, (pixel.broadcast(k) for pixel in pixels))
        return
    # NEON multiplies by one lane of a vector, so a single load serves four steps.
    whole = depth // code.lanes * code.lanes
    with code.when(whole > 0):
        for k in code.range(whole, code.lanes):
            loaded = [pixel[k] for pixel in pixels]
            for lane in range(code.lanes):
                step(k + lane, (x.spread(lane) for x in loaded))
    with code.when(depth > whole):
        for k in code.range(depth - whole):
            step(whole + k, (pixel.broadcast(whole + k) for pixel in pixels))


def multiply(
    pixels: Sequence[Floats], weights: Floats, vectors: int, depth: Int, fetchers: Fetchers
) -> list[list[Vector]]:
    """The product of the pixels with a panel of `vectors` of filters."""
    code = weights.code
    sums = [[code.variable(code.vector(0)) for _ in range(vectors)] for _ in pixels]
    accumulate(sums, pixels, weights, depth, fetchers)
    return [[total.get() for total in row] for row in sums]


def multiply_rounded(
    pixels: Sequence[Floats], steps: Sequence[Floats], weights: Floats, vectors: int, depth: Int, fetchers: Fetchers
) -> list[list[Vector]]:
    """The same, for what `round_pixels` and `round_filters` wrote."""
    code = weights.code
    sums = [[code.variable(Integers.zeros(code)) for _ in range(vectors)] for _ in pixels]
    accumulate(sums, pixels, weights + vectors * code.lanes, filter_cells(depth, int16=True) - 1, fetchers)
    return [
        [total.get().as_floats() * weights[v * code.lanes] * step.broadcast(0) for v, total in enumerate(row)]
        for row, step in zip(sums, steps, strict=True)
    ]


def filter_cells(depth: Count, int16: bool) -> Count:
    return (depth + 1) // 2 + 1 if int16 else depth


def round_pixels(runs: Runs, rows: Sequence[Floats], steps: Floats) -> None:
    """Write the pixels to `rows` in int16, and their steps side by side. Either may be overrun by one vector."""
    code = steps.code
    for first in range(0, len(rows), code.lanes):
        own = slice(first, first + code.lanes)
        steps[first] = step = _steps(code, runs, own, len(rows[own]))
        factors, done = code.vector(1) / step, code.variable(code.integer(0))
        for pixels, length in runs():
            for channel, vectors in _channels(pixels[own], length):
                for lane, (row, x) in enumerate(zip(rows[own], vectors, strict=True)):
                    Shorts(code, row.value)[done.get() + channel] = x * factors.spread(lane)
            done.set(done.get() + length)


def _steps(code: Code, runs: Runs, own: slice, count: int) -> Vector:
    def measured(scale: float) -> Vector:
        squares = [code.variable(code.vector(0)) for _ in range(count)]
        for pixels, length in runs():
            for _, vectors in _channels(pixels[own], length):
                for total, x in zip(squares, (x * scale for x in vectors), strict=True):
                    total.set(total.get() + x * x)
        return sums_of_lanes([total.get() for total in squares]).sqrt() * (1 / scale / _PIXEL_LENGTH)

    steps = code.variable(usual := measured(1))
    # Very small numbers have no square in float32, and very large ones neither.
    is_tiny, is_huge = usual < 2.0**-60, usual > 2.0**45
    with code.when((is_tiny | is_huge).any(), likely=False):
        steps.set(is_tiny.choose(measured(2.0**90).maximum(_SMALLEST_STEP), is_huge.choose(measured(2.0**-80), usual)))
    return steps.get()


def _channels(pixels: Sequence[Floats], length: Int) -> Iterator[tuple[Int, list[Vector]]]:
    """A loop over a run. What lies past its end reads as zeros."""
    code = length.code
    for channel in code.range(length, code.lanes):
        inside = Mask.first(length - channel)
        yield channel, [inside.choose(pixel[channel], code.vector(0)) for pixel in pixels]


def round_filters(filters: Array, out: Array) -> None:
    """From (depth, width) floats, which are overwritten, to (cells, width): the steps, and then the pairs."""
    largest = np.abs(filters).max(axis=0, initial=_SMALLEST_STEP)
    filters *= 1 / largest  # First to within 1, so that the squares are in range.
    lengths = np.sqrt(np.einsum("dw,dw->w", filters, filters))
    factors = _FILTER_LENGTH / np.maximum(lengths, _FILTER_LENGTH / np.iinfo(np.int16).max)
    out[0] = largest / factors
    filters *= factors
    numbers, pairs = np.rint(filters, out=filters).astype(np.int32), out[1:].view(np.int32)
    np.bitwise_and(numbers[::2], 0xFFFF, out=pairs)
    pairs[: len(numbers) // 2] |= numbers[1::2] << 16
