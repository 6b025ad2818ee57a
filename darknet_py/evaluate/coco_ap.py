"""COCO's average precision, from a library that gives the figures of pycocotools in a fraction of its time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from darknet_py.datasets import coco
from darknet_py.datasets.coco_json import as_coco
from darknet_py.datasets.samples import CocoTruth, Record
from darknet_py.evaluate.scores import Evaluation
from darknet_py.results import Detections
from darknet_py.support.extras import needing

with needing("eval"):
    from faster_coco_eval import COCO, COCOeval_faster

_FIGURES = "ap ap50 ap75 ap_small ap_medium ap_large ar1 ar10 ar100 ar_small ar_medium ar_large".split()
_MOST_PER_PICTURE = 100


def coco_results(evaluation: Evaluation) -> Iterator[Record]:
    truth = _truth(evaluation)
    for found, image, size in zip(evaluation.detections, truth.image_ids, truth.sizes, strict=True):
        yield from coco.results(_at_size(found, size), image, truth.category_ids)


def coco_scores(evaluation: Evaluation) -> dict[str, float]:
    """COCO's twelve figures, -1 where there are no objects.

    Each is a mean over the classes. Scoring one class at a time keeps the library's records few.
    """
    truth = _truth(evaluation)
    # The library takes only whole numbers as ids. Ties between scores fall by the order of the ids, so that stays.
    images = {image: n for n, image in enumerate(sorted(truth.image_ids, key=lambda i: (isinstance(i, str), i)))}
    objects, showing = defaultdict[int, list[Record]](list), defaultdict[int, list[int]](list)
    for item in truth.annotations:
        if item["image_id"] in images:
            objects[item["category_id"]].append(item)
    for index, found in enumerate(evaluation.detections):
        for class_id in np.unique(found.class_id).tolist():
            showing[class_id].append(index)

    def results(class_id: int) -> Iterator[Record]:
        for index in showing[class_id]:
            found = evaluation.detections[index]
            own = found[np.flatnonzero(found.class_id == class_id)[:_MOST_PER_PICTURE]]
            yield from coco.results(_at_size(own, truth.sizes[index]), truth.image_ids[index], truth.category_ids)

    scored = [
        (class_id, objects[category]) for class_id, category in enumerate(truth.category_ids) if objects[category]
    ]
    rows = [_score_class(own, results(class_id), images) for class_id, own in scored]
    figures = np.ma.masked_less(np.reshape(rows, (-1, len(_FIGURES))), 0).mean(axis=0).filled(-1)
    return dict(zip(_FIGURES, figures.tolist(), strict=True))


def _score_class(objects: list[Record], results: Iterable[Record], images: Mapping[int | str, int]) -> list[float]:
    def numbered(records: Iterable[Record]) -> list[Record]:
        """With an empty outline, or the library would make a polygon for each."""
        return [
            {**record, "id": n, "image_id": images[record["image_id"]], "category_id": 0, "segmentation": ()}
            for n, record in enumerate(records, start=1)
        ]

    true, found = numbered(objects), numbered(results)
    shown = [{"id": n} for n in sorted({record["image_id"] for record in (*true, *found)})]
    truth = COCO({"images": shown, "categories": [{"id": 0}], "annotations": true})
    scorer = COCOeval_faster(truth, truth.loadRes(found), "bbox")
    scorer.run()
    return list(map(float, scorer.stats))


def _at_size(found: Detections, size: tuple[float, float]) -> Detections:
    """In the pixels that the annotations have."""
    if size == found.size:
        return found
    scaled = found.unclipped * np.tile(np.divide(size, found.size), 2).astype(np.float32)
    return replace(found, unclipped=scaled, size=(round(size[0]), round(size[1])))


def _truth(evaluation: Evaluation) -> CocoTruth:
    return as_coco(evaluation.dataset, [found.size for found in evaluation.detections], evaluation.names)
