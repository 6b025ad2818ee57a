import io
import json
import os
import platform
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import openvino
import pytest
import torch
from PIL import Image

import darknet_py as dn
from darknet_py.evaluate import Evaluation, evaluate
from darknet_py.export import ExportOptions
from darknet_py.export.checked import export
from darknet_py.export.onnx_model import build_onnx
from darknet_py.model import open_model
from darknet_py.onnx_writer import graph as onnx_graph
from darknet_py.onnx_writer import messages
from darknet_py.pictures.boxes import corners, suppress
from darknet_py.pictures.images import read_pixels
from darknet_py.pictures.resize import Fit, resize
from tests import corpus
from tests.support import (
    ROOT,
    SHARED,
    SMALL_DETECTOR,
    cli,
    ignore_warnings,
    needs_corpus,
    picture,
    rows,
    trained,
    write_model,
)

QEMU = "qemu-x86_64-static"
X = torch.rand(3, 3, 32, 96, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def model():
    Path("model.names").write_text('fox "red"\n\'); import os #\\\n', encoding="utf-8")
    return dn.load(*write_model())


def run_onnx(path, x):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: np.asarray(x)})


def test_onnx_is_dynamic_named_and_described(model):
    assert model.export("out.onnx").difference < 1e-4
    np.testing.assert_allclose(run_onnx("out.onnx", X)[0], model(X).detach(), rtol=1e-4, atol=1e-4)
    written = onnx.load("out.onnx")
    facts = {entry.key: entry.value for entry in written.metadata_props}
    assert (json.loads(facts["names"])[0], facts["resize"]) == ('fox "red"', "stretch")
    assert "1_convolutional/Conv" in [node.name for node in written.graph.node]
    assert {node.domain for node in written.graph.node} == {""}


def test_onnx_can_be_fixed_and_raw(model):
    model.export("out.onnx", size=(96, 32), batch=3, raw=True)
    assert onnxruntime.InferenceSession("out.onnx").get_inputs()[0].shape == [3, 3, 32, 96]
    np.testing.assert_allclose(run_onnx("out.onnx", X)[0], model(X, raw=True)[0].detach(), atol=1e-4)


def test_fp16_keeps_float32_at_its_ends(model):
    assert 1e-5 < model.export("out.onnx", precision="fp16").difference < 0.02
    onnx.checker.check_model("out.onnx", full_check=True)
    assert run_onnx("out.onnx", X)[0].dtype == np.float32
    model.module_list[0].conv.weight.data *= 1e6
    with pytest.raises(dn.DarknetError, match="not finite"), np.errstate(over="ignore"):
        model.export("overflow.onnx", precision="fp16")


def test_int8_leaves_the_head_in_float(model):
    Path("photos").mkdir()
    for seed in range(4):
        Image.fromarray(picture(32, 32, seed)).save(f"photos/{seed}.png")
    assert model.export("out.onnx", precision="int8", calibration="photos").difference < 0.3
    kinds = {tensor.name.split("/")[0] for tensor in onnx.load("out.onnx").graph.initializer if tensor.data_type == 3}
    assert kinds == {"0_convolutional", "1_convolutional"}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("letterbox", [False, True])
@pytest.mark.parametrize("kind", ["default", "greedynms"])
def test_end_to_end_gives_our_detections(kind, letterbox, channels):
    model = dn.load(*write_model(f"{SMALL_DETECTOR} nms_kind={kind}", f"width=32 height=32 channels={channels}"))
    model.export("out.onnx", end_to_end=True, letterbox=letterbox, nms=0.2)
    onnx.checker.check_model("out.onnx", full_check=True)
    for size in ((70, 63), (45, 50)):
        pixels = read_pixels(picture(*size), channels)
        expected = rows(dn.Detector(model, letterbox=letterbox)(pixels, nms=0.2))
        assert len(expected) > 3
        assert corpus.check_detections(np.column_stack(run_onnx("out.onnx", pixels)), expected, pixels=0.01) == []
    model.export("out.onnx", end_to_end=True, threshold=1)
    assert [output.shape for output in run_onnx("out.onnx", pixels)] == [(0, 4), (0,), (0,)]


def test_a_wrong_decoding_is_named_too(model, monkeypatch):
    monkeypatch.setitem(onnx_graph._MATH, "exp", "Abs")
    with pytest.raises(dn.DarknetError, match=r"first in layer 3 "):
        model.export("out.onnx")


