"""COCO's ids, and its format for results."""

import re
from collections.abc import Sequence
from typing import Any

from darknet_py.results import Detections

CATEGORY_IDS = tuple(n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83))


def category_ids(names: Sequence[str]) -> Sequence[int]:
    """COCO's own for its 80 classes, and otherwise the class numbers."""
    is_coco = len(names) == len(CATEGORY_IDS) and (names[0], names[-1]) == ("person", "toothbrush")
    return CATEGORY_IDS if is_coco else range(len(names))


def image_id(stem: str) -> int | str:
    """The number of a file named as COCO's are, and otherwise the name."""
    match = re.fullmatch(r"(?:COCO_[a-z-]+\d{4}_)?([0-9]+)", stem)
    return int(match[1]) if match else stem


def results(found: Detections, image: int | str, categories: Sequence[int]) -> list[dict[str, Any]]:
    return [
        {
            "image_id": image,
            "category_id": categories[class_id],
            "bbox": [round(value, 3) for value in (x1, y1, x2 - x1, y2 - y1)],
            "score": round(confidence, 6),
        }
        for class_id, _, confidence, (x1, y1, x2, y2) in found
    ]
