"""Timing a model beside other runtimes. OpenCV 4 and OpenVINO take part if they are installed."""

import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any, cast

import numpy as np
import onnxruntime

from darknet_py.detector import Detector
from darknet_py.engines import Engine
from darknet_py.export import ExportOptions
from darknet_py.export.onnx_model import build_onnx
from darknet_py.graph import ops
from darknet_py.model import Model
from darknet_py.pictures.resize import Size
from darknet_py.support.arrays import Array
from darknet_py.support.defaults import NMS, THRESHOLD
from darknet_py.weights.file import LazyArrays

Job = Callable[[], object]

OURS = "darknet-py"
_SETTLING_SECONDS = 0.15
_TURN_SECONDS = 0.25


def race(jobs: Mapping[str, Job], rounds: int) -> dict[str, float]:
    """Each job's median seconds. They take turns, so that a noisy machine treats them alike."""
    samples: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            time.sleep(_SETTLING_SECONDS)  # The last job's threads may still be spinning.
            job()
            end = time.perf_counter() + _TURN_SECONDS
            while (start := time.perf_counter()) < end:
                job()
                samples[name].append(time.perf_counter() - start)
    return {name: median(times) for name, times in samples.items()}


def with_random_biases(model: Model) -> Model:
    """Random biases keep a fresh model's activations away from zero. Low ones in its heads let few boxes pass."""
    before_heads = {f"{layer.index}." for layer, end in model.network.class_layers if end.head}

    def make(stored: ops.Stored) -> Array:
        if not stored.key.endswith("bias"):
            return model.arrays[stored.key]
        biases = np.random.default_rng(len(stored.key)).uniform(-0.3, 0.3, stored.dims)
        return (biases - 5 * stored.key.startswith(tuple(before_heads))).astype(np.float32)

    return replace(model, arrays=LazyArrays(model.network, make))


def forward_jobs(
    model: Model, engine: Engine, size: Size, threads: int, batch: int = 1, with_openvino: bool = True
) -> dict[str, Job]:
    """The peers run our plain export at a fixed shape, up to the heads' inputs, in float32."""
    shapes = model.network.shapes(size)
    generator = np.random.default_rng(0)
    x, *state = (
        generator.random((batch, *shapes[value][1:]), np.float32)
        for value in (model.network.input, *(old for old, _ in model.network.states))
    )
    exported = build_onnx(model, ExportOptions(size=size, batch=batch, raw=True)).SerializeToString()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(exported, settings, ["CPUExecutionProvider"])
    feed = {info.name: array for info, array in zip(session.get_inputs(), [x, *state], strict=True)}
    jobs: dict[str, Job] = {OURS: lambda: engine.forward(x, state), "ONNX Runtime": lambda: session.run(None, feed)}
    if with_openvino and find_spec("openvino"):
        openvino = import_openvino()
        core = openvino.Core()
        hints = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
        request = core.compile_model(core.read_model(exported), "CPU", hints).create_infer_request()
        jobs["OpenVINO"] = lambda: request.infer(feed, share_inputs=True, share_outputs=True)
    return jobs


def import_openvino() -> Any:
    """Without its telemetry, which would report the import."""
    hidden = {} if "openvino_telemetry" in sys.modules else {"openvino_telemetry": None}
    sys.modules.update(cast(Any, hidden))
    try:
        return import_module("openvino")
    finally:
        for name in hidden:
            del sys.modules[name]


def detection_jobs(
    detector: Detector, weights: Path, picture: Array, threads: int, threshold: float = THRESHOLD
) -> dict[str, Job]:
    """From an array to detections. OpenCV is left out if it is missing or cannot read the model."""
    jobs: dict[str, Job] = {OURS: lambda: detector(picture, threshold)}
    if find_spec("cv2"):
        import cv2

        cv2.setNumThreads(threads)
        with suppress(cv2.error, AttributeError):  # OpenCV 5 has no Darknet reader.
            peer = cv2.dnn.DetectionModel(cv2.dnn.readNetFromDarknet(str(detector.network.cfg.path), str(weights)))
            peer.setInputParams(scale=1 / 255, size=detector.size)
            peer.detect(picture, threshold, NMS)
            jobs["OpenCV"] = lambda: peer.detect(picture, threshold, NMS)
    return jobs