def test_a_wrong_export_names_its_layer_and_keeps_the_old_file(monkeypatch):
    model = dn.load(*write_model(SMALL_DETECTOR.replace("leaky", "relu", 1)))
    Path("out.onnx").write_text("old")
    monkeypatch.setitem(onnx_graph._LEAKS, "leaky", 0.2)
    with pytest.raises(dn.DarknetError, match=r"first in layer 1 "):
        model.export("out.onnx")
    assert Path("out.onnx").read_text() == "old"
    assert sorted(os.listdir()) == ["model.cfg", "model.weights", "out.onnx"]


@ignore_warnings
def test_safetensors_needs_nothing_else_and_leads_back_byte_for_byte(capsys):
    from safetensors.torch import load_file

    Path("words.tree").write_text("a -1\nb 0\n")
    cfg, weights = write_model("[conv] filters=7 [region] classes=2 softmax=1 tree=words.tree")
    cfg.write_bytes(b"\xef\xbb\xbf# gr\xf6\xdfe\r\n" + cfg.read_bytes().replace(b"\n", b"\r\n"))
    Path("model.names").write_text("a\nb\n")
    original, expected = [cfg.read_bytes(), weights.read_bytes()], rows(dn.Detector(cfg, weights)(picture()))
    assert cli(capsys, "export", cfg, weights, "--output", "far/m.safetensors")[0] == 0
    for path in (cfg, weights, Path("model.names"), Path("words.tree")):
        path.unlink()

    detector = dn.Detector("far/m.safetensors")
    assert detector.names == ("a", "b")
    np.testing.assert_array_equal(rows(detector(picture())), expected)
    dn.load("far/m.safetensors").load_state_dict(load_file("far/m.safetensors"))
    assert cli(capsys, "export", "far/m.safetensors", "--output", "back/m.cfg")[0] == 0
    assert [Path("back/m.cfg").read_bytes(), Path("back/m.weights").read_bytes()] == original


def test_a_bundle_of_format_1_opens_whole():
    model = dn.load(ROOT / "tests" / "stored" / "format-1.safetensors")
    assert (model.names, model.header.seen) == (("low", "high"), 640)
    assert model(torch.ones(1, 1, 1, 1)).ravel().tolist() == [4, 6]


def test_other_safetensors_files_are_named(model):
    from safetensors.torch import save_file

    save_file({"x": torch.zeros(1)}, "other.safetensors")
    model.export("cut.safetensors")
    Path("cut.safetensors").write_bytes(Path("cut.safetensors").read_bytes()[:-8])
    for name, message in (("other", "holds no cfg"), ("cut", "damaged"), ("none", "No such file")):
        with pytest.raises(dn.DarknetError, match=message):
            dn.load(f"{name}.safetensors")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("export model.cfg model.weights --output model.cfg", "is an input"),
        ("export model.safetensors --output model.safetensors", "is an input"),
        ("export model.cfg model.weights --output model.pt", "must end in"),
        ("export model.cfg model.weights --output out.py --raw", "for ONNX"),
        ("export model.cfg model.weights --output out.onnx --precision int8", "calibration"),
        ("partial model.cfg model.weights model.weights 2", "is an input"),
        ("partial model.cfg model.weights out 9", "has 4 layers"),
    ],
)
def test_refusals(model, capsys, arguments, message):
    model.export("model.safetensors")
    status, _, err = cli(capsys, *arguments.split())
    assert (status, message in err) == (1, True)


@pytest.mark.parametrize(("output", "beside"), [("new.cfg", "new.weights"), ("new.py", "new.safetensors")])
def test_a_file_that_the_user_did_not_name_is_not_lost(model, output, beside):
    Path(beside).write_text("a week of training")
    with pytest.raises(dn.DarknetError, match=f"{beside}, but that exists"):
        model.export(output)
    assert (Path(beside).read_text(), Path(output).exists()) == ("a week of training", False)
    Path(beside).unlink()
    for path in ("new.safetensors", output, output):
        assert Path(path) in model.export(path).files


def test_exporting_leaves_the_models_arrays_as_they_were():
    source = open_model(*write_model())
    held = replace(source, arrays=dict(source.arrays))
    export(held, "out.onnx", ExportOptions())
    assert all(np.array_equal(held.arrays[key], array) for key, array in source.arrays.items())


