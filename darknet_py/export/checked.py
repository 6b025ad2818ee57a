"""Write an export, run what was written beside the ModuleList, and keep it only if they agree."""

import filecmp
import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from darknet_py.detector import Detector, check_thresholds
from darknet_py.export.formats import FORMATS, Written, in_torch
from darknet_py.export.options import ExportOptions, Report
from darknet_py.graph import ops
from darknet_py.model import Model
from darknet_py.model.names import known_names
from darknet_py.network import Network
from darknet_py.nn import Darknet
from darknet_py.pictures.resize import Size
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError, ShapeError
from darknet_py.support.files import StrPath, read_lines, reporting
from darknet_py.support.writing import (
    BUNDLE,
    CFG,
    ONNX,
    PYTORCH_SOURCE,
    WEIGHTS,
    check_derived,
    check_named,
    remove_ours,
    replacing,
)
from darknet_py.weights.bundle import is_bundle, same_model

TOLERANCE = 1e-3
_ROUNDING_MARGIN = 4
_SMALL_SIDE = 192
_LARGEST_ONNX_BYTES = 2**31 - 2**24
_KINDS = {".onnx": ONNX, ".safetensors": BUNDLE, ".py": PYTORCH_SOURCE, ".cfg": CFG, ".weights": WEIGHTS}


def export(model: Model, path: StrPath, options: ExportOptions) -> Report:
    """The format follows from the suffix of `path`."""
    path, network = Path(path), model.network
    if path.suffix not in FORMATS:
        raise DarknetError(f"{path}: the output must end in one of {', '.join(FORMATS)}")
    _check_options(network, path, options)
    names_file = options.names if isinstance(options.names, str | Path) else None
    model = replace(model, names=known_names(model, options.names))
    inputs: list[StrPath | None] = [network.cfg.path, model.weights_path, names_file]
    check_named(path, _KINDS[path.suffix], inputs)
    with reporting(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=path.parent) as folder:
            draft = Path(folder, path.name)
            written = FORMATS[path.suffix](model, draft, options)
            files = {file: path.with_name(file.name) for file in sorted(draft.parent.iterdir())}
            companions = {file: target for file, target in files.items() if file != draft and not _same(file, target)}
            _check_companions(list(companions.values()), path, inputs)
            if options.end_to_end:
                inner = replace(options, end_to_end=False, size=options.size or network.size)
                core = _check_outputs(model, FORMATS[".onnx"](model, draft.with_suffix(".core"), inner), inner)
                largest = max(core, _check_detections(model, written, options))
            else:
                largest = _check_outputs(model, written, options)
            if path.suffix in (".cfg", ".weights") and path.exists() and not model.names:
                remove_ours([path.with_suffix(".names")])
            for file, target in {**companions, draft: path}.items():
                with replacing(target, sync=True) as scratch:
                    shutil.move(file, scratch)
    return Report(list(files.values()), largest)


def _same(a: Path, b: Path) -> bool:
    if not b.is_file():
        return False
    if is_bundle(a):
        return same_model(a, b)
    return read_lines(a) == read_lines(b) if a.suffix == ".names" else filecmp.cmp(a, b, shallow=False)


def _check_companions(companions: list[Path], path: Path, inputs: list[StrPath | None]) -> None:
    """Where `path` is new, even a file of ours that is in the way belongs to another model."""
    if not path.exists() and (taken := next(filter(Path.exists, companions), None)):
        raise DarknetError(f"{path} goes with a new {taken}, but that exists; move it, or choose another name")
    check_derived(companions, inputs)


def _check_options(network: Network, path: Path, options: ExportOptions) -> None:
    check_thresholds(threshold=options.threshold, nms=options.nms)
    if path.suffix != ".onnx" and replace(options, names=None) != ExportOptions():
        raise DarknetError(f"{path}: every option but the names is for ONNX")
    if options.precision not in ("fp32", "fp16", "int8"):
        raise DarknetError(f"precision is fp32, fp16 or int8, not {options.precision}")
    if options.batch is not None and options.batch < 1:
        raise DarknetError(f"batch must be 1 or more, not {options.batch}")
    if options.calibration is not None and options.precision != "int8":
        raise DarknetError("calibration is for precision int8")
    if not options.end_to_end and (options.threshold, options.nms) != (ExportOptions.threshold, ExportOptions.nms):
        raise DarknetError("threshold and nms are for an end-to-end export; other exports give every box")
    if options.end_to_end and (options.raw or (options.batch or 1) > 1):
        raise DarknetError("an end-to-end export takes one picture and decodes it, so it excludes raw and batch")
    if options.end_to_end and (not network.heads or network.states or any(head.tree for head in network.heads)):
        raise DarknetError("an end-to-end export needs a detector, without recurrent sections or a word tree")
    if path.suffix == ".onnx" and 4 * network.floats_in_file > _LARGEST_ONNX_BYTES:
        raise DarknetError(f"{network.cfg.path} has more weights than the 2 GiB that one ONNX file holds")


