"""ONNX as an export target."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime

from darknet_py.detector import Detector, check_thresholds
from darknet_py.engines.base import split_state
from darknet_py.export.comparison import TOLERANCE, Written, compare_outputs, is_exact
from darknet_py.export.onnx_model import build_onnx
from darknet_py.export.options import ExportOptions, check_precision
from darknet_py.export.target import Target
from darknet_py.model import Model
from darknet_py.network import Network
from darknet_py.onnx_writer.messages import write_model
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError
from darknet_py.support.writing import (
    ONNX,
)

_LARGEST_BYTES = 2**31 - 2**24


def _validate(model: Model, options: ExportOptions) -> None:
    network = model.network
    check_thresholds(threshold=options.threshold, nms=options.nms)
    check_precision(options, ("fp32", "fp16", "int8"), "ONNX")
    if options.batch is not None and options.batch < 1:
        raise DarknetError(f"batch must be 1 or more, not {options.batch}")
    if not options.end_to_end and (options.threshold, options.nms) != (ExportOptions.threshold, ExportOptions.nms):
        raise DarknetError("threshold and nms are for an end-to-end export; other exports give every box")
    if options.end_to_end and (options.raw or (options.batch or 1) > 1):
        raise DarknetError("an end-to-end export takes one picture and decodes it, so it excludes raw and batch")
    if options.end_to_end and (not network.heads or network.states or any(head.tree for head in network.heads)):
        raise DarknetError("an end-to-end export needs a detector, without recurrent sections or a word tree")
    if 4 * network.floats_in_file > _LARGEST_BYTES:
        raise DarknetError(f"{network.cfg.path} has more weights than the 2 GiB that one ONNX file holds")


def _write(model: Model, path: Path, options: ExportOptions) -> None:
    built = build_onnx(model, options)
    if options.precision == "int8":
        from darknet_py.export.quantise import quantise

        built = quantise(built, model.network, options)
    if options.end_to_end:
        from darknet_py.export.end_to_end import add_picture_handling

        add_picture_handling(built, model.network, options)
    with path.open("wb") as file:
        write_model(built, file)


def _open(model: Model, path: Path, options: ExportOptions) -> Written:
    network = model.network

    def layers(inputs: Sequence[Array]) -> dict[int, Array]:
        probe = build_onnx(model, replace(options, end_to_end=False), network.layers).SerializeToString()
        return dict(enumerate(_run(probe, network, inputs)))

    return Written(lambda inputs: _run(path, network, inputs), layers)


def _check(model: Model, written: Written, options: ExportOptions) -> float:
    if not options.end_to_end:
        return compare_outputs(model, written, options)
    # A test picture may show nothing, so the network inside is also checked on its own.
    inner = replace(options, end_to_end=False, size=options.size or model.network.size)
    with tempfile.TemporaryDirectory() as folder:
        _write(model, path := Path(folder, "network.onnx"), inner)
        largest = compare_outputs(model, _open(model, path, inner), inner)
    return max(largest, _compare_detections(model, written, options))


def _compare_detections(model: Model, written: Written, options: ExportOptions) -> float:
    """On a picture of coloured blocks."""
    blocks = np.random.default_rng(0).integers(0, 256, (12, 17, model.network.input.channels), np.uint8)
    picture = blocks.repeat(25, axis=0).repeat(25, axis=1)
    xyxy, confidence, class_id = written.outputs([picture])
    detector = Detector(model, size=options.size, letterbox=options.letterbox, engine="torch")
    expected = detector(picture, options.threshold, options.nms)
    ours = np.column_stack([xyxy / max(picture.shape), confidence, class_id])
    theirs = np.column_stack([expected.xyxy / max(picture.shape), expected.confidence, expected.class_id])
    if not np.isfinite(ours).all():
        raise DarknetError(f"the {options.precision} export gives values that are not finite; nothing was written")
    # Among near ties either box can survive NMS, so the best few decide, and a miss counts by its margin.
    misses = [
        np.abs(others - row).max(axis=1).min(initial=row[4] - options.threshold)
        for rows, others in ((ours, theirs), (theirs, ours))
        for row in rows[:20]
    ]
    largest = float(np.median(misses or [0]))
    if largest > TOLERANCE and is_exact(model.network, options):
        raise DarknetError(
            f"the export's detections differ from the ModuleList's by {largest:.1e}; nothing was written"
        )
    return largest


def _run(model: Path | bytes, network: Network, inputs: Sequence[Array]) -> list[Array]:
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 3
    # The last level only reorders the weights, which would double the memory.
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    session = onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])
    shapes = network.shapes(inputs[0].shape[:1:-1]) if network.states else {}
    state = [np.zeros((len(inputs[0]), *shapes[value][1:]), np.float32) for value, _ in network.states]
    for x in inputs:
        results = session.run(None, {info.name: a for info, a in zip(session.get_inputs(), [x, *state], strict=True)})
        outputs, state = split_state(list(results), len(state))
    return outputs


ONNX_TARGET = Target(kind=ONNX, validate=_validate, write=_write, open=_open, check=_check)
