"""Models from PyTorch ports, against the rows that each port's own code gave."""

import csv
import json
import os
import re
import zipfile
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import darknet_py as dn
from darknet_py import opencv
from darknet_py.engines import Settings, start_engine
from darknet_py.graph import constant
from darknet_py.model import open_model
from darknet_py.pictures.resize import resize
from darknet_py.train.trainer import train
from tests import corpus
from tests.support import SHARED, cli, ignore_warnings, needs_corpus, picture, rows, run, write_cfg, write_model
from tests.test_opencv import assert_same_rows, forward, use_opencvs_epsilon

pytestmark = ignore_warnings
FORKS = corpus.ROOT / "forks"
every_port = pytest.mark.parametrize("port", sorted(os.listdir(FORKS)))
HEAD = "[convolutional] filters=7 size=1 activation=linear [yolo] mask=0 num=1 anchors=9,7 classes=2"


def files(port):
    return FORKS / port / "model.cfg", next((FORKS / port).glob("model.pt*"))


def facts(port):
    return json.loads((FORKS / port / "case.json").read_text())


def load(port):
    return dn.load(*files(port), dialect=None if facts(port)["checkpoint_tells"] else facts(port)["dialect"])


def input_of(port):
    x = np.load(FORKS / port / "input.npy")
    return x.reshape(-1, *x.shape[-3:])


def assert_ports_rows(found, port):
    expected = np.load(FORKS / port / "expected.npy")
    np.testing.assert_allclose(np.asarray(found).reshape(expected.shape), expected, rtol=5e-4, atol=5e-4)


def check_everywhere(model, port):
    x = input_of(port)
    assert_ports_rows(model(torch.from_numpy(x)).detach(), port)
    for name in ("tuned", "onnx", "device"):
        raw, _ = start_engine(model.snapshot(), x.shape[:1:-1], Settings(name)).forward(x)
        heads = zip(model.network.heads, map(constant, raw), strict=True)
        decoded = [head.decode(head.slots(y), head.place(y, constant(x))).array for head, y in heads]
        assert_ports_rows(np.concatenate(decoded, axis=1), port)


@every_port
def test_the_checkpoint_the_weights_and_a_bundle_give_the_ports_rows(port):
    model = load(port)
    assert model.network.dialect == facts(port)["dialect"]
    check_everywhere(model, port)
    model.export("model.safetensors")
    check_everywhere(dn.load("model.safetensors"), port)
    if (weights := FORKS / port / "model.weights").exists():
        check_everywhere(dn.load(files(port)[0], weights, dialect=facts(port)["dialect"]), port)


@pytest.mark.parametrize("port", ["eriklindernoren", "spurslipu", "tanluren", "yolor"])
def test_the_other_exports(port):
    model = load(port)
    assert model.export("ported.py").difference < 1e-3
    model.export("model.onnx")
    assert_ports_rows(onnxruntime.InferenceSession("model.onnx").run(None, {"input": input_of(port)})[0], port)


@pytest.mark.parametrize("port", sorted(set(os.listdir(FORKS)) - {"spurslipu"}))
def test_a_cfg_export_means_the_same_to_alexeyab_and_to_opencv(port, monkeypatch):
    load(port).export("plain.cfg")
    plain = dn.load("plain.cfg", "plain.weights")
    assert plain.network.dialect == "alexeyab"
    assert_ports_rows(plain(torch.from_numpy(input_of(port))).detach(), port)
    use_opencvs_epsilon(monkeypatch)
    ours, theirs = (module.readNet("plain.cfg", "plain.weights") for module in (opencv, cv2.dnn))
    for name in theirs.getUnconnectedOutLayersNames():
        assert_same_rows(forward(ours, input_of(port), name), forward(theirs, input_of(port), name))


@pytest.mark.parametrize(
    ("dialect", "layers"),
    [
        ("ultralytics", "[convolutional] filters=4 [shortcut] from=0,1 weights_type=per_feature activation=leaky"),
        ("ultralytics", "[route_lhalf] layers=-1,0 [route] layers=-1,0 groups=2 group_id=1 [maxpool] size=4 stride=3"),
        ("eriklindernoren", "[route] layers=-1,0 groups=4 group_id=1 [convolutional] filters=4 size=4"),
        ("spurslipu", "[route] layers=0 groups=2 [depthwise] size=3 pad=1 activation=relu6 [se] reduction=2"),
        ("wongkinyiu", "[implicit_add] filters=8 [route] layers=1 [shift_channels] from=-2 [convolutional] filters=4"),
    ],
)
def test_each_section_is_converted_exactly(dialect, layers):
    start = "[convolutional] filters=8 size=3 pad=1 activation=leaky batch_normalize=1 " * 2
    model = dn.load(write_cfg(f"{start} {layers} {HEAD}"), dialect=dialect)
    for parameter in model.parameters():
        parameter.data.uniform_(-0.5, 0.5, generator=torch.Generator().manual_seed(parameter.numel()))
    assert model.export("plain.cfg").difference < 1e-4


