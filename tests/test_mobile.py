"""TFLite and ncnn exports, and running any export. The recorded cases are in test_conformance.py."""

import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ncnn
import numpy as np
import onnx
import pytest
import torch
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import darknet_py as dn
from darknet_py import zoo
from darknet_py.evaluate import evaluate
from darknet_py.graph import constant, placeholder
from darknet_py.mobile import ncnn_graph
from darknet_py.mobile.simplify import swaps
from tests import corpus
from tests.support import ROOT, SHARED, SMALL_DETECTOR, cli, needs_corpus, picture, rows, trained, write_model

MOBILE = [".tflite", ".param"]
every_format = pytest.mark.parametrize("suffix", [".onnx", *MOBILE])
CLASSIFIER = "[conv] filters=8 size=3 activation=mish [avgpool] [connected] output=5 activation=linear [softmax]"


def photos(*pictures):
    Path("photos").mkdir()
    for number, pixels in enumerate(pictures):
        Image.fromarray(pixels).save(f"photos/{number}.png")
    return "photos"


def operators(path):
    """The name of each, with the types of its first input and its output."""
    model = schema.ModelT.InitFromPackedBuf(Path(path).read_bytes())
    names = {code: name for name, code in vars(schema.BuiltinOperator).items()}
    tensors = model.subgraphs[0].tensors
    return [
        (
            names[model.operatorCodes[each.opcodeIndex].builtinCode],
            tensors[each.inputs[0]].type,
            tensors[each.outputs[0]].type,
        )
        for each in model.subgraphs[0].operators
    ]


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 1e-2)])
def test_the_inputs_and_outputs_are_as_documented(precision, tolerance):
    model, x = dn.load(*write_model(net="width=48 height=32 channels=3")), torch.rand(1, 3, 32, 48)
    expected = model(x).detach().numpy()[0]
    for suffix in MOBILE:
        model.export(f"m{suffix}", precision=precision)

    interpreter = Interpreter("m.tflite")
    assert list(interpreter.get_signature_list().values()) == [{"inputs": ["input"], "outputs": ["boxes", "scores"]}]
    outputs = interpreter.get_signature_runner()(input=x.permute(0, 2, 3, 1).contiguous().numpy())
    network = ncnn.Net()
    network.opt.use_bf16_storage = network.opt.use_fp16_storage = network.opt.use_fp16_arithmetic = False
    assert (network.load_param("m.param"), network.load_model("m.bin")) == (0, 0)
    with network.create_extractor() as extractor:
        extractor.input("input", ncnn.Mat(x[0].numpy()).clone())
        from_ncnn = [np.array(extractor.extract(name)[1]) for name in ("boxes", "scores")]
    for boxes, scores in ((outputs["boxes"][0], outputs["scores"][0]), from_ncnn):
        np.testing.assert_allclose(boxes, expected[:, :4] / [48, 32, 48, 32], atol=tolerance, rtol=tolerance)
        np.testing.assert_allclose(scores, expected[:, 4:5] * expected[:, 5:], atol=tolerance)


def test_tflite_transposes_only_in_the_heads():
    dn.load(ROOT / "cfg" / "yolov5s.cfg").export("m.tflite", size=(64, 64))
    assert [name for name, *_ in operators("m.tflite")].count("TRANSPOSE") == 3


@every_format
@pytest.mark.parametrize("letterbox", [False, True])
def test_a_detector_runs_an_export_with_its_names_resize_and_nms(suffix, letterbox):
    model, names = dn.load(*write_model(f"{SMALL_DETECTOR} nms_kind=greedynms")), ['"кот"\\', "狗"]
    model.export(f"m{suffix}", names=names, letterbox=letterbox, size=(64, 32))
    expected = dn.Detector(model, names=names, letterbox=letterbox, size=(64, 32))(picture(), 0.2, 0.1)
    detector = pickle.loads(pickle.dumps(dn.Detector(f"m{suffix}")))
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: detector(picture(), 0.2, 0.1), range(8)):
            assert [row.name for row in found] == [row.name for row in expected] != []
            np.testing.assert_allclose(rows(found), rows(expected), atol=1e-3)
    with pytest.raises(dn.DarknetError, match="fixed by the export at 64x32"):
        dn.Detector(f"m{suffix}", size=96)


@every_format
def test_a_classifier_runs_an_export(suffix):
    model = dn.load(*write_model(CLASSIFIER))
    model.export(f"m{suffix}")
    found, expected = dn.Classifier(f"m{suffix}")(picture()), dn.Classifier(model)(picture())
    assert found.class_id.tolist() == expected.class_id.tolist()
    assert found.confidence == pytest.approx(expected.confidence, abs=1e-5)
    with pytest.raises(dn.DarknetError, match="finds no boxes"):
        dn.Detector(f"m{suffix}")