def _check_outputs(model: Model, written: Written, options: ExportOptions) -> float:
    network = model.network
    shape = network.shapes(options.size or _small_size(network))[network.input][1:]
    generator = np.random.default_rng(0)
    inputs = [generator.random((options.batch or 1, *shape), np.float32) for _ in range(2 if network.states else 1)]
    raw = options.raw and bool(network.heads)
    reference = in_torch(lambda: Darknet(model), raw=raw)
    found, expected = written.outputs(inputs), reference.outputs(inputs)
    if not all(np.isfinite(ours[np.isfinite(theirs)]).all() for ours, theirs in zip(found, expected, strict=True)):
        raise DarknetError(f"the {options.precision} export gives values that are not finite; nothing was written")
    if options.precision == "fp16":  # ONNX Runtime computes in float32 on a CPU, and would not overflow here.
        for index, output in reference.layers(inputs).items():
            if not network.layers[index].head and np.abs(output).max() > np.finfo(np.float16).max:
                raise DarknetError(
                    f"{network.layers[index]} gives values that are not finite in fp16; nothing was written"
                )
    largest = max(map(difference, found, expected))
    if largest > TOLERANCE and _is_exact(network, options):
        # Some weights magnify rounding so much that float32 is no closer to the true result than that.
        precise = in_torch(lambda: Darknet(model).double(), raw=raw).outputs([x.astype(np.float64) for x in inputs])
        if largest > _ROUNDING_MARGIN * max(map(difference, precise, expected)):
            ours, theirs = written.layers(inputs), reference.layers(inputs)
            differing = (i for i in sorted(ours.keys() & theirs.keys()) if difference(ours[i], theirs[i]) > TOLERANCE)
            raise DarknetError(
                f"the export differs from the ModuleList by {largest:.1e}, "
                f"first in {network.layers[next(differing, -1)]}; nothing was written"
            )
    return largest


def _check_detections(model: Model, written: Written, options: ExportOptions) -> float:
    """On a picture of coloured blocks. The graph inside is checked on its own, since it may show nothing."""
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
    if largest > TOLERANCE and _is_exact(model.network, options):
        raise DarknetError(
            f"the export's detections differ from the ModuleList's by {largest:.1e}; nothing was written"
        )
    return largest


def difference(found: Array, expected: Array) -> float:
    """The largest error, relative to the value or, if that is smaller, to the root mean square."""
    if found.shape != expected.shape:
        return np.inf
    parts = [(found, expected, 1e-12)]
    if found.ndim == 3:  # Boxes and probabilities have scales of their own.
        parts = [(found[..., :4], expected[..., :4], 1e-12), (found[..., 4:], expected[..., 4:], 1)]
    errors = [0.0]
    for ours, theirs, floor in parts:
        ours, theirs = ours[np.isfinite(theirs)], theirs[np.isfinite(theirs)].astype(np.float64)
        if theirs.size:
            scale = np.maximum(np.abs(theirs), max(np.sqrt(np.mean(theirs**2)), floor))
            errors.append(float(np.nan_to_num(np.abs(ours - theirs) / scale, nan=np.inf).max()))
    return max(errors)


def _small_size(network: Network) -> Size:
    """Where the size is free, one that is quick to run: the largest cfgs take minutes at their own."""
    width, height = network.size
    for divisor in range(min(width, height) // _SMALL_SIDE * network.takes_other_sizes, 1, -1):
        with suppress(ShapeError):
            network.shapes(size := (width // divisor, height // divisor))
            return size
    return network.size


def _is_exact(network: Network, options: ExportOptions) -> bool:
    """A binarised layer turns rounding into differences of any size."""
    binarised = any(value.op == ops.Math("step") for layer in network.layers for value in layer.values)
    return options.precision == "fp32" and not binarised
