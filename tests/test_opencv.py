"""`darknet_py.opencv`, with OpenCV 4 as the oracle."""

import json
import os
import pickle
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

import darknet_py as dn
from darknet_py import opencv
from darknet_py.graph.passes import is_depthwise
from darknet_py.model import open_model
from darknet_py.opencv import net as net_module
from darknet_py.sections import dialects
from darknet_py.zoo import DEMO_PICTURE
from tests import corpus
from tests.support import ROOT, SHARED, SMALL_DETECTOR, ignore_warnings, needs_corpus, picture, trained, write_model

pytestmark = ignore_warnings
SHAPES = str(ROOT / "cfg" / "shapes.cfg"), str(ROOT / "weights" / "shapes.weights")
OPENCV_5 = ROOT / ".venv" / "opencv5"
# What OpenCV 4 ignores or reads in another way than Darknet; docs/opencv.md has the table.
MISREAD = re.compile(
    r"^(antialiasing|cbn|dilation|share_index|stride_[xy]|xnor|binary|maxpool_depth|scale_wh|weights_type|extra|flatten"
    r"|reverse|alpha|temperature|spatial|background|classfix|tree|numload|dontload)=|^from=[^\n#]*,|^stride=-",
    re.MULTILINE,
)


def is_misread(cfg):
    layers = open_model(cfg).network.layers
    if any(layer.kind == "softmax" and layers[layer.index - 1].output.shape[3] > 1 for layer in layers):
        return True
    if any(is_depthwise(value) and value.inputs[0].shape[3] == 1 for layer in layers for value in layer.values):
        return True
    sections = re.split(r"^(?=\[)", re.sub(r"[ \t\r]", "", cfg.read_text(errors="replace")), flags=re.MULTILINE)
    return any(
        MISREAD.search(text)
        or (text.startswith(("[convolutional]", "[connected]")) and not re.search("^activation=", text, re.MULTILINE))
        or (text.startswith("[connected]") and "\nbatch_normalize=1" in text)
        or (text.startswith("[route]") and "\ngroups=" in text and re.search("^layers=.*,", text, re.MULTILINE))
        or (text.startswith("[upsample]") and ("\nscale=" in text or "\nstride=" not in text))
        for text in sections
    )


def blob(size, batch=1):
    return cv2.dnn.blobFromImages([picture(seed=seed) for seed in range(batch)], 1 / 255, size)


def forward(net, x, names):
    net.setInput(x)
    return net.forward(names)


def assert_same_rows(ours, theirs):
    """OpenCV zeroes low scores. Near ties may fall either way in the NMS of a [region]."""
    assert (ours.shape, ours.dtype, ours.flags.c_contiguous) == (theirs.shape, theirs.dtype, True)
    np.testing.assert_allclose(ours[..., :5], theirs[..., :5], rtol=0.01, atol=2e-3)
    lowest = max(0.2, theirs[..., 5:][theirs[..., 5:] > 0].min(initial=1)) + 0.005
    counted = (ours[..., 5:] > lowest) | (theirs[..., 5:] > lowest)
    assert (np.abs(ours - theirs)[..., 5:][counted] > 5e-3).sum() <= 0.002 * counted.sum()


def use_opencvs_epsilon(monkeypatch):
    """The table lists that difference, and without it the rest can be compared closely."""
    monkeypatch.setattr(dialects, "DIALECTS", [replace(each, epsilon=1e-6) for each in dialects.DIALECTS])


def check_case(case, monkeypatch):
    use_opencvs_epsilon(monkeypatch)
    files = str(case.cfg), str(case.write_weights(Path("case.weights")))
    try:
        theirs = cv2.dnn.readNetFromDarknet(*files)
        expected = forward(theirs, case.inputs()[0], theirs.getUnconnectedOutLayersNames())
    except cv2.error:
        expected = None
    finally:
        ours = opencv.readNetFromDarknet(*files)
        Path("case.weights").unlink()
    found = forward(ours, case.inputs()[0], ours.getUnconnectedOutLayersNames())
    assert all(output.dtype == np.float32 and output.size for output in found)
    if expected is None:
        return
    assert ours.getLayerNames() == theirs.getLayerNames()
    assert [ours.getLayer(n).type for n in ours.getLayerNames()] == [
        theirs.getLayer(n).type for n in ours.getLayerNames()
    ]
    if is_misread(case.cfg):
        return
    assert ours.getUnconnectedOutLayers().tolist() == theirs.getUnconnectedOutLayers().tolist()
    for name, output, wanted in zip(ours.getUnconnectedOutLayersNames(), found, expected, strict=True):
        if ours.getLayer(name).type == "Region":
            assert_same_rows(output, wanted)
        else:
            np.testing.assert_allclose(output, wanted, rtol=0.01, atol=2e-3 * np.abs(wanted).max(), strict=True)


