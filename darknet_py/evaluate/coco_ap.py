"""COCO's average precision, from a library that gives the figures of pycocotools in a fraction of its time."""

from collections.abc import Iterable, Iterator

from darknet_py.datasets import coco
from darknet_py.datasets.coco_json import as_coco
from darknet_py.datasets.samples import CocoTruth, Record
from darknet_py.evaluate.scores import Evaluation
from darknet_py.support.extras import needing

with needing("eval"):
    from faster_coco_eval import COCO, COCOeval_faster

_FIGURES = "ap ap50 ap75 ap_small ap_medium ap_large ar1 ar10 ar100 ar_small ar_medium ar_large".split()


def coco_results(evaluation: Evaluation) -> Iterator[Record]:
    return _results(evaluation, _truth(evaluation))


def coco_scores(evaluation: Evaluation) -> dict[str, float]:
    """COCO's twelve figures, -1 where there are no objects."""
    truth = _truth(evaluation)
    # The library takes only whole numbers as ids. Ties between scores fall by the order of the ids, so that stays.
    images = {image: n for n, image in enumerate(sorted(truth.image_ids, key=lambda i: (isinstance(i, str), i)))}
    classes = {category: n for n, category in enumerate(truth.category_ids)}

    def numbered(records: Iterable[Record]) -> list[Record]:
        """With an empty outline, or the library would make a polygon for each."""
        return [
            {
                **r,
                "id": n,
                "image_id": images[r["image_id"]],
                "category_id": classes[r["category_id"]],
                "segmentation": (),
            }
            for n, r in enumerate(records, start=1)
            if r["image_id"] in images
        ]

    objects = COCO(
        {
            "images": [{"id": n} for n in images.values()],
            "categories": [{"id": n} for n in classes.values()],
            "annotations": numbered(truth.annotations),
        }
    )
    scorer = COCOeval_faster(objects, objects.loadRes(numbered(_results(evaluation, truth))), "bbox")
    scorer.run()
    return dict(zip(_FIGURES, map(float, scorer.stats), strict=True))


def _results(evaluation: Evaluation, truth: CocoTruth) -> Iterator[Record]:
    for found, image in zip(evaluation.detections, truth.image_ids, strict=True):
        yield from coco.results(found, image, truth.category_ids)


def _truth(evaluation: Evaluation) -> CocoTruth:
    return as_coco(evaluation.dataset, [found.size for found in evaluation.detections], evaluation.names)
