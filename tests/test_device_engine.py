"""The GPU engine in torch ops and with its own kernels: on a GPU where there is one, and on CPU tensors."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch

import darknet_py as dn
from darknet_py.engines import choice
from darknet_py.engines.device import DeviceEngine, engine
from darknet_py.model import open_model
from tests import corpus
from tests.support import SMALL_DETECTOR, ignore_warnings, needs_gpu, needs_interpreter, picture, rows, write_model
from tests.test_conformance import check_engine

EXACT = {"score": 1e-4, "pixels": 0.01}
WITH_TORCH = [pytest.param(("cpu", False), id="cpu"), pytest.param(("cuda", False), id="cudnn", marks=needs_gpu)]
WITH_KERNELS = [
    pytest.param(("cpu", True), id="interpreter", marks=needs_interpreter),
    pytest.param(("cuda", True), id="triton", marks=needs_gpu),
]
with_kernels = pytest.mark.parametrize("on_device", WITH_KERNELS, indirect=True)


@pytest.fixture(params=WITH_TORCH + WITH_KERNELS)
def on_device(request, monkeypatch):
    """The keywords for a `Detector`."""
    device, fused = request.param
    if fused and not find_spec("triton"):
        pytest.skip("needs Triton")
    monkeypatch.setattr(engine, "has_triton", lambda device: fused)
    return {"engine": "device", "device": device}


def on_cpu(*files, **options):
    return dn.Detector(*files, device="cpu", **options)


def assert_same(found, expected, threshold=0.25, **tolerances):
    assert len(expected) > 0
    assert corpus.check_detections(rows(found), rows(expected), threshold, **tolerances) == []


@ignore_warnings
@pytest.mark.parametrize("on_device", WITH_TORCH[1:] + WITH_KERNELS, indirect=True)
@pytest.mark.parametrize("case", list(corpus.cases("layers")), ids=lambda case: case.name)
def test_layer_case(case, on_device):
    check_engine(case, open_model(case.cfg, case.write_weights(Path("model.weights"))), *on_device.values())


@pytest.mark.parametrize(("kind", "letterbox"), [("default", True), ("greedynms", False)])
def test_arrays_and_tensors_give_the_cpus_detections(on_device, kind, letterbox):
    files = write_model(f"{SMALL_DETECTOR} nms_kind={kind}")
    pictures = [picture(70, 61), picture(44, 48)[..., ::-1], picture(170, 200)]
    tensors = [torch.from_numpy(pixels.copy()).to(on_device["device"]) for pixels in pictures]
    detector, expected = dn.Detector(*files, **on_device, letterbox=letterbox), on_cpu(*files, letterbox=letterbox)
    for found, again, pixels in zip(detector(pictures), detector(tensors), pictures, strict=True):
        assert_same(found, expected(pixels), **EXACT)
        assert list(found) == list(again)


@with_kernels
@pytest.mark.parametrize(
    "head",
    [
        "[yolo] mask=0,1 num=2 anchors=6,8,14,10 classes=2 scale_x_y=1.2 nms_kind=diounms beta_nms=0.9",
        "[activation] activation=logistic [yolo] mask=0,1 num=2 anchors=6,8,14,10 classes=2 new_coords=1",
    ],
)
def test_boxes_are_found_on_the_device(on_device, head, monkeypatch):
    files = write_model(SMALL_DETECTOR.partition("[yolo]")[0] + head, "width=32 height=16 channels=3")
    detector = dn.Detector(*files, **on_device)
    monkeypatch.setattr(detector.engine, "infer", None)
    for threshold, nms in ((0.25, 0.45), (0.3, 1), (0, 0)):
        assert_same(detector(picture(), threshold, nms), on_cpu(*files)(picture(), threshold, nms), threshold, **EXACT)
    assert len(detector(picture(), threshold=1)) == 0


@with_kernels
@pytest.mark.parametrize("capacities", [(16, 256), (16, 32)], ids=["second try", "on the host"])
def test_a_crowded_picture_loses_nothing(on_device, capacities, monkeypatch):
    monkeypatch.setattr("darknet_py.engines.device.fused.detection.CAPACITIES", capacities)
    files = write_model()
    found, expected = dn.Detector(*files, **on_device)(picture(), 0.001, 0.1), on_cpu(*files)(picture(), 0.001, 0.1)
    assert len(found) == len(expected) > 16
    assert_same(found, expected, 0.001, **EXACT)


@with_kernels
@pytest.mark.parametrize("sizes", [(16, 16, 16, 4, 2, 1), (64, 32, 32, 4, 3, 4), None], ids=["small", "split", "cudnn"])
def test_every_method_gives_the_same_convolution(on_device, sizes, monkeypatch):
    from darknet_py.engines.device.fused import convolution, tuning

    monkeypatch.setenv("DARKNET_PY_CACHE", "cache")
    monkeypatch.setattr(tuning.Tuner, "_candidates", lambda *_: [sizes and convolution.Tiling(*sizes)])
    layers = """
        [convolutional] filters=24 size=3 stride=2 pad=1 activation=mish
        [convolutional] filters=24 size=3 dilation=2 pad=1 activation=leaky [shortcut] from=-2 activation=relu
        [convolutional] filters=5 size=1 activation=swish [route] layers=-1,-2
        [convolutional] filters=7 size=2 activation=linear
    """
    model = dn.load(*write_model(layers, "width=13 height=9 channels=3"))
    x = torch.rand(3, 3, 9, 13, generator=torch.Generator().manual_seed(0))
    running = DeviceEngine(model.snapshot(), (13, 9), torch.device(on_device["device"]), half=False, threads=1)
    for _ in range(2):  # A split tile must leave its counter ready for the next pass.
        np.testing.assert_allclose(running.forward(x.numpy())[0][0], model(x).detach(), atol=1e-5)


@with_kernels
def test_the_chosen_methods_are_remembered(on_device, monkeypatch):
    from darknet_py.engines.device.fused import tuning

    monkeypatch.setenv("DARKNET_PY_CACHE", "cache")
    files = write_model()
    first = dn.Detector(*files, **on_device)(picture(), 0.35)
    with monkeypatch.context() as patch:
        patch.setattr(tuning.Tuner, "_fastest", None)
        assert list(dn.Detector(*files, **on_device)(picture(), 0.35)) == list(first)
    next(Path("cache/gpu").iterdir()).write_text('{"cut off')
    assert_same(dn.Detector(*files, **on_device)(picture(), 0.35), first, 0.35, **EXACT)


def test_nothing_in_a_recorded_pass_depends_on_the_data_or_the_host():
    """Meta tensors have no values, and refuse to mix with the CPU's: both would also break a CUDA graph."""
    network = DeviceEngine(open_model("yolov5s"), (64, 96), torch.device("meta"), half=True, threads=1).network
    assert network(torch.empty(2, 3, 96, 64, dtype=torch.half, device="meta"))[0].shape == (2, 255, 12, 8)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # The interpreter overflows in NumPy.