def test_each_kind_of_onnx_export_runs_or_says_why_not():
    model = dn.load("shapes")
    for options, size in (({}, 256), ({"batch": 3}, None), ({"end_to_end": True}, None)):
        model.export("m.onnx", **options)
        found, expected = (dn.Detector(each, size=size)(zoo.DEMO_PICTURE, 0.5) for each in ("m.onnx", "shapes"))
        assert corpus.check_detections(rows(found), rows(expected), 0.5) == []
    with pytest.raises(dn.DarknetError, match=r"threshold 0\.25, nms 0\.45 and its resize built in"):
        dn.Detector("m.onnx")(picture(), 0.1)
    model.export("m.onnx", raw=True)
    with pytest.raises(dn.DarknetError, match="undecoded outputs"):
        dn.Detector("m.onnx")


@every_format
def test_the_commands_take_an_export(suffix, capsys):
    path = f"m{suffix}"
    assert cli(capsys, "export", "shapes", "--output", path)[0] == 0
    status, out, _ = cli(capsys, "detect", path, zoo.DEMO_PICTURE, "--labels", "--no-save")
    assert (status, out) == cli(capsys, "detect", "shapes", zoo.DEMO_PICTURE, "--no-save")[:2]
    shutil.copy(zoo.DEMO_PICTURE, "predictions")
    assert json.loads(cli(capsys, "eval", path, "--data", "predictions", "--json")[1])["recall"] == 1
    assert "array to detections" in cli(capsys, "bench", path, "--rounds", "1")[1]
    assert "can only be run and scored" in cli(capsys, "export", path, "--output", "again.py")[2]


@every_format
@pytest.mark.parametrize("damage", ["foreign", "empty", "cut off"])
def test_a_file_that_is_not_ours_is_named_so(suffix, damage):
    dn.load("shapes").export(path := Path(f"m{suffix}"))
    if damage != "foreign":
        path.write_bytes(path.read_bytes()[: 500 * (damage == "cut off")])
    elif suffix == ".onnx":
        onnx.save(onnx.helper.make_model(onnx.load(path).graph), path)
    elif suffix == ".tflite":
        path.write_bytes(path.read_bytes().replace(b"darknet_py", b"other_tool"))
    else:
        path.with_suffix(".json").unlink()
    with pytest.raises(dn.DarknetError, match=r"not exported by darknet-py|damaged"):
        dn.Detector(path)(picture())


def test_ncnn_weights_that_are_cut_off_are_an_error():
    dn.load("shapes").export("m.param")
    Path("m.bin").write_bytes(Path("m.bin").read_bytes()[:-400])
    with pytest.raises(dn.DarknetError, match="missing or damaged"):
        dn.Detector("m.param")


def test_int8_is_whole_and_reports_what_it_keeps(capsys):
    pixels = np.asarray(Image.open(zoo.DEMO_PICTURE))
    folder = photos(pixels, pixels[::-1], pixels[:, ::-1])
    out = cli(capsys, "export", "shapes", "--output", "m.tflite", "--precision", "int8", "--calibration", folder)[1]
    count = sum(map(len, dn.Detector("shapes").stream(folder)))
    assert f"keeps {count} of {count} detections" in out
    floats = [name for name, *types in operators("m.tflite") if schema.TensorType.FLOAT32 in types]
    assert floats == ["QUANTIZE", "DEQUANTIZE", "DEQUANTIZE"]


@pytest.mark.parametrize(
    "layers",
    [
        CLASSIFIER,
        "[conv] filters=8 size=3 pad=1 activation=leaky [conv] filters=8 groups=8 size=3 pad=1 activation=relu "
        "[shortcut] from=-2 [route] layers=-1 groups=2 group_id=1 [maxpool] size=3 stride=2 [upsample] "
        "[route] layers=-1,0 [conv] filters=4 size=1 activation=relu6 [conv] filters=4 size=1 activation=swish",
        "[conv] filters=4 size=1 activation=logistic [route] layers=-1,-1 [deconvolutional] filters=3 size=2 stride=2",
    ],
)
def test_int8_is_close_on_its_calibration_picture(layers):
    model, pixels = dn.load(*write_model(layers)), picture(32, 32)
    model.export("m.tflite", precision="int8", calibration=photos(pixels))
    x = pixels[None] / np.float32(255)
    (found,) = Interpreter("m.tflite").get_signature_runner()(input=x).values()
    expected = model(torch.from_numpy(x).permute(0, 3, 1, 2)).detach().permute(0, 2, 3, 1).numpy()
    assert np.abs(found.ravel() - expected.ravel()).max() < 0.05 * np.abs(expected).max()