def test_reclass_beside_its_list_as_windows_saves_it(model, capsys):
    Path("mine.names").write_bytes(b"fox\r\nowl")
    assert (
        cli(capsys, "reclass", "model.cfg", "model.weights", "--classes", "mine.names", "--output", "mine.cfg")[0] == 0
    )
    assert dn.Detector("mine.cfg", "mine.weights").names == ("fox", "owl")


def test_onnx_written_in_pieces_is_the_same_message(model):
    built, file = build_onnx(model.snapshot(), ExportOptions()), io.BytesIO()
    messages.write_model(built, file)
    assert onnx.load_from_string(file.getvalue()).SerializeToString() == built.SerializeToString()
    assert file.tell() == built.ByteSize()


CHECK_STANDALONE = """
import importlib, pathlib, sys, torch
sys.modules["darknet_py"] = None
for path in sorted(pathlib.Path().glob("*.pt")):
    model = importlib.import_module(path.stem).load()
    assert not model.training
    inputs, expected = torch.load(path, weights_only=True)
    for x in inputs:
        found = model(x)
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-5, msg=lambda text: f"{path}: {text}")
    print(path)
"""


def check_standalone(models):
    for index, (model, shape) in enumerate(models):
        model.export(f"model{index}.py")
        inputs = [torch.rand(2, *shape) for _ in range(2)]
        with torch.no_grad():
            torch.save([inputs, [model(x) for x in inputs][-1]], f"model{index}.pt")
    done = subprocess.run([sys.executable, "-c", CHECK_STANDALONE], capture_output=True, text=True)
    assert (done.stderr, len(done.stdout.split())) == ("", index + 1)
    lint = [sys.executable, "-m", "ruff", "check", "--isolated", "--output-format", "concise"]
    for rules in ([], ["--select", "B,E,F,I,UP,W", "--line-length", "120"]):
        assert subprocess.run([*lint, *rules], capture_output=True, text=True).stdout == "All checks passed!\n"


@ignore_warnings
def test_every_layer_case_runs_standalone():
    cases = list(corpus.cases("layers"))
    check_standalone((dn.load(c.cfg, c.write_weights(Path("w"))), c.record["input_shape"]) for c in cases)


def test_names_stay_text_in_standalone_code(model):
    check_standalone([(model, (3, 24, 40))])
    scope = {}
    exec(Path("model0.py").read_text(encoding="utf-8"), scope)
    assert scope["NAMES"] == ['fox "red"', "'); import os #\\"]


@pytest.mark.conformance
@pytest.mark.parametrize("cfg", sorted((ROOT / "cfg").glob("*.cfg")), ids=lambda path: path.stem)
def test_packaged_cfg_runs_standalone(cfg):
    check_standalone([(dn.load(cfg), (3, 448, 448) if cfg.stem == "yolov1" else (3, 64, 96))])
    Path("model0.safetensors").unlink()


def test_partial_writes_a_backbone(model, capsys):
    assert cli(capsys, "partial", "model.cfg", "model.weights", "model.conv.2", "2")[0] == 0
    backbone = dn.load("model.cfg", "model.conv.2", partial=True)
    assert backbone.header.seen == 0
    assert torch.equal(backbone.layer_outputs(X)[1], model.layer_outputs(X)[1])


@pytest.mark.parametrize(
    "layers",
    [
        SMALL_DETECTOR,
        "[conv] filters=22 [Gaussian_yolo] num=2 classes=2",
        "[avgpool] [conn] output=28 [detection] side=2 classes=2 coords=4",
    ],
)
def test_new_classes_keep_boxes_known_classes_and_comments(layers, capsys):
    cfg, weights = write_model(layers)
    cfg.write_text(cfg.read_text().replace("classes=2", "classes = 2  # mine") + "# the end\n")
    Path("model.names").write_text("fox\nowl\n")
    Path("wanted.txt").write_text("owl\nhare\nstoat\n")
    assert "1 of 3 classes" in cli(capsys, "reclass", cfg, weights, "--classes", "wanted.txt", "--output", "new.cfg")[1]
    x = X[..., :32]
    before, after = dn.load(cfg, weights)(x), dn.load("new.cfg", "new.weights")(x)
    torch.testing.assert_close(after[..., :6], before[..., [0, 1, 2, 3, 4, 6]])
    assert after.shape[2] == 8
    assert "classes = 3  # mine\n" in Path("new.cfg").read_text()
    assert Path("new.cfg").read_text().endswith("# the end\n")
    assert dn.Detector("new.cfg", "new.weights").names == ("owl", "hare", "stoat")


