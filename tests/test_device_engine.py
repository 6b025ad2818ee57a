"""The GPU engine on CPU tensors, and on a GPU where there is one."""

import time

import numpy as np
import pytest
import torch

import darknet_py as dn
from darknet_py.engines.device import DeviceEngine, steps
from darknet_py.model import open_model
from tests import corpus
from tests.support import SMALL_DETECTOR, needs_gpu, picture, rows, write_model

on_every_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


def assert_same(found, expected, threshold=0.25, **tolerances):
    assert len(expected) > 0
    assert corpus.check_detections(rows(found), rows(expected), threshold, **tolerances) == []


@on_every_device
@pytest.mark.parametrize("kind", ["default", "greedynms"])
@pytest.mark.parametrize("letterbox", [False, True])
def test_the_whole_pass_runs_on_the_device(device, kind, letterbox, monkeypatch):
    files = write_model(f"{SMALL_DETECTOR} nms_kind={kind}")
    detector, pictures = (
        dn.Detector(*files, engine="device", device=device, letterbox=letterbox),
        [picture(70, 31), picture(), picture(9, 40)],
    )
    monkeypatch.setattr(detector.engine, "infer", None)
    tensors = [torch.from_numpy(pixels).to(device) for pixels in pictures]
    for found, again, expected in zip(
        detector(pictures), detector(tensors), dn.Detector(*files, letterbox=letterbox)(pictures), strict=True
    ):
        assert_same(found, expected, score=1e-4, pixels=0.01)
        assert list(found) == list(again)


@on_every_device
@pytest.mark.parametrize(("limit", "value"), [("CANDIDATES", 16), ("NMS_ROUNDS", 1)])
def test_a_crowded_picture_loses_nothing(device, limit, value, monkeypatch):
    monkeypatch.setattr(steps, limit, value)
    files = write_model()
    found, expected = (
        dn.Detector(*files, **options)(picture(), 0.001, 0.1)
        for options in ({"engine": "device", "device": device}, {})
    )
    assert len(found) == len(expected) > 16
    assert_same(found, expected, 0.001, score=1e-4, pixels=0.01)


@pytest.mark.parametrize("half", [False, True])
def test_nothing_in_the_captured_pass_depends_on_the_data_or_the_host(half):
    """Meta tensors have no values, and refuse to mix with the CPU's: both would also break a CUDA graph."""
    engine = DeviceEngine(open_model("yolov5s"), (64, 96), torch.device("meta"), half, 1)
    result = engine.whole_pass(torch.empty(2, 3, 96, 64, device="meta"), torch.empty(2, 10, device="meta"))
    assert (result.shape, result.dtype) == ((2, steps.CANDIDATES, 7), torch.float32)


@on_every_device
def test_fp16_is_close_and_its_overflow_is_an_error(device):
    model = dn.load(*write_model())
    half = {"engine": "device", "device": device, "precision": "fp16"}
    assert_same(dn.Detector(model, **half)(picture(), nms=1), dn.Detector(model)(picture(), nms=1))
    model.module_list[0].bn.weight.data *= 1e5
    with pytest.raises(dn.DarknetError, match="overflows in fp16"):
        dn.Detector(model, **half)(picture())


def test_running_out_of_memory_halves_the_batch(monkeypatch):
    detector, pictures = dn.Detector(*write_model(), engine="device"), [picture(seed=seed) for seed in range(11)]
    whole_pass, most = detector.engine.whole_pass, 2

    def limited(x, settings):
        if len(x) > most:
            raise torch.OutOfMemoryError
        return whole_pass(x, settings)

    monkeypatch.setattr(detector.engine, "whole_pass", limited)
    for found, pixels in zip(detector(pictures), pictures, strict=True):
        np.testing.assert_allclose(rows(found), rows(detector(pixels)), atol=1e-3)
    assert detector.engine.batch_size == 2
    most = 0
    with pytest.raises(dn.DarknetError, match="too little free memory"):
        detector(pictures)


def test_a_stream_fills_batches(monkeypatch):
    detector, sizes = dn.Detector(*write_model(), engine="device", device="cpu", threads=1), []
    serve = detector.engine._serve

    def slow(batch):
        sizes.append(len(batch))
        time.sleep(0.05)
        serve(batch)

    monkeypatch.setattr(detector.engine, "_serve", slow)
    assert len(list(detector.stream([picture()] * 100))) == sum(sizes) == 100
    assert max(sizes) > 8
