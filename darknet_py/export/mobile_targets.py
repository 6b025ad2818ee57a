"""TFLite and ncnn as export targets."""

import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path

import numpy as np

from darknet_py.engines.base import Frozen
from darknet_py.engines.exported import open_runner, scored_rows, with_scores
from darknet_py.export.calibration import calibration_inputs
from darknet_py.export.comparison import Written, compare_outputs
from darknet_py.export.onnx_model import title
from darknet_py.export.options import ExportOptions, check_precision
from darknet_py.export.target import Target
from darknet_py.graph import Value
from darknet_py.mobile.ncnn_graph import write_ncnn
from darknet_py.mobile.outputs import boxes_and_scores
from darknet_py.mobile.simplify import MissingOpError
from darknet_py.mobile.tflite_graph import TfliteGraph
from darknet_py.model import Model
from darknet_py.model.exported import FACTS_KEY, facts_of
from darknet_py.support.arrays import Array
from darknet_py.support.cores import allowed_cores
from darknet_py.support.errors import DarknetError
from darknet_py.support.extras import needing
from darknet_py.support.writing import NCNN, TFLITE

# Writes the graph from an input to named outputs.
Writer = Callable[[Model, Path, ExportOptions, Value, Mapping[str, Value]], None]

_LARGEST_TFLITE_BYTES = 2**31 - 2**24
_BYTES = {"fp32": 4, "fp16": 2, "int8": 4}


def _validate(name: str, precisions: Sequence[str], model: Model, options: ExportOptions) -> None:
    network = model.network
    check_precision(options, precisions, name)
    plain = replace(options, names=None, size=None, batch=None, letterbox=None, precision="fp32", calibration=None)
    if plain != ExportOptions() or options.batch not in (None, 1):
        raise DarknetError(f"{name} takes one picture and gives every box; batch, raw and end-to-end are for ONNX")
    if recurrent := next((layer for layer in network.layers if layer.states), None):
        raise DarknetError(f"{recurrent} is recurrent, which the export to {name} lacks; ONNX has it")
    if name == "TFLite" and _BYTES[options.precision] * network.floats_in_file > _LARGEST_TFLITE_BYTES:
        raise DarknetError(f"{network.cfg.path} has more weights than the 2 GiB that one TFLite file holds")


def _write(name: str, writer: Writer, model: Model, path: Path, options: ExportOptions) -> None:
    network = model.network
    (image,), raw, _ = Frozen.of(model, options.size or network.size)
    if network.heads:
        outputs = boxes_and_scores(network, image, raw, apart=options.precision == "int8")
    elif prod(raw[0].shape[2:]) == 1:
        outputs = {"scores": raw[0].rearrange((-1,))}
    else:
        outputs = {"output": raw[0]}
    try:
        writer(model, path, options, image, outputs)
    except MissingOpError as error:
        raise DarknetError(f"{network.layers[error.layer]} needs {error}, which {name} lacks") from None


def _write_tflite(model: Model, path: Path, options: ExportOptions, image: Value, outputs: Mapping[str, Value]) -> None:
    with needing("tflite"):
        from darknet_py.mobile.tflite_file import serialise, store_in_float16
        from darknet_py.mobile.tflite_int8 import quantise

    graph = TfliteGraph(image, outputs, _titles(model), for_int8=options.precision == "int8")
    if options.precision == "fp16":
        store_in_float16(graph)
    elif options.precision == "int8":
        inputs = (np.moveaxis(x, 1, 3) for x in calibration_inputs(model.network, options))
        quantise(graph, inputs, [layer.index for layer in model.network.layers if layer.head])
    path.write_bytes(serialise(graph, {FACTS_KEY: _facts(model, options)}))


def _write_ncnn(model: Model, path: Path, options: ExportOptions, image: Value, outputs: Mapping[str, Value]) -> None:
    write_ncnn(path, image, outputs, _titles(model), half=options.precision == "fp16")
    path.with_suffix(".json").write_text(_facts(model, options) + "\n", encoding="ascii")


def _open(writer: Writer, model: Model, path: Path, options: ExportOptions) -> Written:
    network = model.network
    size = options.size or network.size

    def outputs(inputs: Sequence[Array]) -> list[Array]:
        found = open_runner(path, allowed_cores())(inputs[-1])
        if network.heads:
            return [scored_rows(found, size)]
        return [y.reshape(network.shapes(size)[network.layers[-1].output]) for y in found.values()]

    def layers(inputs: Sequence[Array]) -> dict[int, Array]:
        chosen = [layer for layer in network.layers if not layer.head]
        (image,), values, _ = Frozen.of(model, size, [layer.output for layer in chosen])
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, path.name)
            writer(model, probe, options, image, {str(layer.index): x for layer, x in zip(chosen, values, strict=True)})
            return {int(index): y for index, y in open_runner(probe, allowed_cores())(inputs[-1]).items()}

    return Written(outputs, layers, with_scores if network.heads else np.asarray)


def _check(model: Model, written: Written, options: ExportOptions) -> float:
    return compare_outputs(model, written, replace(options, size=options.size or model.network.size))


def _titles(model: Model) -> dict[int, str]:
    return {layer.index: title(layer) for layer in model.network.layers}


def _facts(model: Model, options: ExportOptions) -> str:
    return json.dumps(facts_of(model, options.size or model.network.size, options.letterbox))


TFLITE_TARGET = Target(
    kind=TFLITE,
    validate=partial(_validate, "TFLite", ("fp32", "fp16", "int8")),
    write=partial(_write, "TFLite", _write_tflite),
    open=partial(_open, _write_tflite),
    check=_check,
)
NCNN_TARGET = Target(
    kind=NCNN,
    validate=partial(_validate, "ncnn", ("fp32", "fp16")),
    write=partial(_write, "ncnn", _write_ncnn),
    open=partial(_open, _write_ncnn),
    check=_check,
)
