"""Darknet's own commands, and its Python module."""

import ctypes
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import darknet_py as dn
from darknet_py import darknet
from tests.support import SHARED, cli, needs_corpus, picture, trained, write_model
from tests.test_video import frames_of, write_video

FILES = ["obj.data", "model.cfg", "model.weights"]
NUMBER = r"-?[\d.]*\d"


@pytest.fixture
def detector():
    Image.fromarray(picture()).save("7.png")
    Path("obj.names").write_text('fox\nsnow "owl"\n')
    Path("obj.data").write_text("classes=2\nnames=obj.names\nvalid=list.txt\ntop=2\n")
    Path("list.txt").write_text("7.png\n")
    return dn.Detector(*write_model(), names="obj.data")


@needs_corpus
def test_detector_test_matches_darknets_output_up_to_the_jpeg_decoder(capsys):
    folder = SHARED / "trained" / "yolov4-tiny"
    Path("data").mkdir()
    Path("data/dog.jpg").write_bytes((SHARED / "images/dog.jpg").read_bytes())
    Path("coco.data").write_text(f"names={folder / 'model.names'}")
    flags = ["-ext_output", "-dont_show", "-out", "result.json", "-i", "-1"]
    _, out, _ = cli(capsys, "detector", "test", "coco.data", *trained("yolov4-tiny"), "data/dog.jpg", *flags)
    assert out.startswith(
        " Detection layer: 30 - type = 28 \n Detection layer: 37 - type = 28 \ndata/dog.jpg: Predicted in"
    )
    for ours, theirs, tolerance in (
        (out.split("\n", 3)[3], (folder / "ext_output.txt").read_text().split("\n", 1)[1], 1),
        (Path("result.json").read_text(), (folder / "result.json").read_text(), 0.01),
    ):
        assert re.sub(r"\d", "0", ours) == re.sub(r"\d", "0", theirs)
        numbers = [list(map(float, re.findall(NUMBER, text))) for text in (ours, theirs)]
        assert numbers[0] == pytest.approx(numbers[1], abs=tolerance)
    assert Image.open("predictions.jpg").size == (768, 576)


def test_detector_test_reads_paths_and_saves_labels(detector):
    command = [
        sys.executable,
        "-m",
        "darknet_py",
        "detector",
        "-thresh",
        ".4",
        "test",
        *FILES,
        "-save_labels",
        "-out",
        "r.json",
    ]
    done = subprocess.run(command, input="7.png\r\nnone.png\n7.png\n", capture_output=True, text=True)
    expected = detector("7.png", 0.4)
    assert (done.returncode, done.stdout.count("Enter Image Path: "), done.stdout.count("%")) == (
        1,
        4,
        2 * len(expected),
    )
    assert [(frame["frame_id"], len(frame["objects"])) for frame in json.loads(Path("r.json").read_text())] == [
        (1, len(expected)),
        (2, len(expected)),
    ]
    assert len(np.loadtxt("7.txt", ndmin=2)) == len(np.unique(expected.unclipped, axis=0))


def test_detector_map(detector, capsys):
    found = detector("7.png", 0.005)
    x1, y1, x2, y2 = found.unclipped[0] / [64, 48, 64, 48]
    Path("7.txt").write_text(f"{found.class_id[0]} {(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}")
    out = cli(capsys, "detector", "map", *FILES, "-points", "11")[1]
    assert f" detections_count = {len(found)}, unique_truth_count = 1  \n" in out
    assert out.endswith("used 11 Recall-points \n mean average precision (mAP@0.50) = 0.500000, or 50.00 % \n")


@pytest.mark.parametrize(
    ("kind", "pattern"),
    [
        ("voc", "comp4_det_test_*.txt"),
        ("coco", "coco_results.json"),
        ("bdd", "bdd_results.json"),
        ("kitti", "kitti_results/data/7.txt"),
        ("imagenet", "imagenet-detection.txt"),
    ],
)
def test_detector_valid(detector, capsys, kind, pattern):
    Path("obj.data").write_text(f"names=obj.names\nvalid=list.txt\neval={kind}\n")
    assert cli(capsys, "detector", "valid", *FILES)[0] == 0
    text = "".join(path.read_text() for path in Path("results").glob(pattern))
    records = json.loads(text) if pattern.endswith("json") else text.splitlines()
    assert len(records) == len(detector("7.png", 0.001, 0.6))
    if kind == "coco":
        assert (records[0]["image_id"], {record["category_id"] for record in records}) == (7, {1, 2})


