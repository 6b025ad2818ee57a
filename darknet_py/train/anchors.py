"""Anchors from labels, by k-means with 1 - IoU as the distance."""

from typing import NamedTuple

import numpy as np

from darknet_py.datasets.samples import Dataset
from darknet_py.pictures.boxes import iou
from darknet_py.pictures.resize import Size
from darknet_py.support import limits
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError

_ATTEMPTS, _MOST_ROUNDS, _MOST_BOXES = 5, 300, 50_000


class Anchors(NamedTuple):
    """`sizes` is (k, 2), smallest first. `counts` has the number of objects of each class."""

    sizes: Array
    average_iou: float
    counts: list[int]

    def text(self, decimals: bool) -> str:
        return ", ".join(f"{w:2.4f},{h:2.4f}" if decimals else f"{w:3.0f},{h:3.0f}" for w, h in self.sizes.tolist())


def find_anchors(dataset: Dataset, count: int, size: Size) -> Anchors:
    """The best of a few attempts, for a network of `size`. The same labels give the same anchors."""
    if count > limits.LIST_ITEMS // 2:
        raise DarknetError(f"a cfg holds at most {limits.LIST_ITEMS // 2} anchors, not {count}")
    labels = np.concatenate([sample.labels for sample in dataset.samples])
    boxes, rng = (labels[:, 3:] * size)[labels[:, 3:].all(axis=1)], np.random.default_rng(0)
    distinct = np.unique(boxes, axis=0)
    if not 0 < count <= len(distinct):
        raise DarknetError(f"the labels have {len(distinct)} different box sizes, which cannot give {count} anchors")
    sample = rng.permutation(boxes)[:_MOST_BOXES]
    attempts = [_settle(rng.choice(distinct, count, replace=False), sample) for _ in range(_ATTEMPTS)]
    fits = [float(iou(_at_origin(boxes), _at_origin(centres)[:, None]).max(axis=0).mean()) for centres in attempts]
    best = attempts[np.argmax(fits)]
    return Anchors(best[np.argsort(best.prod(axis=1))], max(fits), np.bincount(labels[:, 0].astype(int)).tolist())


def _settle(centres: Array, boxes: Array) -> Array:
    before, cornered = np.empty(0, int), _at_origin(boxes)
    for _ in range(_MOST_ROUNDS):
        nearest = iou(cornered, _at_origin(centres)[:, None]).argmax(axis=0)
        if np.array_equal(nearest, before):
            break
        counts, *sums = (np.bincount(nearest, weights, len(centres)) for weights in (None, *boxes.T))
        centres = np.where(counts > 0, sums / np.maximum(counts, 1), centres.T).T
        before = nearest
    return centres


def _at_origin(sizes: Array) -> Array:
    """As boxes, stored column by column, which is how `iou` reads them."""
    return np.asfortranarray(np.pad(sizes, ((0, 0), (2, 0))), np.float32)
