"""From the heads' inputs to the boxes and classes that pass a threshold, decoding only where it matters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from darknet_py.graph import blank, constant
from darknet_py.heads import Decoded, Head, Place
from darknet_py.network import Network
from darknet_py.pictures.boxes import LARGEST_BOX
from darknet_py.pictures.resize import Size
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError


class Candidates(NamedTuple):
    """One row per box and class. `boxes` are centres and sizes in input pixels."""

    boxes: Array
    scores: Array
    class_id: Array
    objectness: Array


class CandidateFinder:
    def __init__(self, network: Network, size: Size) -> None:
        shapes = network.shapes(size)
        image, *maps = (blank(shapes[value]) for value in (network.input, *network.raw_outputs))
        self._heads = [(head, head.place(x, image)) for head, x in zip(network.heads, maps, strict=False)]

    def __call__(self, raw: Sequence[Array], threshold: float) -> Candidates:
        """`raw` has a (1, C, H, W) array for each head."""
        with np.errstate(over="ignore"):
            found = [_find(head, place, x, threshold) for (head, place), x in zip(self._heads, raw, strict=True)]
        return Candidates(*map(np.concatenate, zip(*found, strict=True)))


def _find(head: Head, place: Place, x: Array, threshold: float) -> Candidates:
    if isinstance(head, Decoded):
        return _pick(head, place, x[0], threshold)
    slots = head.slots(constant(x))
    objectness = head.objectness(slots).array[0, 0]
    _refuse_nan(objectness)
    anchor, cell = np.nonzero(objectness > (threshold if head.objectness_bounds_scores else -np.inf))
    if not len(cell):
        return Candidates(
            np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.int64), np.empty(0, np.float32)
        )

    objectness = objectness[anchor, cell]
    if head.tree:
        logits = slots.array[0, head.coords + 1 :]
        class_id = np.array([head.tree.descend(logits[:, a, c]) for a, c in zip(anchor, cell, strict=True)])
        slot, scores, chosen = np.arange(len(cell)), objectness, constant(slots.array[:, :4, None, anchor, cell])
    else:
        chosen = constant(slots.array[:, :, None, anchor, cell])
        all_scores = head.probabilities(chosen).array[0, :, 0].T * objectness[:, None]
        slot, class_id = np.nonzero(all_scores > threshold)
        scores = all_scores[slot, class_id]
    place = place._replace(
        cell=constant(place.cell.array[..., cell]), anchor=constant(place.anchor.array[:, :, None, anchor, 0])
    )
    boxes = np.concatenate([part.array[0, :, 0] for part in head.boxes(chosen, place)]).T
    return Candidates(np.minimum(boxes[slot], LARGEST_BOX), scores, class_id, objectness[slot])


def _pick(head: Decoded, place: Place, rows: Array, threshold: float) -> Candidates:
    """An export does not tell the objectness, so the best score stands for it."""
    best = head.probabilities(constant(rows)).array.max(axis=1)
    _refuse_nan(best)
    chosen, best = constant(rows[best > threshold]), best[best > threshold]
    scores, boxes = head.probabilities(chosen).array, np.hstack([part.array for part in head.boxes(chosen, place)])
    slot, class_id = np.nonzero(scores > threshold)
    return Candidates(np.minimum(boxes[slot], LARGEST_BOX), scores[slot, class_id], class_id, best[slot])


def _refuse_nan(values: Array) -> None:
    if np.isnan(values).any():
        raise DarknetError("the network's output is NaN: its weights overflow, or do not belong to this cfg")
