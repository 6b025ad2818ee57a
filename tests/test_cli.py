import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from darknet_py.pictures.drawing import colour
from tests.support import cli, picture, write_model


@pytest.fixture
def model():
    Image.fromarray(picture(400, 300)).save("a.png")
    return write_model()


def test_detect_prints_a_line_per_detection_and_draws_them(model, capsys):
    Path("model.names").write_text('fox "red"\nowl\n')
    _, text, _ = cli(capsys, "detect", *model, "a.png")
    status, out, err = cli(capsys, "detect", "--json", *model, "--threshold", "0.25", "a.png")
    record = json.loads(out)
    assert (status, err) == (0, "")
    assert (record["source"], record["width"], record["height"]) == ("a.png", 400, 300)
    assert set(record["detections"][0]) == {"class_id", "name", "confidence", "xyxy"}
    assert text.count("%") == len(record["detections"]) > 0
    drawn = np.asarray(Image.open("predictions/a.png"))
    assert (drawn == colour(record["detections"][0]["class_id"])).all(axis=2).sum() > 500


def test_no_input_is_overwritten_and_no_outputs_collide(model, capsys):
    Path("b").mkdir()
    Image.fromarray(picture(seed=1)).save("b/a.png")
    before = Path("a.png").read_bytes()
    assert cli(capsys, "detect", *model, "b/a.png", "a.png", "--output", ".")[0] == 0
    assert Path("a.png").read_bytes() == before
    assert sorted(path.name for path in Path().glob("*.png")) == ["a-2.png", "a-3.png", "a.png"]


def test_no_save(model, capsys):
    assert cli(capsys, "detect", *model, "a.png", "--no-save")[0] == 0
    assert not Path("predictions").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("detect model.weights model.cfg a.png", "swapped"),
        ("detect model.cfg a.png a.png", "a PNG picture"),
        ("detect model.cfg a.png", "CFG WEIGHTS SOURCE"),
        ("detect model.cfg model.weights none.png", "none.png: No such file"),
        ("detect model.cfg model.weights a.png --output model.cfg", "model.cfg"),
        ("detect yolov4-tinny a.png", "Did you mean yolov4-tiny?"),
        ("download yolov5s", "no official weights"),
        ("info yolov3 model.weights", "runs out in layer 1"),
    ],
)
def test_errors_are_one_message(model, capsys, arguments, message):
    status, _, err = cli(capsys, *arguments.split())
    assert status == 1
    assert err.startswith("error: ")
    assert err.count("\n") == 1
    assert message in err


def test_info(model, capsys):
    facts = json.loads(cli(capsys, "info", "yolov3", "--json")[1])
    assert (facts["weights_bytes"], facts["parameters"], len(facts["layers"])) == (248_007_048, 61_949_149, 107)
    assert facts["gflops"] == pytest.approx(65.86, abs=0.01)
    status, out, _ = cli(capsys, "info", *model)
    assert status == 0
    assert all(text in out for text in ("8x8x14", "stretch", "alexeyab", "model.weights fits"))


def test_classify(model, capsys):
    model = write_model("[conv] filters=4 [avgpool] [softmax]")
    classes = json.loads(cli(capsys, "classify", *model, "a.png", "--json", "--top", "9")[1])["classes"]
    assert sum(row["confidence"] for row in classes) == pytest.approx(1, abs=1e-5)
    assert cli(capsys, "classify", *model, "a.png", "--top", "2")[1].count("%") == 2


@pytest.mark.parametrize("arguments", ["--help", "info model.cfg", "detect model.cfg model.weights a.png"])
def test_quick_commands_do_not_import_torch(model, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "darknet_py", *arguments.split()]
    imports = subprocess.run(command, capture_output=True, text=True, check=True, env=os.environ).stderr
    assert "darknet_py.cli" in imports
    assert " torch\n" not in imports


def test_a_picture_too_long_for_jpeg_is_saved_as_png(model, capsys):
    Image.new("RGB", (66_000, 2)).save("strip.bmp")
    assert cli(capsys, "detect", *model, "strip.bmp")[0] == 0
    assert Image.open("predictions/strip.png").size == (66_000, 2)


def test_text_past_the_limit_is_refused(model, capsys):
    with open("model.names", "wb") as file:
        file.truncate(1 << 33)
    assert "model.names: longer than the limit" in cli(capsys, "detect", *model, "a.png")[2]


def test_torch_running_out_of_memory_is_one_message(model, capsys, monkeypatch):
    monkeypatch.setattr(torch.nn.Conv2d, "forward", lambda *_: torch.empty(1 << 60, dtype=torch.uint8))
    Path("a.txt").write_text("0 .5 .5 .2 .2")
    assert cli(capsys, "export", *model, "--output", "m.onnx")[2].startswith("error: out of memory")
    status, _, err = cli(capsys, "train", *model, "--data", ".", "--output", "run", "--iterations", "1")
    assert (status, err.endswith("8 pictures at once; use more subdivisions\n")) == (1, True)