@pytest.mark.parametrize("case", list(corpus.cases("layers")), ids=lambda case: case.name)
def test_layer_case(case, monkeypatch):
    check_case(case, monkeypatch)


@needs_corpus
@pytest.mark.conformance
@pytest.mark.parametrize("case", list(corpus.cases(root=SHARED)), ids=lambda case: case.name)
def test_recorded_case(case, monkeypatch):
    check_case(case, monkeypatch)


def test_every_inner_layer_has_opencvs_output_and_arrays():
    layers = """
        [convolutional] filters=8 size=3 pad=1 batch_normalize=1 activation=mish [convolutional] filters=8 size=1
        activation=leaky [shortcut] from=0 activation=swish [route] layers=-1 groups=2 group_id=1
        [route] layers=-1,0 [maxpool] size=2 stride=2
        [convolutional] filters=7 size=1 activation=linear [yolo] mask=0 num=1 anchors=4,4 classes=2 nms_threshold=0.3
        [route] layers=5 [avgpool] [connected] output=5 activation=leaky [dropout] [softmax]
    """
    files = list(map(str, write_model(layers)))
    ours, x = opencv.readNet(*files), blob((32, 32), 2)
    for name in ours.getLayerNames():
        theirs = cv2.dnn.readNet(*files)
        for mine, wanted in zip(ours.getLayer(name).blobs, theirs.getLayer(name).blobs, strict=True):
            np.testing.assert_array_equal(mine, wanted, strict=True)
        theirs.enableFusion(False)
        if name.startswith("yolo"):
            assert_same_rows(forward(ours, x, name), forward(theirs, x, name))
        else:
            np.testing.assert_allclose(forward(ours, x, name), forward(theirs, x, name), atol=1e-3, strict=True)
    assert ours.getLayerTypes() == theirs.getLayerTypes()
    assert ours.getUnconnectedOutLayersNames() == theirs.getUnconnectedOutLayersNames()
    assert [ours.getLayerId(name) for name in ("_input", "bn_0", "none")] == [0, 2, -1]


def test_low_scores_are_darknets():
    files = write_model()
    x = blob((32, 32))
    expected = dn.load(*files)(torch.from_numpy(x))[0].detach().numpy()
    scores = forward(opencv.readNet(*files), x, "")[:, 5:]
    np.testing.assert_allclose(
        np.sort(scores, axis=None), np.sort(expected[:, 4:5] * expected[:, 5:], axis=None), atol=1e-5
    )
    assert 0 < scores.min() < 0.2


def test_batches_and_sizes_alternate_with_one_engine_each(monkeypatch):
    started, start = [], net_module.start_engine
    monkeypatch.setattr(net_module, "start_engine", lambda *given, **more: started.append(1) or start(*given, **more))
    ours, theirs = opencv.readNet(*SHAPES), cv2.dnn.readNet(*SHAPES)
    for size, batch in [((96, 64), 1), ((64, 128), 3), ((96, 64), 2)] * 2:
        for net in (ours, theirs):
            net.setInput((blob(size, batch) * 255).astype(np.uint8), scalefactor=1 / 255, mean=(3, 2, 1))
        assert_same_rows(ours.forward(), theirs.forward())
    assert len(started) == 2
    ticks, by_layer = ours.getPerfProfile()
    assert (ticks > 0, by_layer.shape) == (True, theirs.getPerfProfile()[1].shape)