@pytest.mark.parametrize(
    ("layers", "options", "message"),
    [
        ("[conv] filters=4 size=1 [lstm] output=4", {"path": "m.param"}, r"layer 1 \(\[lstm\].* is recurrent"),
        (
            "[conv] filters=4 size=1 [l2norm]",
            {"precision": "int8", "calibration": "photos"},
            r"layer 1 .* SQRT in int8",
        ),
        (SMALL_DETECTOR, {"path": "m.param", "precision": "int8"}, "precision is one of fp32, fp16"),
        (SMALL_DETECTOR, {"end_to_end": True}, "are for ONNX"),
    ],
)
def test_what_a_format_lacks_is_refused(layers, options, message):
    photos(picture())
    with pytest.raises(dn.DarknetError, match=message):
        dn.load(*write_model(layers)).export(**{"path": "m.tflite", **options})
    assert not list(Path().glob("m.*"))


def test_a_wrong_export_is_caught_at_its_layer(monkeypatch):
    monkeypatch.setitem(ncnn_graph._ACTIVATIONS, "mish", ncnn_graph._ACTIVATIONS["swish"])
    with pytest.raises(dn.DarknetError, match="first in layer 1 "):
        dn.load(*write_model("[conv] filters=4 size=1 [conv] filters=4 size=1 activation=mish [upsample]")).export(
            "m.param"
        )


def test_the_users_files_beside_an_ncnn_export_are_kept():
    Path("m.json").write_text("mine")
    with pytest.raises(dn.DarknetError, match=r"m\.json"):
        dn.load("shapes").export("m.param")
    assert Path("m.json").read_text() == "mine"


@given(st.lists(st.integers(1, 4), min_size=2, max_size=6), st.randoms())
def test_swaps_make_up_any_permutation(lengths, random):
    order = tuple(random.sample(range(len(lengths)), len(lengths)))
    x = np.arange(np.prod(lengths)).reshape(1, -1)
    expected = constant(x).rearrange(tuple(lengths), order).array
    for view in swaps(placeholder(x.shape).rearrange(tuple(lengths), order), channels_last=False):
        x = x.reshape(view).swapaxes(1, 2)
    assert x.ravel().tolist() == expected.ravel().tolist()


def test_layers_are_saved_and_the_first_that_differs_is_named(capsys):
    command = ["layers", "shapes", zoo.DEMO_PICTURE]
    assert cli(capsys, *command, "--output", "ours.npz")[0] == 0
    ours = dict(np.load("ours.npz"))
    assert ours["input"].shape == (1, 3, 192, 192)

    def compare(**arrays):
        np.savez("theirs.npz", **arrays)
        status, out, err = cli(capsys, *command, "--compare", "theirs.npz")
        return status, out + err

    good = {"conv0": ours["layer_0"][0].transpose(1, 2, 0), "1": ours["layer_1"].ravel()}
    assert compare(**ours)[0] == compare(**good)[0] == 0
    status, said = compare(**good, x3=ours["layer_3"] * 1.1, x4=ours["layer_4"] + 1)
    assert (status, said.startswith("layer 3 ")) == (1, True)
    assert "has the shape" in compare(x2=ours["layer_2"][..., 1:])[1]
    assert "the input is off" in compare(input=ours["input"][:, ::-1])[1]
    assert "a layer's number" in compare(features=ours["layer_0"])[1]
    assert "not an .npz file of numbers" in compare(x0=np.array([print]))[1]


@needs_corpus
@pytest.mark.parametrize("suffix", MOBILE)
@pytest.mark.parametrize("name", ["yolov4-tiny", "yolo-fastest", "yoloface", "person-gray-relu6", "dronet-region"])
def test_trained_detectors_give_darknets_detections(name, suffix):
    dn.load(*trained(name)).export(f"m{suffix}")
    detector = dn.Detector(f"m{suffix}")
    for image, expected in json.loads((SHARED / "trained" / name / "detections.json").read_text()).items():
        assert corpus.check_detections(rows(detector(SHARED / image)), expected) == [], image


@needs_corpus
@pytest.mark.conformance
def test_int8_loses_little_of_yolov4_tinys_map():
    dn.load(*trained("yolov4-tiny")).export("m.tflite", precision="int8", calibration=SHARED / "images")
    before, after = (
        evaluate(dn.Detector(*files), SHARED / "datasets/coco").map for files in (trained("yolov4-tiny"), ["m.tflite"])
    )
    assert before - after < 0.015


@pytest.mark.conformance
@pytest.mark.parametrize("suffix", MOBILE)
@pytest.mark.parametrize("cfg", sorted((ROOT / "cfg").glob("*.cfg")), ids=lambda cfg: cfg.stem)
def test_every_packaged_cfg(cfg, suffix):
    report = dn.load(cfg).export(f"m{suffix}")
    for path in report.files:
        path.unlink()
    assert report.difference < 1e-3


@pytest.mark.parametrize("suffix", MOBILE)
@pytest.mark.parametrize("size", [26, (10, 6), (12, 14)])
def test_yolov2s_reorg_to_odd_sides(size, suffix):
    model = dn.load(
        *write_model("[conv] filters=8 [reorg] stride=2 [conv] filters=7 [yolo] num=1 classes=2 anchors=4,4")
    )
    assert model.export(f"m{suffix}", size=size).difference < 1e-4
