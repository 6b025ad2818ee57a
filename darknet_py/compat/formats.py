"""The text of Darknet's reports (detector.c, image.c, network.c)."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from darknet_py.evaluate import Evaluation
from darknet_py.network import Network
from darknet_py.pictures.boxes import suppress
from darknet_py.results import Detections
from darknet_py.support.defaults import NMS

_LAYER_TYPES = {"region": 27, "yolo": 28, "Gaussian_yolo": 29}


class Box(NamedTuple):
    """Unclipped, in pixels, with the score of each class that it kept, in the order of their numbers."""

    left: float
    top: float
    width: float
    height: float
    scores: dict[int, float]

    @property
    def best(self) -> int:
        return max(self.scores, key=self.scores.__getitem__)

    def fractions(self, size: tuple[int, int]) -> tuple[float, float, float, float]:
        x, y = self.left + self.width / 2, self.top + self.height / 2
        return x / size[0], y / size[1], self.width / size[0], self.height / size[1]


def shown(found: Detections) -> Detections:
    return found[[not row.name.startswith("dont_show") for row in found]] if len(found) else found


def boxes_of(found: Detections) -> list[Box]:
    boxes = []
    for rows in _rows_by_box(found):
        x1, y1, x2, y2 = found.unclipped[rows[0]].tolist()
        scores = dict(zip(found.class_id[rows].tolist(), found.confidence[rows].tolist(), strict=True))
        boxes.append(Box(x1, y1, x2 - x1, y2 - y1, scores))
    return boxes


def _rows_by_box(found: Detections) -> list[list[int]]:
    """In the order that Darknet's NMS leaves, after sorting the boxes once for each class in turn."""
    rows: dict[bytes, list[int]] = {}
    for row in np.argsort(found.class_id, kind="stable").tolist():
        rows.setdefault(found.unclipped[row].tobytes(), []).append(row)
    ranks = list(zip(found.class_id.tolist(), found.confidence.tolist(), strict=True))
    return sorted(rows.values(), key=lambda own: [ranks[row] for row in reversed(own)], reverse=True)


def head_lines(network: Network) -> str:
    heads = (layer for layer in network.layers if layer.kind in _LAYER_TYPES)
    return "".join(f" Detection layer: {layer.index} - type = {_LAYER_TYPES[layer.kind]} \n" for layer in heads)


def predicted_line(source: str, seconds: float) -> str:
    return f"{source}: Predicted in {1000 * seconds:f} milli-seconds.\n"


def test_lines(found: Detections, with_places: bool) -> str:
    lines = []
    for box in sorted(boxes_of(found), key=lambda box: box.left):
        for class_id in sorted(box.scores, key=lambda class_id: class_id != box.best):
            lines.append(f"{found.names[class_id]}: {box.scores[class_id]:.0%}{_place(box) * with_places}\n")
    return "".join(lines)


def demo_lines(found: Detections, with_places: bool, rate: float, average_rate: float) -> str:
    lines = ["\033[H\033[JObjects:\n"]
    for box in boxes_of(found):
        classes = ", ".join(f"{found.names[class_id]}: {score:.0%} " for class_id, score in box.scores.items())
        lines.append(classes + _place(box._replace(left=max(0, box.left), top=max(0, box.top))) * with_places)
    return "\n".join([*lines, f"\nFPS:{rate:.1f} \t AVG_FPS:{average_rate:.1f}\n"])


def label_lines(found: Detections) -> str:
    return "".join(
        "{} {:2.4f} {:2.4f} {:2.4f} {:2.4f}\n".format(box.best, *box.fractions(found.size)) for box in boxes_of(found)
    )


def json_frame(found: Detections, number: int) -> str:
    """Unlike Darknet's, its strings are escaped."""
    objects = [
        f'  {{"class_id":{class_id}, "name":{json.dumps(found.names[class_id])}, "relative_coordinates":'
        + '{{"center_x":{:f}, "center_y":{:f}, "width":{:f}, "height":{:f}}}'.format(*box.fractions(found.size))
        + f', "confidence":{score:f}}}'
        for box in boxes_of(found)
        for class_id, score in box.scores.items()
        if score > 0.005
    ]
    source = "" if found.frame else f' "filename":{json.dumps(found.source)}, \n'
    return f'{{\n "frame_id":{number}, \n{source} "objects": [ \n' + ", \n".join(objects) + "\n ] \n}"


def map_lines(unsuppressed: Evaluation, distance_power: float | None) -> str:
    """From an evaluation without NMS, because Darknet's counts depend on the boxes that NMS removes.

    They give an object to the first box that picks it, in the order of `_rows_by_box` and not by score.
    """
    by_score, by_box = [], []
    for found in unsuppressed.detections:
        kept = suppress(found.unclipped / (found.size * 2), found.confidence, found.class_id, NMS, distance_power)
        order = np.array([row for rows in _rows_by_box(found) for row in rows], int)
        by_score.append(found[kept])
        by_box.append(found[order[np.isin(order, kept)]])
    evaluation, counted = replace(unsuppressed, detections=by_score), replace(unsuppressed, detections=by_box)
    total, threshold = counted.counts(), evaluation.threshold
    lines = [
        f"\n detections_count = {len(evaluation.matches.class_id)}, unique_truth_count = {evaluation.truths.sum()}  "
    ]
    for class_id, (name, ap) in enumerate(zip(evaluation.names, evaluation.average_precisions, strict=True)):
        counts = counted.counts(class_id)
        lines.append(
            f"class_id = {class_id}, name = {name}, ap = {ap:.2%}   \t (TP = {counts.found}, FP = {counts.wrong}) "
        )
    method = f"{evaluation.points} Recall-points" if evaluation.points else "Area-Under-Curve for each unique Recall"
    lines += [
        f"\n for conf_thresh = {threshold:.2f}, precision = {total.precision:.2f}, recall = {total.recall:.2f}, "
        f"F1-score = {total.f1:.2f} ",
        f" for conf_thresh = {threshold:.2f}, TP = {total.found}, FP = {total.wrong}, FN = {total.missed}, "
        f"average IoU = {100 * counted.average_iou:.2f} % ",
        f"\n IoU threshold = {100 * evaluation.iou:2.0f} %, used {method} ",
        f" mean average precision (mAP@{evaluation.iou:.2f}) = {evaluation.map:f}, or {100 * evaluation.map:.2f} % ",
    ]
    return "\n".join(lines) + "\n"


def _place(box: Sequence[Any]) -> str:
    rounded = (math.copysign(math.floor(abs(value) + 0.5), value) for value in box[:4])
    return "\t(left_x: {:4.0f}   top_y: {:4.0f}   width: {:4.0f}   height: {:4.0f})".format(*rounded)
