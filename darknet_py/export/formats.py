"""Each format's files, and how its own runtime runs them."""

import re
import runpy
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import torch
from torch import nn

from darknet_py.export.onnx_model import build_onnx
from darknet_py.export.options import ExportOptions
from darknet_py.export.standalone import Standalone
from darknet_py.model import Model, open_model
from darknet_py.network import Network
from darknet_py.nn import Darknet
from darknet_py.onnx_writer.messages import write_model
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetWarning
from darknet_py.weights.bundle import write_bundle
from darknet_py.weights.file import write_weights


class Written(NamedTuple):
    """Both take the inputs of successive calls, start from a fresh state, and return what the last call gives."""

    outputs: Callable[[Sequence[Array]], list[Array]]
    layers: Callable[[Sequence[Array]], dict[int, Array]]


def _onnx(model: Model, path: Path, options: ExportOptions) -> Written:
    network, built = model.network, build_onnx(model, options)
    if options.precision == "int8":
        from darknet_py.export.quantise import quantise

        built = quantise(built, network, options)
    if options.end_to_end:
        from darknet_py.export.end_to_end import add_picture_handling

        add_picture_handling(built, network, options)
    with path.open("wb") as file:
        write_model(built, file)

    def layers(inputs: Sequence[Array]) -> dict[int, Array]:
        probe = build_onnx(model, replace(options, end_to_end=False), network.layers).SerializeToString()
        return dict(enumerate(_run_onnx(probe, network, inputs)))

    return Written(lambda inputs: _run_onnx(path, network, inputs), layers)


def _safetensors(model: Model, path: Path, options: ExportOptions) -> Written:
    write_bundle(path, model.network, model.arrays, model.header, model.names)
    return in_torch(lambda: Darknet(open_model(path)))


def _pytorch(model: Model, path: Path, options: ExportOptions) -> Written:
    standalone = Standalone(Darknet(model))
    path.write_text(standalone.source, encoding="utf-8")
    arrays = {**model.arrays, **standalone.constants}
    write_bundle(path.with_suffix(".safetensors"), model.network, arrays, model.header, model.names)
    return in_torch(lambda: runpy.run_path(str(path))["load"]())


def _darknet(model: Model, path: Path, options: ExportOptions) -> Written:
    network, cfg, weights = model.network, path.with_suffix(".cfg"), path.with_suffix(".weights")
    cfg.write_bytes(network.cfg.text.encode("utf-8", "surrogateescape"))
    write_weights(weights, model.header, network.stored, model.arrays)
    for name, text in network.cfg.attachments.items():
        path.with_name(Path(name).name).write_text(text, encoding="utf-8")
    if model.names:
        path.with_suffix(".names").write_text("".join(f"{name}\n" for name in model.names), encoding="utf-8")

    def reopen() -> Darknet:
        with warnings.catch_warnings(action="ignore", category=DarknetWarning):  # The original has had them.
            return Darknet(open_model(cfg, weights, dialect=network.dialect))

    return in_torch(reopen)


FORMATS = {".onnx": _onnx, ".safetensors": _safetensors, ".py": _pytorch, ".cfg": _darknet, ".weights": _darknet}


def in_torch(load: Callable[[], nn.Module], **options: bool) -> Written:
    def run(module: nn.Module, inputs: Sequence[Array]) -> list[Array]:
        with torch.inference_mode():
            last = [module(torch.from_numpy(x), **options) for x in inputs][-1]
        return [output.detach().numpy() for output in (last if isinstance(last, list) else [last])]

    def layers(inputs: Sequence[Array]) -> dict[int, Array]:
        module, found = load(), dict[int, Array]()

        def record(index: int, layer: nn.Module, arguments: Any, output: torch.Tensor) -> None:
            found[index] = output.detach().numpy()

        for name, layer in module.named_modules():
            if match := re.fullmatch(r"(?:layer|module_list\.)(\d+)", name):
                layer.register_forward_hook(partial(record, int(match[1])))
        run(module, inputs)
        return found

    return Written(lambda inputs: run(load(), inputs), layers)


def _run_onnx(model: Path | bytes, network: Network, inputs: Sequence[Array]) -> list[Array]:
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 3
    # The last level only reorders the weights, which would double the memory.
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    session = onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])
    shapes = network.shapes(inputs[0].shape[:1:-1]) if network.states else {}
    state = [np.zeros((len(inputs[0]), *shapes[value][1:]), np.float32) for value, _ in network.states]
    for x in inputs:
        results = session.run(None, {info.name: a for info, a in zip(session.get_inputs(), [x, *state], strict=True)})
        outputs, state = results[: len(results) - len(state)], results[len(results) - len(state) :]
    return list(outputs)
