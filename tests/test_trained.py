"""Real models on real pictures, against what Darknet found."""

import json
from itertools import product

import pytest

import darknet_py as dn
from tests import corpus
from tests.support import EVERY_ENGINE, ROOT, SHARED, needs_corpus, rows, trained

pytestmark = needs_corpus
on_every_engine = pytest.mark.parametrize("engine", EVERY_ENGINE)
DETECTORS = ["yolov4-tiny", "yolo-fastest", "yoloface", "person-gray-relu6", "dronet-region"]


@pytest.mark.parametrize(("engine", "precision"), [*product(EVERY_ENGINE, ["fp32"]), ("tuned", "int16")])
@pytest.mark.parametrize("name", DETECTORS)
def test_detections_are_darknets(name, engine, precision):
    detector = dn.Detector(*trained(name), engine=engine, precision=precision)
    for image, expected in json.loads((SHARED / "trained" / name / "detections.json").read_text()).items():
        assert corpus.check_detections(rows(detector(SHARED / image)), expected) == [], image


@on_every_engine
def test_classes_are_darknets(engine):
    top = dn.Classifier(*trained("tiny-darknet-classifier"), engine=engine)(SHARED / "images" / "eagle.jpg")
    assert [top.names[index] for index in top.class_id] == ["ruddy turnstone", "kite", "bald eagle", "vulture", "hen"]
    assert top.confidence == pytest.approx([0.275, 0.267, 0.171, 0.126, 0.087], abs=0.005)


@on_every_engine
def test_our_cfg_runs_the_official_weights(engine):
    found = dn.Detector(ROOT / "cfg" / "yolov4-tiny.cfg", trained("yolov4-tiny")[1], engine=engine)(
        SHARED / "images" / "dog.jpg"
    )
    assert [row.name for row in found] == ["dog", "truck", "bicycle", "car"]
