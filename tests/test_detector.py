import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import darknet_py as dn
from darknet_py.pictures.boxes import iou
from tests import corpus
from tests.support import EVERY_ENGINE, SMALL_DETECTOR, cli, picture, rows, write_cfg, write_floats, write_model


def one_box(net="", head=""):
    """A model that finds an 8x4 box of both classes in the middle of its 32x32 input."""
    layers = f"[avgpool] [conv] filters=7 activation=linear [yolo] classes=2 anchors=8,4 {head}"
    return write_cfg(layers, f"width=32 height=32 channels=3 {net}"), write_floats([0, 0, 0, 0, 9, 0, 2, *[0] * 21])


@pytest.mark.parametrize(("net", "box"), [("", [36, 14, 60, 18]), ("letter_box=1", [36, 9.6, 60, 22.4])])
def test_letterbox_follows_the_cfg_in_python_and_on_the_command_line(net, box, capsys):
    cfg, weights = one_box(net)
    found = dn.Detector(cfg, weights)(picture(96, 32))
    assert found.class_id.tolist() == [1, 0]
    assert found.xyxy[0] == pytest.approx(box)
    Image.fromarray(picture(96, 32)).save("wide.png")
    _, out, _ = cli(capsys, "detect", cfg, weights, "wide.png", "--json")
    assert json.loads(out)["detections"][0]["xyxy"] == pytest.approx(box)
    assert dn.Detector(cfg, weights, letterbox=not net)(picture(96, 32)).xyxy[0] != pytest.approx(box)


def test_every_kind_of_source_gives_the_same_boxes():
    detector, pixels = dn.Detector(*write_model()), picture()
    Image.fromarray(pixels).save("a.png")
    bgr = pixels[..., ::-1].copy()
    sources = ["a.png", Path("a.png"), Path("a.png").read_bytes(), Image.open("a.png"), bgr[..., ::-1]]
    expected = rows(detector(pixels))
    assert len(expected) > 5
    for found in detector(sources):
        np.testing.assert_array_equal(rows(found), expected)


@pytest.mark.parametrize("engine", EVERY_ENGINE)
def test_engines_agree_and_eight_threads_give_the_serial_results(engine):
    cfg, weights = write_model()
    detector, reference = dn.Detector(cfg, weights, engine=engine), dn.Detector(cfg, weights, engine="torch")
    pictures = [picture(20 + 7 * seed, 90 - seed, seed) for seed in range(48)]
    serial = [rows(detector(pixels)) for pixels in pictures]
    with ThreadPoolExecutor(8) as pool:
        for found, expected in zip(pool.map(detector, pictures), serial, strict=True):
            # The GPU engine batches whatever is waiting, and the last bits depend on the batch.
            np.testing.assert_allclose(rows(found), expected, atol=1e-4 * (engine == "device"), rtol=0)
    assert corpus.check_detections(serial[0], rows(reference(pictures[0]))) == []


@pytest.mark.parametrize("engine", EVERY_ENGINE)
def test_each_picture_starts_with_no_recurrent_state(engine):
    detector = dn.Detector(*write_model(f"[crnn] output=4 hidden=4 pad=1 {SMALL_DETECTOR}"), engine=engine)
    np.testing.assert_array_equal(rows(detector(picture())), rows(detector(picture())))


def test_results_are_sorted_clipped_and_indexable():
    found = dn.Detector(*write_model())(picture(), threshold=0.1)
    assert (np.diff(found.confidence) <= 0).all()
    assert found.xyxy.min() == 0
    assert (found.xyxy.max(axis=0) <= [64, 48, 64, 48]).all()
    assert len(found[found.class_id == 1]) + len(found[found.class_id == 0]) == len(found)
    assert list(found[1:3]) == list(found)[1:3]
    assert repr(found[:0]) == "<Detections in a picture (64x48): nothing>"


def test_nothing_found_keeps_its_shapes():
    found = dn.Detector(*one_box())(picture(1, 1), threshold=0.99)
    assert (found.xyxy.shape, found.confidence.shape, found.class_id.dtype.kind) == ((0, 4), (0,), "i")