def test_what_darknet_cannot_express_is_named_with_the_difference():
    with pytest.raises(dn.DarknetError, match=r"activation of layer 0 .* differ by \d"):
        load("spurslipu").export("plain.cfg")
    assert not Path("plain.cfg").exists()


def test_sections_by_hand():
    weighted = run(
        "[upsample] stride=1 [shortcut] from=0,0 weights_type=a activation=relu", [[[-3]]], dialect="ultralytics"
    )
    assert weighted.item() == pytest.approx(-3)  # Three terms, each times 2 * 0.5 / 3.
    assert run("[maxpool] size=2 stride=1", [[[-1, -2], [-3, -4]]], dialect="tanluren").tolist() == [[[-1, 0], [0, 0]]]
    assert run("[reorg]", [[[1, 2], [3, 4]]]).ravel().tolist() == [1, 3, 2, 4]
    assert run("[upsample] stride=3 stride=2", [[[1]]], dialect="tanluren").shape == (1, 2, 2)
    sizes = run("[yolo4] anchors=10,10 classes=1 representation=lin", np.reshape([0, 0, 3, -1, 0, 0], (6, 1, 1)))[
        0, 2:4
    ]
    assert sizes == pytest.approx([30, 10 / np.e])
    assert run("[depthwise_convolutional] activation=linear", [[[1]], [[2]]], [5, 6, 3, 4]).ravel().tolist() == [8, 14]


@pytest.mark.parametrize(("floats", "expected"), [([0, 0, 3, 4], [3, 8]), ([0, 0, 3, 4, 5, 6], [11, 17])])
def test_the_size_of_the_weights_tells_what_group_means(floats, expected):
    assert run("[conv] filters=2 group=2 activation=linear", [[[1]], [[2]]], floats).ravel().tolist() == expected


@pytest.mark.parametrize(("port", "grey"), [("scaled_yolov4", 114 / 255), ("eriklindernoren", 0)])
def test_detection_has_the_ports_letterbox_and_nms(port, grey):
    detector, pixels = dn.Detector(*files(port)), picture(90, 30)
    x = np.empty((3, *detector.size[::-1]), np.float32)
    resize(pixels, detector.network.fit((90, 30), detector.size), x)
    assert (x[0, 0, 0], detector.network.heads[-1].distance_power) == (pytest.approx(grey), None)
    expected = rows(dn.Detector(*files(port), engine="torch")(pixels, 0.4, nms=1))
    for engine in ("tuned", "device"):
        assert (
            corpus.check_detections(rows(dn.Detector(*files(port), engine=engine)(pixels, 0.4, nms=1)), expected, 0.4)
            == []
        )
    load(port).export("whole.onnx", end_to_end=True, threshold=0.4, nms=1)
    whole = np.column_stack(onnxruntime.InferenceSession("whole.onnx").run(None, {"picture": pixels}))
    assert corpus.check_detections(whole, expected, 0.4) == []


def test_info_says_which_dialect_and_why_and_a_guess_is_announced(capsys):
    assert "wongkinyiu, because the checkpoint has" in cli(capsys, "info", *files("scaled_yolov4"))[1]
    with pytest.warns(dn.DarknetWarning, match="ultralytics is assumed.* tanluren"):
        dn.load(*files("tanluren"))


def test_a_section_that_several_repositories_define_is_not_guessed():
    with pytest.raises(dn.DarknetError, match=r"model.cfg:5: .* If it is spurslipu's, set that dialect"):
        dn.load(write_cfg("[se] reduction=1"))


def test_the_checkpoints_anchors_replace_the_cfgs():
    cfg, checkpoint = files("eriklindernoren")
    Path("model.cfg").write_text(re.sub("anchors=.*", "anchors = 1,1,  1,1,  1,1,  1,1,  1,1,  1,1", cfg.read_text()))
    with pytest.warns(dn.DarknetWarning, match="other anchors"):
        check_everywhere(dn.load("model.cfg", checkpoint), "eriklindernoren")


@pytest.mark.parametrize("zipped", [True, False])
def test_our_own_state_dict_loads_under_any_name(zipped):
    cfg, weights = write_model()
    model = dn.load(cfg, weights)
    state = {f"module.{key}": tensor for key, tensor in model.state_dict().items()}
    torch.save(state, "state.weights", _use_new_zipfile_serialization=zipped)
    assert list(dn.Detector(cfg, "state.weights")(picture())) == list(dn.Detector(cfg, weights)(picture()))


