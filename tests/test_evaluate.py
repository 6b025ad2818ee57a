import ctypes
import ctypes.util
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import darknet_py as dn
from darknet_py.compat.formats import map_lines
from darknet_py.datasets.reading import read_dataset
from darknet_py.datasets.samples import Dataset, Sample
from darknet_py.evaluate import Evaluation
from darknet_py.evaluate.coco_ap import coco_scores
from tests.support import SHARED, cli, needs_corpus, trained

A, B = [0.25, 0.25, 0.2, 0.2], [0.75, 0.75, 0.2, 0.2]


def evaluation_of(pictures, **options):
    """Each picture is its true boxes, and its found boxes with their scores, of the first of two classes."""
    samples, detections = [], []
    for truths, found in pictures:
        samples.append(Sample(Path("x.jpg"), np.float32([[0, *box] for box in truths]).reshape(-1, 5)))
        boxes = np.float32([box for box, _ in found]).reshape(-1, 4)
        xyxy = 100 * np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
        scores = np.float32([score for _, score in found])
        detections.append(dn.Detections(xyxy, scores, np.zeros(len(found), int), (100, 100), ("a", "b")))
    return Evaluation(Dataset(samples), detections, ("a", "b"), **options)


def test_a_duplicate_a_miss_and_an_empty_picture_under_each_protocol():
    # In order: right, duplicate, wrong, right; of three objects.
    evaluation = evaluation_of([([A], [(A, 0.9), (A, 0.8)]), ([A, B], [(A, 0.6)]), ([], [(B, 0.7)])])
    assert evaluation.average_precisions == pytest.approx([1 / 3 + 1 / 6, 0])
    assert evaluation.map == pytest.approx(0.25)
    assert replace(evaluation, points=11).average_precisions[0] == pytest.approx((4 + 3 / 2) / 11)
    assert coco_scores(evaluation)["ap50"] == pytest.approx((34 + 33 / 2) / 101)
    assert evaluation.counts() == (2, 2, 1)
    assert evaluation.best_f1[0] == pytest.approx(4 / 7)
    assert replace(evaluation, threshold=evaluation.best_f1[1]).counts().f1 == pytest.approx(4 / 7)
    assert evaluation.confusion() == {(0, 0): 2, (-1, 0): 2, (0, -1): 1}


def test_a_detection_has_no_second_choice_and_a_difficult_object_does_not_count():
    near = [0.27, 0.25, 0.2, 0.2]
    evaluation = evaluation_of([([A, near], [(A, 0.9), (A, 0.8), (B, 0.7)])])
    assert evaluation.counts() == (1, 2, 1)
    sample = replace(evaluation.dataset.samples[0], difficult=np.float32([[0, *B]]))
    assert replace(evaluation, dataset=Dataset([sample])).counts() == (1, 1, 1)


def test_nothing_found_scores_zero():
    evaluation = evaluation_of([([A], [])])
    assert (evaluation.to_dict()["map50"], coco_scores(evaluation)["ap"]) == (0, 0)


@needs_corpus
def test_map_is_darknets(capsys):
    _, out, _ = cli(capsys, "eval", *trained("yolov4-tiny"), "--data", SHARED / "datasets/coco/val.txt", "--json")
    assert json.loads(out)["map50"] == pytest.approx(0.4279, abs=0.003)


@needs_corpus
@pytest.mark.skipif(not ctypes.util.find_library("stb"), reason="needs Debian's libstb0, Darknet's JPEG decoder")
def test_with_darknets_jpeg_decoder_every_figure_is_darknets():
    """With Pillow's pixels, the data set's one cake outranks a false one by 0.003, which alone adds 0.006 of mAP."""
    stb = ctypes.CDLL(ctypes.util.find_library("stb"))
    stb.stbi_load.restype = ctypes.POINTER(ctypes.c_uint8)

    def decode(path):
        width, height, _ = numbers = [ctypes.c_int() for _ in range(3)]
        pixels = stb.stbi_load(bytes(path), *map(ctypes.byref, numbers), 3)
        return np.ctypeslib.as_array(pixels, (height.value, width.value, 3))

    detector = dn.Detector(*trained("yolo-fastest"))
    dataset = read_dataset(SHARED / "datasets/coco/val.txt", detector.names)
    pictures = [decode(sample.image) for sample in dataset.samples]
    evaluation = Evaluation(dataset, detector(pictures, 0.005), detector.names)
    assert (evaluation.map, replace(evaluation, points=101).map) == pytest.approx((0.3270, 0.3286), abs=1e-4)
    unsuppressed = replace(evaluation, detections=detector(pictures, 0.005, nms=1))
    assert "TP = 277, FP = 379, FN = 621" in map_lines(unsuppressed, detector.network.heads[-1].distance_power)


@needs_corpus
def test_coco_ap_is_that_of_pycocotools_on_the_same_detections(capsys):
    model, folder = trained("yolo-fastest"), SHARED / "datasets/coco-json"
    ours = json.loads(cli(capsys, "eval", *model, "--data", folder / "instances_val2017.json", "--json")[1])["coco"]
    cli(capsys, "detect", *model, folder / "images", "--threshold", "0.005", "--coco", "found.json", "--no-save")
    truth = COCO(folder / "instances_val2017.json")
    truth.dataset["info"] = {}
    scorer = COCOeval(truth, truth.loadRes("found.json"), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    assert list(ours.values()) == pytest.approx(scorer.stats.tolist(), abs=1e-9)
    assert ours["ap50"] > 0.2
