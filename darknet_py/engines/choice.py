"""Which engine runs a model, and where. Each is imported only when chosen, since imports are most of a short run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from darknet_py.engines.base import Engine, Frozen, Settings
from darknet_py.graph import Value
from darknet_py.model import Model
from darknet_py.model.exported import ExportedModel
from darknet_py.pictures.resize import Size
from darknet_py.support.cores import allowed_cores
from darknet_py.support.errors import DarknetError
from darknet_py.support.extras import needing_torch
from darknet_py.support.spelling import suggestion

if TYPE_CHECKING:
    from darknet_py.nn import Darknet

ENGINES = ("auto", "tuned", "onnx", "quick", "device", "torch")
_FEW_PICTURES = 8
_MOST_THREADS = 1024


def start_engine(
    model: Model, size: Size, settings: Settings, module: Darknet | None = None, outputs: Sequence[Value] | None = None
) -> Engine:
    """`module` is the one that `model` is a snapshot of, if any. The engine may change it.

    `outputs` take the place of the network's raw outputs, in any engine but `torch`.
    """
    _check(settings)
    model.network.shapes(size)
    if isinstance(model, ExportedModel):
        return _start_export(model, settings)
    if settings.device == "auto":  # The GPU engine has not been measured on a GPU, so it must be asked for.
        settings = replace(settings, device="cpu")
    engine, threads = settings.engine, settings.threads or allowed_cores()
    if engine == "auto" and settings.device != "cpu":
        engine = "device"
    if engine not in ("device", "torch") and settings.device != "cpu":
        raise DarknetError(f"engine {engine} runs only on the CPU, not on {settings.device}")
    if settings.precision == "fp16" and engine != "device":
        raise DarknetError("precision fp16 is for a GPU; give device cuda")
    if settings.precision == "int16" and engine not in ("auto", "tuned"):
        raise DarknetError(f"precision int16 is for the tuned engine on the CPU, not for engine {engine}")

    if engine in ("device", "torch"):
        with needing_torch():
            from darknet_py.engines.device import DeviceEngine
            from darknet_py.engines.pytorch import TorchEngine, torch_device
            from darknet_py.nn import Darknet

        device = torch_device(settings.device)
        if engine == "torch":
            return TorchEngine(Darknet(model) if module is None else module, device, settings.threads)
        return DeviceEngine(model, size, device, settings.precision == "fp16", threads, outputs)

    graph = Frozen.of(model, size, outputs)
    if engine in ("tuned", "auto"):
        from darknet_py.engines.cpu import TunedEngine, beats_onnx_runtime

        if engine == "tuned" or beats_onnx_runtime(graph):
            return TunedEngine(graph, threads, int16=settings.precision == "int16")

    from darknet_py.engines.onnx_runtime import OnnxEngine

    return OnnxEngine(graph, threads, quick_start=engine == "quick")


def engine_for_job(pictures: int | None, requested: str = "auto", device: str = "auto", precision: str = "fp32") -> str:
    """For a caller that knows how many pictures there are: a few get the engine that starts soonest."""
    is_short = pictures is not None and pictures <= _FEW_PICTURES
    is_open = requested == "auto" and device in ("auto", "cpu") and precision == "fp32"
    return "quick" if is_short and is_open else requested


def _start_export(model: ExportedModel, settings: Settings) -> Engine:
    from darknet_py.engines.exported import ExportEngine

    if (
        settings.engine not in ("auto", "quick")
        or settings.device not in ("auto", "cpu")
        or settings.precision != "fp32"
    ):
        raise DarknetError(
            f"{model.weights_path} runs as it was exported, on the CPU; leave out engine, device and precision"
        )
    return ExportEngine(model, settings.threads or allowed_cores())


def _check(settings: Settings) -> None:
    for name, choices in (("engine", ENGINES), ("precision", ("fp32", "fp16", "int16"))):
        if (value := getattr(settings, name)) not in choices:
            raise DarknetError(f"{name}={value} is unknown. {suggestion(str(value), choices)}")
    if settings.threads is not None and not 1 <= settings.threads <= _MOST_THREADS:
        raise DarknetError(f"threads must be from 1 to {_MOST_THREADS}, not {settings.threads}")