def test_every_way_to_read_gives_the_same_net():
    cfg, weights = (Path(path).read_bytes() for path in SHAPES)
    nets = [
        opencv.readNet(*SHAPES),
        opencv.readNet(*map(Path, SHAPES[::-1])),
        opencv.readNet(model=SHAPES[1], config=SHAPES[0], framework="Darknet"),
        opencv.readNet("darknet", weights, np.frombuffer(cfg, np.uint8)),
        opencv.readNetFromDarknet(*SHAPES[::-1]),
        opencv.readNetFromDarknet(bufferCfg=bytearray(cfg), bufferModel=np.frombuffer(weights, np.uint8)),
    ]
    nets[0].setPreferableBackend(opencv.DNN_BACKEND_CUDA)
    nets[0].setPreferableTarget(opencv.DNN_TARGET_CUDA)
    first, *others = (forward(net, blob((64, 64)), "") for net in nets)
    assert all(np.allclose(first, other, atol=1e-4) for other in others)


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda: opencv.readNet("none.weights", SHAPES[0]), "none.weights"),
        (lambda: opencv.readNet(SHAPES[1]), "needs its cfg"),
        (lambda: opencv.readNet(*SHAPES).forward(), "setInput"),
        (lambda: opencv.readNet(*SHAPES).setInput(picture()), "blobFromImage"),
        (lambda: forward(opencv.readNet(*SHAPES), blob((64, 64)), "yolo15"), "Did you mean yolo_15"),
        (lambda: forward(opencv.readNetFromDarknet(SHAPES[0]), blob((64, 64)), ""), "without its weights"),
        (lambda: opencv.DetectionModel(*SHAPES).detect(picture()), "size is not set"),
    ],
)
def test_an_error_is_both_ours_and_opencvs(work, message):
    with pytest.raises(cv2.error, match=message) as caught:
        work()
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), dn.DarknetError)


@pytest.mark.parametrize(
    "head", ["[yolo] mask=0,1 num=2 anchors=6,8,14,10 classes=2", "[region] num=2 anchors=2,2,3,4 classes=2 softmax=1"]
)
@pytest.mark.parametrize(("nms", "across"), [(0, False), (0.3, False), (0.3, True)])
def test_detection_model(head, nms, across, monkeypatch):
    use_opencvs_epsilon(monkeypatch)
    files, results = list(map(str, write_model(SMALL_DETECTOR.partition("[yolo]")[0] + head))), []
    for module in (opencv, cv2):
        model = module.dnn_DetectionModel(*files)
        model.setNmsAcrossClasses(across)
        model.setInputSize(48, 32).setInputScale((0.004, 0.003, 0.005)).setInputMean((9, 5, 1))
        model.setInputSwapRB(True).setInputCrop(True)
        results.append(model.detect(picture(200, 150), confThreshold=0.25, nmsThreshold=nms))
        assert model.detect(picture(), 1) == ((), (), ())
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)


@pytest.mark.parametrize("softmax", [False, True])
def test_classification_model(softmax):
    files = list(map(str, write_model("[convolutional] filters=9 size=3 activation=leaky [avgpool]")))
    models = opencv.ClassificationModel(opencv.readNet(*files)), cv2.dnn.ClassificationModel(*files)
    for model in models:
        model.setEnableSoftmaxPostProcessing(softmax)
        model.setInputParams(1 / 255, (32, 32), swapRB=True)
    assert models[0].classify(picture()) == pytest.approx(models[1].classify(picture()), abs=1e-5)


def test_install_patches_nothing_until_called_and_passes_other_formats_on():
    dn.load("shapes").export("model.onnx", size=(64, 64), batch=1)
    script = """
import cv2
before = cv2.dnn.readNet
from darknet_py import opencv
assert cv2.dnn.readNet is before
opencv.install()
opencv.install()
assert cv2.dnn_DetectionModel is cv2.dnn.DetectionModel is opencv.DetectionModel
net = cv2.dnn.readNet("model.onnx")
made = net, cv2.dnn_DetectionModel(net), cv2.dnn.ClassificationModel("model.onnx")
print(*(type(each).__module__ for each in made))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "cv2.dnn cv2.dnn cv2.dnn\n", done.stderr


@pytest.mark.parametrize("version", ["4", "5"])
@pytest.mark.parametrize("name", ["shapes", pytest.param("yolov4-tiny", marks=needs_corpus)])
def test_scripts_give_the_boxes_that_they_give_on_opencv_4(name, version):
    if version == "5" and not OPENCV_5.is_dir():
        pytest.skip("needs OpenCV 5, which `make install` puts beside OpenCV 4")
    job = [*SHAPES, DEMO_PICTURE, "192"] if name == "shapes" else [*trained(name), SHARED / "images/dog.jpg", "416"]

    def run(*more, **environment):
        command = [sys.executable, ROOT / "tests/opencv_scripts.py", *job, *more]
        return json.loads(
            subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, check=True).stdout
        )

    _, _, *expected = run()
    used, imported_torch, *found = run("install", **({"PYTHONPATH": str(OPENCV_5)} if version == "5" else {}))
    assert (used[0], imported_torch) == (version, False)
    for ours, theirs in zip(found, expected, strict=True):
        assert len(theirs) >= 3
        np.testing.assert_allclose(ours, theirs, atol=1)  # Cutting off can turn a rounding error into a pixel.
