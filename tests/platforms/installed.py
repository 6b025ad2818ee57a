"""What every platform must do with the installed wheel. It needs no torch. See arm.sh and windows.sh."""

import json
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import darknet_py as dn
from darknet_py import zoo
from darknet_py.benchmark import with_random_biases
from darknet_py.cli import main
from darknet_py.engines import Settings, start_engine
from darknet_py.model import open_model
from tests import corpus
from tests.engines import check_engine

TRAINED = Path(__file__).parents[3] / "shared/corpus/trained/yolo-fastest"
pytestmark = pytest.mark.filterwarnings("ignore::darknet_py.DarknetWarning")


def test_it_is_the_wheel():
    assert zoo.FOLDER.parent.name == "known"


@pytest.mark.parametrize("case", list(corpus.cases("layers")), ids=lambda case: case.name)
def test_layer_case(case):
    check_engine(case, open_model(case.cfg, case.write_weights(Path("model.weights"))), "tuned")


@pytest.mark.parametrize("precision", ["fp32", "int16"])
def test_the_built_in_detector(precision):
    found = dn.Detector("shapes", engine="tuned", precision=precision)(zoo.DEMO_PICTURE)
    assert sorted(row.name for row in found) == "circle circle cross ring square star triangle".split()


@pytest.mark.skipif(not TRAINED.is_dir(), reason="the conformance corpus is not beside this checkout")
def test_a_trained_detector_gives_darknets_boxes():
    image, expected = next(iter(json.loads((TRAINED / "detections.json").read_text()).items()))
    found = dn.Detector(TRAINED / "model.cfg", TRAINED / "model.weights", engine="tuned")(TRAINED.parents[1] / image)
    assert corpus.check_detections(np.column_stack([found.xyxy, found.confidence, found.class_id]), expected) == []


def test_a_network_with_winograd():
    model = with_random_biases(open_model(zoo.FOLDER / "yolov4-tiny.cfg"))
    x = np.random.default_rng(0).random((1, 3, 96, 96), np.float32)
    tuned, plain = (start_engine(model, (96, 96), Settings(name)).forward(x)[0] for name in ("tuned", "onnx"))
    for found, expected in zip(tuned, plain, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_the_command_line(capsys):
    with av.open("clip.mp4", "w") as container:
        stream = container.add_stream("h264", 10)
        frame = av.VideoFrame.from_image(Image.open(zoo.DEMO_PICTURE))
        container.mux([*stream.encode(frame), *stream.encode()])
    assert main(["demo"]) == main(["info", "yolov3"]) == main(["detect", "shapes", "clip.mp4"]) == 0
    out = capsys.readouterr().out
    assert ("7 detections" in out, "248,007,048 bytes" in out) == (True, True)
    assert sorted(path.name for path in Path("predictions").iterdir()) == ["clip.mp4", "shapes.jpg"]
