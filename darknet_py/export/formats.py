"""The export targets, by the suffix of their output."""

import runpy
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from darknet_py.export.comparison import Written, difference, in_torch
from darknet_py.export.mobile_targets import NCNN_TARGET, TFLITE_TARGET
from darknet_py.export.onnx_target import ONNX_TARGET
from darknet_py.export.options import ExportOptions
from darknet_py.export.standalone import standalone_source
from darknet_py.export.target import Target
from darknet_py.model import Model, open_model
from darknet_py.model.to_darknet import is_port, to_darknet
from darknet_py.nn import Darknet
from darknet_py.support.errors import DarknetError, DarknetWarning
from darknet_py.support.writing import (
    BUNDLE,
    CFG,
    PYTORCH_SOURCE,
    WEIGHTS,
)
from darknet_py.weights.bundle import write_bundle
from darknet_py.weights.file import write_weights


def _write_bundle(model: Model, path: Path, options: ExportOptions) -> None:
    write_bundle(path, model.network, model.arrays, model.header, model.names)


def _open_bundle(model: Model, path: Path, options: ExportOptions) -> Written:
    return in_torch(lambda: Darknet(open_model(path)))


def _write_pytorch(model: Model, path: Path, options: ExportOptions) -> None:
    source, constants = standalone_source(model)
    path.write_text(source, encoding="utf-8")
    write_bundle(
        path.with_suffix(".safetensors"), model.network, {**model.arrays, **constants}, model.header, model.names
    )


def _open_pytorch(model: Model, path: Path, options: ExportOptions) -> Written:
    return in_torch(lambda: runpy.run_path(str(path))["load"]())


def _as_darknets(model: Model) -> Model:
    if not is_port(model.network):
        return model
    converted, inexact = to_darknet(model)
    if inexact:
        x = [np.random.default_rng(0).random(model.network.input.shape, np.float32)]
        (found,), (expected,) = (in_torch(partial(Darknet, each)).outputs(x) for each in (converted, model))
        raise DarknetError(
            f"Darknet lacks the activation of {inexact[0]}, and of {len(inexact) - 1} more. With its nearest one, the "
            f"outputs would differ by {difference(found, expected):.1e} of their size. Export to another format"
        )
    return converted


def _write_darknet(model: Model, path: Path, options: ExportOptions) -> None:
    model = _as_darknets(model)
    network = model.network
    path.with_suffix(".cfg").write_bytes(network.cfg.text.encode("utf-8", "surrogateescape"))
    write_weights(path.with_suffix(".weights"), model.header, network.stored, model.arrays)
    for name, text in network.cfg.attachments.items():
        path.with_name(Path(name).name).write_text(text, encoding="utf-8")
    if model.names:
        path.with_suffix(".names").write_text("".join(f"{name}\n" for name in model.names), encoding="utf-8")


def _open_darknet(model: Model, path: Path, options: ExportOptions) -> Written:
    def reopen() -> Darknet:
        with warnings.catch_warnings(action="ignore", category=DarknetWarning):  # The original has had them.
            files = path.with_suffix(".cfg"), path.with_suffix(".weights")
            return Darknet(open_model(*files, dialect=None if is_port(model.network) else model.network.dialect))

    return in_torch(reopen)


_DARKNET_TARGET = Target(kind=CFG, write=_write_darknet, open=_open_darknet, optional_suffixes=(".names",))
TARGETS = {
    ".onnx": ONNX_TARGET,
    ".tflite": TFLITE_TARGET,
    ".param": NCNN_TARGET,
    ".safetensors": Target(kind=BUNDLE, write=_write_bundle, open=_open_bundle),
    ".py": Target(kind=PYTORCH_SOURCE, write=_write_pytorch, open=_open_pytorch),
    ".cfg": _DARKNET_TARGET,
    ".weights": replace(_DARKNET_TARGET, kind=WEIGHTS),
}