def test_a_classifier_gets_new_classes():
    Path("model.names").write_text("a\nb\nc\n")
    model = dn.load(*write_model("[conv] filters=3 activation=linear [avgpool] [softmax]"))
    torch.testing.assert_close(model.with_classes(["c", "a"]).layer_outputs(X)[1], model.layer_outputs(X)[1][:, [2, 0]])


def detect_with(forward, detector, path, threshold=0.25):
    """Our resize and NMS around another runtime's decoded rows."""
    pixels, x = read_pixels(path), np.empty((1, 3, *detector.size[::-1]), np.float32)
    fit = Fit.of(pixels.shape[1::-1], detector.size, detector.rule)
    resize(pixels, fit, x[0])
    (output,) = forward(x)
    slot, class_id = np.nonzero(output[:, 4:5] * output[:, 5:] > threshold)
    boxes, scores = corners(fit.to_fractions(output[slot, :4])), output[slot, 4] * output[slot, 5 + class_id]
    kept = suppress(boxes, scores, class_id, 0.45, detector.network.heads[-1].distance_power)
    return dn.Detections(
        boxes[kept] * np.float32(fit.source * 2), scores[kept], class_id[kept], fit.source, detector.names
    )


@needs_corpus
@pytest.mark.parametrize("name", ["yolov4-tiny", "yolo-fastest"])
def test_other_runtimes_find_darknets_detections(name):
    model, detector = dn.load(*trained(name)), dn.Detector(*trained(name))
    model.export("dynamic.onnx")
    model.export("fixed.onnx", size=detector.size, batch=1)
    model.export("whole.onnx", end_to_end=True)
    compiled = openvino.Core().compile_model("dynamic.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    net, whole = cv2.dnn.readNetFromONNX("fixed.onnx"), onnxruntime.InferenceSession("whole.onnx")
    for image, expected in json.loads((SHARED / "trained" / name / "detections.json").read_text()).items():
        for forward in (lambda x: compiled(x)[0], lambda x: (net.setInput(x), net.forward())[1]):
            assert corpus.check_detections(rows(detect_with(forward, detector, SHARED / image)), expected) == []
        found = np.column_stack(whole.run(None, {"picture": read_pixels(SHARED / image)}))
        assert corpus.check_detections(found, expected) == []


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which(QEMU), reason=f"needs {QEMU} on x86-64")
def test_int8_does_not_saturate_on_a_processor_without_vnni():
    """The largest weights meet the brightest pixels, in a grey, a depthwise and a dense convolution."""
    layers = "[conv] filters=32 size=3 activation=relu [conv] filters=32 groups=32 size=3 activation=relu"
    head = "[conv] filters=32 activation=relu [conv] filters=7 activation=linear [yolo] classes=2 anchors=4,4"
    model = dn.load(*write_model(f"{layers} {head}", "width=8 height=8 channels=1"))
    for name, parameter in model.named_parameters():
        parameter.data.fill_(1 / parameter[0].numel() if name.endswith("weight") else 0)
    Path("photos").mkdir()
    Image.new("L", (8, 8), 255).save("photos/white.png")
    model.export("out.onnx", precision="int8", calibration="photos", raw=True)
    script = (
        "import numpy, onnxruntime; session = onnxruntime.InferenceSession('out.onnx'); "
        "print(session.run(None, {'input': numpy.ones((1, 1, 8, 8), 'f')})[0].min())"
    )
    done = subprocess.run([QEMU, "-cpu", "Haswell", sys.executable, "-c", script], capture_output=True, check=True)
    assert float(done.stdout) == pytest.approx(1, abs=0.02)


@needs_corpus
def test_int8_loses_little_accuracy():
    files = trained("yolov4-tiny")
    Path("others").mkdir()
    for path in (SHARED / "datasets/coco-json/images").iterdir():
        if not (SHARED / "datasets/coco/images" / path.name).exists():
            shutil.copy(path, "others")
    dn.load(*files).export("int8.onnx", precision="int8", calibration="others")
    session, detector = onnxruntime.InferenceSession("int8.onnx"), dn.Detector(*files)
    exact = evaluate(detector, SHARED / "datasets/coco")
    found = [
        detect_with(lambda x: session.run(None, {"input": x})[0], detector, sample.image, 0.005)
        for sample in exact.dataset.samples
    ]
    quantised = Evaluation(exact.dataset, found, detector.names).map
    print(f"mAP@0.5: fp32 {exact.map:.4f}, int8 {quantised:.4f}")
    assert quantised >= exact.map - 0.015