class Dangerous:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_other_files_are_named_for_what_they_are_and_no_code_runs():
    cfg, good = write_model()[0], dn.load(*write_model()).state_dict()
    for content, message in (
        ({"model": Dangerous()}, "more than arrays"),
        ({"model.0.conv.weight": torch.zeros(1)}, "YOLOv5"),
        ({"fc.weight": torch.zeros(1)}, "without the layers"),
        ({**good, "module_list.2.conv.bias": torch.zeros(255)}, r"\(14,\) in layer 2 .* has \(255,\)"),
        ({**good, "module_list.9.conv.bias": torch.zeros(3)}, "in layer 9"),
        ({**good, "module_list.2.conv.bias": torch.full((14,), torch.nan)}, "NaN"),
    ):
        torch.save(content, "other.pt")
        with pytest.raises(dn.DarknetError, match=message):
            dn.load(cfg, "other.pt")
    assert not Path("ran").exists()
    with zipfile.ZipFile("v8.pt", "w") as archive:
        archive.writestr("v8/data.pkl", b"\x80\x02cultralytics.nn.tasks\nDetectionModel\n.")
        archive.writestr("v8/version", "3")
    Path("cut.pt").write_bytes(Path("other.pt").read_bytes()[:500])
    for name, message in (("v8.pt", "YOLOv8"), ("cut.pt", "damaged")):
        with pytest.raises(dn.DarknetError, match=message):
            dn.load(cfg, name)


def test_no_file_that_we_write_reads_back_as_another_network(capsys):
    with pytest.raises(dn.DarknetError, match="another network"):
        load("scaled_yolov4").save_weights("model.weights")
    assert cli(capsys, "partial", *files("scaled_yolov4"), "model.conv.2", "2")[0] == 1
    load("spurslipu").save_weights("model.weights")
    check_everywhere(dn.load(files("spurslipu")[0], "model.weights"), "spurslipu")
    Path("all.names").write_text("a\nb\nc\n")
    Path("wanted.names").write_text("c\na\n")
    flags = "--names all.names --classes wanted.names --output two.cfg".split()
    assert cli(capsys, "reclass", *files("yolor"), *flags)[0] == 0
    found = dn.load("two.cfg", "two.weights")(torch.from_numpy(input_of("yolor"))).detach()[0]
    expected = np.load(FORKS / "yolor/expected.npy").reshape(-1, 8)[:, [0, 1, 2, 3, 4, 7, 5]]
    np.testing.assert_allclose(found, expected, rtol=5e-4, atol=5e-4)


@pytest.mark.parametrize("port", ["yolor", "spurslipu", "eriklindernoren"])
def test_training_learns_and_its_files_are_the_trained_network(port):
    Path("set").mkdir()
    Image.fromarray(picture(96, 64)).save("set/a.png")
    Path("set/a.txt").write_text("1 0.5 0.5 0.3 0.4")
    options = {"iterations": 30, "batch": 2, "burn_in": 0, "seed": 0, "threads": 1, "say": len}
    result, x = train(*files(port), data="set", output="run", **options), torch.from_numpy(input_of(port))
    assert np.mean(result.history.losses[-5:]) < np.mean(result.history.losses[:5]) / 2
    torch.testing.assert_close(dn.load("run/model.cfg", "run/last.weights")(x), result.model(x), rtol=1e-3, atol=1e-3)


def test_the_loss_of_a_port_is_that_of_its_plain_form():
    port = load("scaled_yolov4")
    port.export("plain.cfg")
    gradients = []
    for model in (port, dn.load("plain.cfg", "plain.weights")):
        x = torch.from_numpy(input_of("scaled_yolov4")).requires_grad_()
        dn.Loss(model)(model(x, raw=True), [torch.tensor([[1, 0.5, 0.5, 0.3, 0.4]])]).backward()
        gradients.append(x.grad / x.grad.abs().max())
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=0)


def test_training_takes_a_checkpoint_with_other_classes():
    cfg, checkpoint = files("ultralytics2019")
    Path("set").mkdir()
    Image.fromarray(picture(96, 64)).save("set/a.png")
    Path("set/a.txt").write_text("0 0.5 0.5 0.3 0.4")
    Path("one.cfg").write_text(cfg.read_text().replace("classes=2", "classes=1").replace("filters=21", "filters=18"))
    said = []
    train("one.cfg", checkpoint, data="set", output="run", iterations=1, batch=2, say=said.append)
    assert any("is for 2 classes, not 1" in line for line in said)


@needs_corpus
@pytest.mark.conformance
def test_public_cfgs_load_or_are_refused_at_a_line(capsys, monkeypatch):
    monkeypatch.chdir(next(SHARED.rglob("9k.tree")).parents[1])
    with (SHARED / "wild/SOURCES.tsv").open() as file:
        sources = list(csv.DictReader(file, delimiter="\t"))
    refused = {}
    for source in sources:
        try:
            open_model(SHARED / "wild" / source["file"])
        except dn.DarknetError as error:
            refused[source["file"]] = str(error)
    with capsys.disabled():
        print(f"\n{len(sources) - len(refused)} of {len(sources)} public cfgs load")
    assert [each["file"] for each in sources if each["file"] in refused and each["in_0.2.0"] != "refused"] == []
    assert [message for message in refused.values() if not re.search(r"\.cfg:\d+: ", message)] == []
    assert len(sources) - len(refused) >= 780