def test_detector_demo(detector, capsys):
    write_video("clip.mp4")
    out = cli(
        capsys, "detector", "demo", *FILES, "clip.mp4", "-out_filename", "out.avi", "-json_file_output", "r.json"
    )[1]
    assert out.count("Objects:") == out.count("AVG_FPS") == len(frames_of("out.avi")) == 6
    assert "filename" not in json.loads(Path("r.json").read_text())[5]


def test_classifier_predict(detector, capsys):
    write_model("[conv] filters=2 [avgpool] [softmax]")
    lines = cli(capsys, "classifier", "predict", *FILES, "7.png")[1].splitlines()
    assert lines[0] == "32 32"
    assert sum(float(line.rpartition(": ")[2]) for line in lines[2:]) == pytest.approx(1, abs=1e-5)


def test_a_script_for_darknet_py(detector, capsys):
    network, names, colours = darknet.load_network("model.cfg", "obj.data", "model.weights", batch_size=1)
    assert (darknet.network_width(network), darknet.network_height(network)) == (32, 32)
    image = darknet.make_image(64, 48, 3)
    darknet.copy_image_from_bytes(image, picture().tobytes())
    found, expected = darknet.detect_image(network, names, image, thresh=0.4), detector("7.png", 0.4)
    darknet.free_image(image)
    assert len(found) == len(expected) > 0
    name, confidence, box = found[-1]
    assert (name, float(confidence)) == (
        names[expected.class_id[0]],
        pytest.approx(100 * expected.confidence[0], abs=0.01),
    )
    assert darknet.bbox2points(box) == tuple(expected.unclipped[0].round())
    assert darknet.detect_image(network, names, darknet.load_image(b"7.png", 0, 0), thresh=0.4)[-1][:2] == found[-1][:2]
    canvas = picture()
    assert darknet.draw_boxes(found, canvas, colours) is canvas
    assert not np.array_equal(canvas, picture())
    darknet.print_detections(found[-1:], coordinates=True)
    assert capsys.readouterr().out.startswith(f"\nObjects:\n{name}: {confidence}%    (left_x: {box[0]:.0f} ")


def test_the_lower_level_functions(detector):
    network = darknet.load_net_custom(b"model.cfg", b"model.weights", 0, 2)
    names, image = darknet.load_meta(b"obj.data").names, darknet.load_image(b"7.png", 0, 0)
    darknet.predict_image_letterbox(network, image)
    count = ctypes.pointer(ctypes.c_int())
    boxes = darknet.get_network_boxes(network, image.w, image.h, 0.4, 0.5, None, 0, count, 1)
    darknet.do_nms_sort(boxes, count[0], 2, 0.45)
    expected = dn.Detector("model.cfg", "model.weights", letterbox=True)("7.png", 0.4)
    scores = sorted((score for _, score, _ in darknet.remove_negatives(boxes, names, count[0])), reverse=True)
    assert scores == pytest.approx(expected.confidence, abs=1e-5)

    x = np.random.default_rng(0).random((2, 3, 32, 32), np.float32)
    batch = darknet.IMAGE(32, 32, 3, x.ctypes.data_as(ctypes.POINTER(ctypes.c_float)))
    pair = darknet.network_predict_batch(network, batch, 2, 64, 48, 0.4, 0.5, None, 0, 0)[1]
    darknet.do_nms_obj(pair.dets, pair.num, 2, 0.1)
    assert 0 < len(darknet.remove_negatives_faster(pair.dets, names, pair.num)) < pair.num
    nested = [("a", 1, (10, 10, 20, 20)), ("b", 1, (10, 9, 4, 4)), ("c", 1, (50, 5, 4, 4))]
    assert [name for name, *_ in darknet.non_max_suppression_fast(nested, 0.5)] == ["a", "c"]
