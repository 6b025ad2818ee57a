"""Winograd's minimal filtering for 3x3 kernels: a tile of outputs from fewer products than the direct sum needs.

In one dimension, outputs = A @ ((G @ taps) * (B @ inputs)). In two, each matrix is applied along both axes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np
from numpy.polynomial.polynomial import polyfromroots, polyval

from darknet_py.engines.cpu.vectors import Vector
from darknet_py.support.arrays import Array

# Small numbers and their reciprocals keep the rounding error lowest.
_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)


@dataclass(frozen=True)
class Tile:
    """`outputs` cells a side, at `stride`."""

    outputs: int
    stride: int = 1

    @property
    def inputs(self) -> int:
        """Cells a side that it reads, which is also its number of products a side."""
        return (self.outputs - 1) * self.stride + 3

    @property
    def matrices(self) -> tuple[Array, Array, Array]:
        """A, G and B."""
        return _toom_cook(self.outputs, 3) if self.stride == 1 else _two_phases(self.outputs)


@cache
def _toom_cook(outputs: int, taps: int) -> tuple[Array, Array, Array]:
    """Toom-Cook's matrices, which evaluate polynomials at a few points and at infinity."""
    points = np.array(_POINTS[: outputs + taps - 2], float)
    others = [polyfromroots(np.delete(points, index)) for index in range(len(points))]
    scales = np.array([polyval(point, polynomial) for point, polynomial in zip(points, others, strict=True)])
    a = np.vstack([np.vander(points, outputs, increasing=True), np.eye(outputs)[-1]]).T
    g = np.vstack([np.vander(points, taps, increasing=True) / scales[:, None], np.eye(taps)[-1]])
    b = np.vstack([np.pad(others, ((0, 0), (0, 1))), polyfromroots(points)])
    return a, g, b


@cache
def _two_phases(outputs: int) -> tuple[Array, Array, Array]:
    """At stride 2 the outer taps see only even inputs, a filter of two taps, and the middle tap only odd ones."""
    a, g, b = _toom_cook(outputs, 2)
    taps, inputs = np.eye(3), np.eye(2 * outputs + 1)
    return (
        np.hstack([a, np.eye(outputs)]),
        np.vstack([g @ taps[::2], taps[[1] * outputs]]),
        np.vstack([b @ inputs[::2], inputs[1::2]]),
    )


def transform(matrix: Array, vectors: Sequence[Vector]) -> list[Vector]:
    """`matrix @ vectors`. The points x and -x make rows or columns that differ only in signs, and share their sums."""
    matrix, vectors = matrix.copy(), list(vectors)
    for i, j in _mirrored(matrix.T):
        vectors[i], vectors[j] = vectors[i] + vectors[j], vectors[i] - vectors[j]
        matrix[:, [i, j]] = matrix[:, [i, j]] @ [[0.5, 0.5], [0.5, -0.5]]
    results = {}
    for i, j in _mirrored(matrix):
        even, odd = _dot((matrix[i] + matrix[j]) / 2, vectors), _dot((matrix[i] - matrix[j]) / 2, vectors)
        results[i], results[j] = even + odd, even - odd
    return [results[i] if i in results else _dot(row, vectors) for i, row in enumerate(matrix)]


def _mirrored(rows: Array) -> list[tuple[int, int]]:
    pairs: list[tuple[int, int]] = []
    for i, j in combinations(range(len(rows)), 2):
        alike = (abs(rows[i]) == abs(rows[j])).all() and (rows[i] + rows[j]).any() and (rows[i] - rows[j]).any()
        if alike and not any(i in pair or j in pair for pair in pairs):
            pairs.append((i, j))
    return pairs


def _dot(row: Array, vectors: Sequence[Vector]) -> Vector:
    # Starting from a factor of 1 leaves one fused multiply-add for each other term. LLVM drops the products by 1.
    first, *rest = sorted(np.flatnonzero(row).tolist(), key=lambda index: row[index] != 1)
    total: Vector = vectors[first] * float(row[first])
    for index in rest:
        total = total + vectors[index] * float(row[index])
    return total
