"""Finding small objects in a large picture, by looking at it piece by piece."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from math import ceil

import numpy as np

from darknet_py.pictures.boxes import area, close_pairs, intersection, suppress
from darknet_py.pictures.resize import Size
from darknet_py.results import Detections
from darknet_py.support.arrays import Array

Window = tuple[int, int, int, int]

# As fractions of a tile: a box this close to a seam is cut by it, or may be.
_CUT, _NEAR = 0.015, 0.12
_COVERED = 0.8


def windows(picture: Size, tile: Size, overlap: float) -> Iterator[Window]:
    """Overlapping tiles, then tiles of twice the size, and so on up to the whole picture.

    An object too large to lie whole in the overlap of two tiles does so at a later level.
    """
    while tile[0] < picture[0] or tile[1] < picture[1]:
        width, height = map(min, tile, picture)
        for top, left in product(_starts(picture[1], height, overlap), _starts(picture[0], width, overlap)):
            yield left, top, left + width, top + height
        tile = (2 * tile[0], 2 * tile[1])
    yield 0, 0, *picture


def merge(tiles: Sequence[Window], found: Sequence[Detections], nms: float, agnostic: bool) -> Detections:
    """The detections of all `windows` as those of the picture, without fragments or duplicates."""
    whole = found[-1]
    frames = np.repeat(np.array(tiles, np.float32), list(map(len, found)), axis=0)
    boxes = np.concatenate([part.unclipped for part in found]) + frames[:, [0, 1, 0, 1]]
    scores, class_id = (np.concatenate([getattr(part, name) for part in found]) for name in ("confidence", "class_id"))

    is_seam = frames != (0, 0, *whole.size)
    gaps = _margins(boxes, frames) / np.tile(frames[:, 2:] - frames[:, :2], 2)
    uncut = ~(is_seam & (gaps < _CUT)).any(axis=1)
    boxes, frames, scores, class_id = boxes[uncut], frames[uncut], scores[uncut], class_id[uncut]
    near, keep = (is_seam & (gaps < _NEAR))[uncut], np.ones(len(boxes), bool)
    areas, frame_areas = area(boxes), area(frames)
    for first, second in close_pairs(boxes, class_id, threshold=0):
        shared = intersection(boxes[first], boxes[second])
        for one, other in ((first, second), (second, first)):
            covered = shared > _COVERED * areas[one]
            inner, outer = one[covered], other[covered]
            inside = _margins(boxes[outer], frames[inner])
            # A fragment lies within a box that goes on past the seam beside it.
            keep[inner[(near[inner] & (inside < 0)).any(axis=1)]] = False
            # A blur covers a better box from a smaller tile, which would have seen this one whole.
            closer = (scores[inner] > scores[outer]) & (frame_areas[inner] < frame_areas[outer])
            keep[outer[closer & (inside > 0).all(axis=1)]] = False
    rows = np.flatnonzero(keep)
    rows = rows[suppress(boxes[rows], scores[rows], np.zeros_like(rows) if agnostic else class_id[rows], nms)]
    return replace(whole, unclipped=boxes[rows], confidence=scores[rows], class_id=class_id[rows])


def _margins(boxes: Array, tiles: Array) -> Array:
    """How far each edge of a box is inside its tile."""
    margins: Array = (boxes - tiles) * np.array([1, 1, -1, -1], np.float32)
    return margins


def _starts(length: int, tile: int, overlap: float) -> list[int]:
    count = 1 + ceil((length - tile) / (tile * (1 - overlap)))
    return [round(start) for start in np.linspace(0, length - tile, count).tolist()]
