"""Boxes in pixels, which follow the size that their file states."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from darknet_py.datasets.samples import Sample
from darknet_py.pictures.images import upright_size
from darknet_py.support.errors import DarknetError

_SHAPE_TOLERANCE = 0.01


def labelled_size(picture: Path, stated: Sequence[float], origin: object) -> tuple[float, float]:
    """The picture may have been resized since it was labelled, but not turned, cut or stretched."""
    (width, height), (real_width, real_height) = stated, upright_size(picture)
    if not (width and height):  # Tools write zeros when they do not know.
        return real_width, real_height
    rounding = 1 / min(width, height, real_width, real_height)
    if not (width > 0 and abs(width * real_height / (height * real_width) - 1) <= _SHAPE_TOLERANCE + rounding):
        raise DarknetError(
            f"{origin} labels {picture} as {width:g}x{height:g}, but upright it is {real_width}x{real_height}; "
            "it was turned, cut or stretched since"
        )
    return width, height


def pixel_sample(picture: Path, rows: Sequence[Sequence[float]], size: tuple[float, float]) -> Sample:
    """From rows of class, left, top, right, bottom, and whether the object is difficult."""
    table = np.array(rows, np.float64).reshape(-1, 6)
    if not (np.abs(table[:, 1:5]) < 1000 * max(size)).all():
        raise ValueError("a box is not a number, or lies far outside the picture")
    low, high = table[:, 1:3] / size, table[:, 3:5] / size
    labels = np.column_stack([table[:, 0], (low + high) / 2, np.abs(high - low)]).astype(np.float32)
    return Sample(picture, labels[table[:, 5] == 0], labels[table[:, 5] != 0])


def box_around(points: Sequence[float]) -> list[float]:
    """Left, top, right and bottom, from the x, y, x, y... of a polygon."""
    return [min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])]