def test_overflow_is_an_error_and_not_an_empty_result():
    layers = "[conv] filters=2 activation=linear [conv] filters=6 activation=linear [yolo] classes=1"
    weights = write_floats([0, 0, *[3e38] * 6, *[0] * 6, *[1, -1] * 6])
    with pytest.raises(dn.DarknetError, match="NaN"):
        dn.Detector(write_cfg(layers), weights)(np.full((4, 4, 3), 255, np.uint8))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda cfg, weights: dn.Detector(cfg), "needs its weights"),
        (lambda cfg, weights: dn.Detector(weights, cfg), "swapped"),
        (lambda cfg, weights: dn.Classifier(cfg, weights), "is a detector"),
        (lambda cfg, weights: dn.Detector(*write_model("[avgpool] [softmax]")), "finds no boxes"),
        (lambda cfg, weights: dn.Detector(cfg, weights, engine="troch"), "Did you mean torch"),
        (lambda cfg, weights: dn.Detector(cfg, weights, size=(0, 32)), "0x32"),
        (lambda cfg, weights: dn.Detector(cfg, weights)(picture(), threshold=25), "from 0 to 1"),
    ],
)
def test_misuse_is_explained(use, message):
    with pytest.raises(dn.DarknetError, match=message):
        use(*write_model())


def test_settings_as_numpy_and_torch_users_give_them():
    cfg, weights = write_model()
    plain = dn.Detector(cfg, weights, size=(64, 64))(picture(), classes=[1])
    for size in (np.int64(64), np.array([64, 64]), [64, 64]):
        detector = dn.Detector(cfg, weights, size=size, names=np.array(["0", "1"]), device=torch.device("cpu"))
        assert list(detector(picture(), classes=1)) == list(plain) != []
    for wrong, message in (({"size": "64x64"}, "whole pixels"), ({"names": {0: "a", 1: "b"}}, "not a dict")):
        with pytest.raises(dn.DarknetError, match=message):
            dn.Detector(cfg, weights, **wrong)
    with pytest.raises(dn.DarknetError, match="Did you mean yolov4-tiny"):
        dn.Detector("yolov4tiny")


@pytest.mark.parametrize("engine", EVERY_ENGINE)
@pytest.mark.parametrize("letterbox", [False, True])
def test_a_large_file_gives_what_its_pixels_give(engine, letterbox):
    pixels, detector = picture(2400, 1700), dn.Detector(*write_model(), engine=engine, letterbox=letterbox)
    Image.fromarray(pixels).save("large.bmp")
    for found in (detector("large.bmp"), *detector.stream("large.bmp", keep_pictures=True)):
        assert list(found) == list(detector(pixels)) != []
        assert found.draw().size == (2400, 1700)


@pytest.mark.parametrize("tile", [None, True])
def test_bgr_is_for_arrays_and_tensors_and_results_are_drawn_in_rgb(tile):
    detector, rgb = dn.Detector(*write_model()), picture()
    Image.fromarray(rgb).save("a.png")
    bgr = rgb[..., ::-1].copy()
    sources = [bgr, torch.from_numpy(bgr), np.dstack([bgr, rgb[..., 0]]), "a.png", Image.fromarray(rgb)]
    streamed = list(detector.stream(sources, bgr=True, tile=tile, keep_pictures=True))
    for found in [*detector(sources, bgr=True, tile=tile), *streamed]:
        np.testing.assert_allclose(rows(found), rows(detector(rgb, tile=tile)), atol=1e-4)
    assert all(np.array_equal(found.picture(), rgb) for found in streamed)


@pytest.mark.parametrize("tile", [None, True])
def test_agnostic_nms_crosses_classes_but_not_those_left_out(tile, capsys):
    files = write_model()
    detector = dn.Detector(*files)

    def clashes(found):
        return (np.triu(iou(found.unclipped[:, None], found.unclipped[None]), 1) > 0.451).sum()

    assert clashes(detector(picture(), tile=tile)) > clashes(detector(picture(), tile=tile, agnostic=True)) == 0
    alone = detector(picture(), tile=tile, classes=[1])
    assert list(detector(picture(), tile=tile, classes=[1], agnostic=True)) == list(alone) != []
    Image.fromarray(picture()).save("a.png")
    printed = cli(capsys, "detect", *files, "a.png", "--json", "--agnostic")[1]
    assert printed.count("class_id") == len(detector(picture(), agnostic=True))
