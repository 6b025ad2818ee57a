"""Timing a model beside other runtimes. OpenCV 4, OpenVINO and ncnn take part if they are installed."""

import sys
import tempfile
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any, cast

import numpy as np
import onnxruntime

from darknet_py.detector import Detector
from darknet_py.engines import Engine
from darknet_py.engines.base import Frozen
from darknet_py.engines.exported import load_ncnn, run_ncnn
from darknet_py.export import ExportOptions
from darknet_py.export.onnx_model import build_onnx
from darknet_py.graph import ops
from darknet_py.mobile.ncnn_graph import write_ncnn
from darknet_py.mobile.simplify import MissingOpError
from darknet_py.model import Model
from darknet_py.pictures.resize import Size
from darknet_py.support.arrays import Array
from darknet_py.support.defaults import NMS, THRESHOLD
from darknet_py.weights.file import LazyArrays

Job = Callable[[], object]

OURS = "darknet-py"
# A name alone is the runtime as it comes, which may choose bf16 or fp16 for the processor.
PEERS = ("ONNX Runtime", "OpenVINO", "OpenVINO, fp32", "OpenVINO, int8", "ncnn", "ncnn, bf16")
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
    model: Model,
    engines: Mapping[str, Engine],
    size: Size,
    threads: int,
    batch: int = 1,
    peers: Collection[str] = PEERS,
) -> dict[str, Job]:
    """Our `engines`, and those of `peers` that are installed. They run our plain export, up to the heads' inputs."""
    shapes = model.network.shapes(size)
    generator = np.random.default_rng(0)
    x, *state = inputs = [
        generator.random((batch, *shapes[value][1:]), np.float32)
        for value in (model.network.input, *(old for old, _ in model.network.states))
    ]
    exported = build_onnx(model, ExportOptions(size=size, batch=batch, raw=True)).SerializeToString() if peers else b""
    jobs: dict[str, Job] = {name: partial(engine.forward, x, state) for name, engine in engines.items()}
    for name in peers:
        runtime, _, precision = name.partition(", ")
        if runtime == "ONNX Runtime":
            jobs[name] = _in_onnx_runtime(exported, inputs, threads)
        elif runtime == "OpenVINO" and find_spec("openvino") and (precision != "int8" or find_spec("nncf")):
            jobs[name] = _in_openvino(exported, inputs, threads, precision)
        elif runtime == "ncnn" and find_spec("ncnn") and batch == 1 and not state:
            with suppress(MissingOpError):
                jobs[name] = _in_ncnn(Frozen.of(model, size), x, threads, precision)
    return jobs


def _in_ncnn(graph: Frozen, x: Array, threads: int, precision: str) -> Job:
    with tempfile.TemporaryDirectory() as folder:
        outputs = {f"output{index}": value for index, value in enumerate(graph.outputs)}
        write_ncnn(path := Path(folder, "peer.param"), graph.inputs[0], outputs, {}, half=False)
        network = load_ncnn(path, num_threads=threads, **({"use_bf16_storage": True} if precision else {}))
    return partial(run_ncnn, network, x[0])


def _in_onnx_runtime(exported: bytes, inputs: list[Array], threads: int) -> Job:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(exported, settings, ["CPUExecutionProvider"])
    return partial(session.run, None, {info.name: x for info, x in zip(session.get_inputs(), inputs, strict=True)})


def _in_openvino(exported: bytes, inputs: list[Array], threads: int, precision: str) -> Job:
    core = import_without_telemetry("openvino").Core()
    network, settings = core.read_model(exported), dict[str, object](INFERENCE_NUM_THREADS=threads)
    if precision == "fp32":
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    elif precision == "int8":
        nncf = import_without_telemetry("nncf")
        with redirect_stdout(None):  # Its progress bars.
            # Bias correction takes long, and has no effect on speed.
            advanced = nncf.AdvancedQuantizationParameters(disable_bias_correction=True)
            network = nncf.quantize(network, nncf.Dataset([inputs]), subset_size=1, advanced_parameters=advanced)
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return partial(request.infer, inputs, share_inputs=True, share_outputs=True)


def import_without_telemetry(package: str) -> Any:
    """OpenVINO and NNCF would report their use."""
    hidden = {} if "openvino_telemetry" in sys.modules else {"openvino_telemetry": None}
    sys.modules.update(cast(Any, hidden))
    try:
        return import_module(package)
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
