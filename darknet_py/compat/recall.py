"""`detector recall`: how many objects some box covers, whatever its class (validate_detector_recall in detector.c)."""

from collections.abc import Iterator

import numpy as np

from darknet_py.datasets.samples import Dataset
from darknet_py.detector import Detector
from darknet_py.graph import constant
from darknet_py.pictures.boxes import corners, iou, suppress
from darknet_py.pictures.images import read_pixels
from darknet_py.support.arrays import Array

_OBJECTNESS, _NMS, _OVERLAP = 0.001, 0.4, 0.5


def recall_lines(detector: Detector, dataset: Dataset) -> Iterator[str]:
    """After each picture, the figures so far."""
    proposals, objects, found, overlaps = 0, 0, 0, 0.0
    for number, sample in enumerate(dataset.samples):
        boxes = _proposals(detector, read_pixels(sample.image, detector.network.input.channels))
        best = iou(corners(sample.labels[:, None, 1:]), boxes).max(axis=1, initial=0)
        proposals, objects = proposals + len(boxes), objects + len(best)
        found, overlaps = found + int((best > _OVERLAP).sum()), overlaps + float(best.sum())
        yield (
            f"{number:5} {found:5} {objects:5}\tRPs/Img: {proposals / (number + 1):.2f}\t"
            f"IOU: {overlaps / max(1, objects):.2%}\tRecall:{found / max(1, objects):.2%}"
        )


def _proposals(detector: Detector, pixels: Array) -> Array:
    x = detector.network.input_for(pixels, detector.size, letterbox=False)
    heads = zip(detector.network.heads, map(constant, detector.engine.forward(x)[0]), strict=True)
    rows = np.vstack(
        [head.decode(head.slots(raw), head.place(raw, constant(x))).array[0, :, :5] for head, raw in heads]
    )
    rows = rows[rows[:, 4] > _OBJECTNESS]
    boxes = corners(rows[:, :4] / (detector.size * 2))
    kept: Array = boxes[suppress(boxes, rows[:, 4], np.zeros(len(rows), int), _NMS)]
    return kept
