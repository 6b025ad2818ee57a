"""COCO's average precision, from its own library."""

import io
from contextlib import redirect_stdout
from typing import Any

from darknet_py import coco
from darknet_py.datasets import as_coco
from darknet_py.evaluate.scores import Evaluation
from darknet_py.extras import needing

with needing("eval"):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

_FIGURES = "ap ap50 ap75 ap_small ap_medium ap_large ar1 ar10 ar100 ar_small ar_medium ar_large".split()


def coco_scores(evaluation: Evaluation) -> tuple[dict[str, float], list[dict[str, Any]]]:
    """COCO's twelve figures, -1 where there are no objects; and the results that they are for."""
    truth = as_coco(evaluation.dataset, [found.size for found in evaluation.detections], evaluation.names)
    pairs = zip(evaluation.detections, truth.image_ids, strict=True)
    results = [record for found, image in pairs for record in coco.results(found, image, truth.category_ids)]
    with redirect_stdout(io.StringIO()):
        annotations = COCO()
        annotations.dataset = {"info": {}, **truth.content}
        annotations.createIndex()
        scorer = COCOeval(annotations, annotations.loadRes([dict(r) for r in results]) if results else COCO(), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return dict(zip(_FIGURES, map(float, scorer.stats), strict=True)), results
