"""Overlap of boxes, and Darknet's non-maximum suppression (box.c). Boxes are rows of x1, y1, x2, y2."""

from collections.abc import Iterator

import numpy as np

from darknet_py.support.arrays import Array

# An exponent can overflow. Boxes this many pixels wide are nonsense either way, but finite ones stay comparable.
LARGEST_BOX = 1e9
# Larger batches leave the cache, and take half as long again.
_PAIRS_AT_ONCE = 1 << 13
_BOXES_AT_ONCE = 512
# For so few, trying every pair is quicker than sorting.
_FEW_BOXES = 48


def corners(centred: Array) -> Array:
    """From rows of centre x, centre y, width and height."""
    centre, half = centred[..., :2], centred[..., 2:] / 2
    return np.concatenate([centre - half, centre + half], axis=-1)


def iou(a: Array, b: Array) -> Array:
    """Intersection over union, broadcast over the leading axes; 0 for boxes without area."""
    shared = intersection(a, b)
    return _ratio(shared, area(a) + area(b) - shared)


def intersection(a: Array, b: Array) -> Array:
    width, height = (
        np.maximum(np.minimum(a[..., axis + 2], b[..., axis + 2]) - np.maximum(a[..., axis], b[..., axis]), 0)
        for axis in (0, 1)
    )
    shared: Array = width * height
    return shared


def area(boxes: Array) -> Array:
    areas: Array = (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])
    return areas


def suppress(
    boxes: Array, scores: Array, class_id: Array, threshold: float, distance_power: float | None = None
) -> Array:
    """The indices of the boxes that survive, best first; of equal scores, the earlier first.

    Within a class, each survivor removes the worse boxes that overlap it by more than `threshold`. Overlap is IoU,
    less the relative squared distance of the centres to the power `distance_power`, if there is one.
    """
    order = np.argsort(-scores, kind="stable")
    if len(order) < 2 or threshold >= 1:
        return order
    # Among many boxes on one object, every pair clashes. Settling the best ones first keeps the pairs few.
    kept, waiting = order[:0], order
    while len(waiting):
        count = max(_BOXES_AT_ONCE, 2 * len(kept))
        rows, waiting = np.concatenate([kept, waiting[:count]]), waiting[count:]
        clashes = _clashes(boxes.take(rows, axis=0), class_id[rows], threshold, distance_power)
        kept = rows[_survivors(len(rows), *clashes)]
    return kept


def _clashes(boxes: Array, class_id: Array, threshold: float, distance_power: float | None) -> tuple[Array, Array]:
    """The earlier and the later box of each pair that overlaps too much."""
    winners, losers = [], []
    for first, second in close_pairs(boxes, class_id, threshold):
        a, b = boxes.take(first, axis=0), boxes.take(second, axis=0)
        overlap = iou(a, b)
        clash = np.flatnonzero(overlap > threshold)
        if distance_power is not None:
            penalty = _centre_distance(a.take(clash, axis=0), b.take(clash, axis=0)) ** distance_power
            clash = clash[overlap[clash] - penalty > threshold]
        first, second = first[clash], second[clash]
        winners.append(np.minimum(first, second))
        losers.append(np.maximum(first, second))
    return np.concatenate(winners), np.concatenate(losers)


def close_pairs(boxes: Array, class_id: Array, threshold: float) -> Iterator[tuple[Array, Array]]:
    """In batches, the pairs of one class that could overlap enough, found by sweeping from left to right.

    For an IoU above t, the later box must start within the first 1 - t of the earlier one; and likewise downwards.
    """
    if len(boxes) <= _FEW_BOXES:
        first, second = np.nonzero(class_id[:, None] == class_id)
        yield first[first < second], second[first < second]
        return
    starts = boxes[:, :2].astype(np.float64)
    reaches = starts + (boxes[:, 2:] - starts) * (1.001 - threshold)
    lane = class_id * (max(starts[:, 0].max(), reaches[:, 0].max()) - starts[:, 0].min() + 1)
    order = np.argsort(lane + starts[:, 0])
    ends = np.searchsorted((lane + starts[:, 0])[order], (lane + reaches[:, 0])[order], side="right")
    counts = np.maximum(ends - np.arange(1, len(order) + 1), 0)
    top, bottom = starts[order, 1], reaches[order, 1]
    before = np.cumsum(counts) - counts
    for batch in np.split(np.arange(len(order)), np.flatnonzero(np.diff(before // _PAIRS_AT_ONCE)) + 1):
        first = np.repeat(batch, counts[batch])
        second = np.arange(len(first)) + np.repeat(batch + 1 - before[batch] + before[batch[0]], counts[batch])
        close = np.flatnonzero((top.take(second) <= bottom.take(first)) & (top.take(first) <= bottom.take(second)))
        yield order[first[close]], order[second[close]]


def _survivors(count: int, winners: Array, losers: Array) -> Array:
    """The greedy result, in rounds: a box that no remaining box threatens is final, and removes its losers."""
    alive = np.ones(count, bool)
    while len(winners):
        threatened = np.zeros(count, bool)
        threatened[losers] = True
        alive[losers[~threatened[winners]]] = False
        open_ = alive[winners] & alive[losers]
        winners, losers = winners[open_], losers[open_]
    return alive


def _centre_distance(a: Array, b: Array) -> Array:
    """Squared, over the squared diagonal of the box around both."""
    dx, dy = ((a[:, axis] + a[:, axis + 2] - b[:, axis] - b[:, axis + 2]) / 2 for axis in (0, 1))
    width, height = (np.maximum(a[:, axis + 2], b[:, axis + 2]) - np.minimum(a[:, axis], b[:, axis]) for axis in (0, 1))
    return _ratio(dx * dx + dy * dy, width * width + height * height)


def _ratio(part: Array, whole: Array) -> Array:
    ratio: Array = part / np.maximum(whole, 1e-30)
    return ratio