def test_fp16_is_close_and_its_overflow_is_an_error(on_device):
    model = dn.load(*write_model())
    assert_same(dn.Detector(model, **on_device, precision="fp16")(picture(), nms=1), on_cpu(model)(picture(), nms=1))
    model.module_list[0].bn.weight.data *= 1e5
    with pytest.raises(dn.DarknetError, match="overflows in fp16"):
        dn.Detector(model, **on_device, precision="fp16")(picture())


@pytest.mark.parametrize("on_device", WITH_TORCH + WITH_KERNELS[1:], indirect=True)
def test_many_threads_and_detectors_get_their_own_answers(on_device):
    files = write_model()
    detectors, reference = [dn.Detector(*files, **on_device) for _ in range(2)], on_cpu(*files)
    jobs = [(picture(40 + seed, seed=seed), 0.25 + seed % 3 / 100) for seed in range(200)]
    with ThreadPoolExecutor(24) as pool:
        results = list(pool.map(lambda n: detectors[n % 2](*jobs[n], nms=1), range(len(jobs))))
    for found, (pixels, threshold) in zip(results, jobs, strict=True):
        assert_same(found, reference(pixels, threshold, nms=1), threshold, **EXACT)


def test_the_host_programs_settings_neither_change_nor_matter(on_device):
    files = write_model()
    expected, random_state = on_cpu(*files)(picture()), torch.get_rng_state()
    with torch.autocast(on_device["device"]):
        assert_same(dn.Detector(*files, **on_device)(picture()), expected, **EXACT)
        assert torch.is_autocast_enabled(on_device["device"])
    assert (torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark) == (True, False)
    assert torch.equal(torch.get_rng_state(), random_state)


def test_running_out_of_memory_halves_the_batch(monkeypatch):
    detector = dn.Detector(*write_model(), engine="device", device="cpu")
    pictures, network, most = [picture(seed=seed) for seed in range(11)], detector.engine.network, 2

    def limited(x):
        if len(x) > most:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return network(x)

    monkeypatch.setattr(detector.engine, "network", limited)
    for found, pixels in zip(detector(pictures), pictures, strict=True):
        np.testing.assert_allclose(rows(found), rows(detector(pixels)), atol=1e-3)
    assert detector.engine.largest_batch == 2
    most = 0
    with pytest.raises(dn.DarknetError, match="too little free memory"):
        detector(pictures)


@needs_gpu
def test_a_full_card_halves_the_batch_and_recovers():
    files = write_model(f"[convolutional] filters=256 size=1 activation=leaky {SMALL_DETECTOR}")
    options, pictures = {"size": 512, "threads": 1}, [picture(seed=seed) for seed in range(8)]  # 268 MB a picture.
    detector, expected = dn.Detector(*files, device="cuda", **options), on_cpu(*files, **options)(pictures, nms=1)

    def leave(free_bytes):
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(
            (torch.cuda.memory_reserved() + free_bytes) / torch.cuda.mem_get_info()[1]
        )

    try:
        leave(100e6)
        with pytest.raises(dn.DarknetError, match="too little free memory"):
            detector(pictures[0])
        leave(1500e6)
        results = detector(pictures, nms=1)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert 1 < detector.engine.largest_batch < 8
    for found, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(found.confidence[:100], wanted.confidence[:100], atol=1e-4)


@needs_gpu
def test_a_tensor_that_another_stream_still_writes_is_waited_for():
    files = write_model()
    detector, source = dn.Detector(*files, device="cuda"), torch.from_numpy(picture()).cuda()
    target, busy = torch.zeros_like(source), torch.ones(8192, 8192, device="cuda")
    detector(target)
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(5):
            busy @ busy
        assert_same(detector(target.copy_(source)), on_cpu(*files)(picture()), **EXACT)


@needs_gpu
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_goes_on_with_the_cpu(monkeypatch):
    monkeypatch.setattr(choice, "_GPU_START_SECONDS", 0)
    detector = dn.Detector(*write_model())
    assert detector.engine.name == "device"
    expected, context = detector(picture()), multiprocessing.get_context("fork")
    answers = context.Queue()
    child = context.Process(target=lambda: answers.put(rows(detector(picture()))), daemon=True)
    child.start()
    assert corpus.check_detections(answers.get(timeout=60), rows(expected), **EXACT) == []
    assert list(detector(picture())) == list(expected)
