"""A head's output as OpenCV's Region layer gives it."""

import numpy as np

from darknet_py.graph import blank, constant
from darknet_py.heads import Head
from darknet_py.pictures.boxes import LARGEST_BOX, corners, suppress
from darknet_py.pictures.resize import Size
from darknet_py.support.arrays import Array

# Under a softmax every class of every box has some score. NMS leaves those below this as they are.
_LOWEST_SUPPRESSED = 0.001


def region_rows(head: Head, raw: Array, size: Size, nms: float) -> Array:
    """(N, boxes, 5 + classes), by cell and then by anchor; without the first axis if N is 1.

    A row has the box's centre and size as fractions of the input, its objectness, and objectness times each class's
    probability. With `nms` above 0, the scores that it removes are 0.
    """
    items = [_decode(head, raw[index : index + 1], size) for index in range(len(raw))]
    if nms > 0:
        for rows in items:
            _suppress(rows, nms)
    return items[0] if len(items) == 1 else np.stack(items)


def _decode(head: Head, raw: Array, size: Size) -> Array:
    slots, place = head.slots(constant(raw)), head.place(blank(raw.shape), blank((1, 1, *size[::-1])))
    rows = np.empty((slots.shape[3], slots.shape[2], 5 + head.classes), np.float32)
    columns = rows.T  # As the slots lie: entries, anchors, cells.
    with np.errstate(over="ignore"):
        for first, pixels in zip((0, 2), head.boxes(slots, place), strict=True):
            np.divide(pixels.array[0], place.image.array[0], out=columns[first : first + 2])
        columns[4:5] = head.objectness(slots).array[0]
        np.multiply(head.probabilities(slots).array[0], columns[4:5], out=columns[5:])
    return rows.reshape(-1, rows.shape[2])


def _suppress(rows: Array, nms: float) -> None:
    scores = rows[:, 5:]
    box, class_id = np.nonzero(scores > _LOWEST_SUPPRESSED)
    kept = suppress(corners(np.minimum(rows[box, :4], LARGEST_BOX)), scores[box, class_id], class_id, nms)
    scores[np.delete(box, kept), np.delete(class_id, kept)] = 0
