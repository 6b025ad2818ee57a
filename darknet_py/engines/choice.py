"""Which engine runs a model. Each is imported only when chosen, since imports are most of a short run."""

from __future__ import annotations

from typing import TYPE_CHECKING

from darknet_py.cfg import suggestion
from darknet_py.engines.base import Engine, Frozen, Settings, allowed_cores
from darknet_py.errors import DarknetError
from darknet_py.model import Model
from darknet_py.resize import Size

if TYPE_CHECKING:
    from darknet_py.nn import Darknet

ENGINES = ("auto", "tuned", "onnx", "quick", "device", "torch")
_FEW_PICTURES = 8
_MOST_THREADS = 1024


def start_engine(model: Model, size: Size, settings: Settings, module: Darknet | None = None) -> Engine:
    """`module` is the one that `model` is a snapshot of, if any. The engine may change it."""
    for name, choices in (("engine", ENGINES), ("precision", ("fp32", "fp16"))):
        if (value := getattr(settings, name)) not in choices:
            raise DarknetError(f"{name}={value} is unknown. {suggestion(str(value), choices)}")
    if settings.threads is not None and not 1 <= settings.threads <= _MOST_THREADS:
        raise DarknetError(f"threads must be from 1 to {_MOST_THREADS}, not {settings.threads}")
    model.network.shapes(size)

    # The GPU engine has not been measured on a GPU, so only an explicit device selects it.
    device = "cpu" if settings.device == "auto" else settings.device
    engine = "device" if settings.engine == "auto" and device != "cpu" else settings.engine
    if engine not in ("device", "torch") and device != "cpu":
        raise DarknetError(f"engine {engine} runs only on the CPU, not on {device}")
    if settings.precision == "fp16" and engine != "device":
        raise DarknetError("precision fp16 is for a GPU; give device cuda")

    if engine in ("device", "torch"):
        from darknet_py.engines.device import DeviceEngine
        from darknet_py.engines.pytorch import TorchEngine, torch_device
        from darknet_py.nn import Darknet

        if engine == "torch":
            return TorchEngine(Darknet(model) if module is None else module, torch_device(device), settings.threads)
        half, threads = settings.precision == "fp16", settings.threads or allowed_cores()
        return DeviceEngine(model, size, torch_device(device), half, threads)

    graph, threads = Frozen.of(model, size), settings.threads or allowed_cores()
    if settings.engine in ("tuned", "auto"):
        from darknet_py.engines.cpu import TunedEngine, suits

        if settings.engine == "tuned" or suits(graph):
            return TunedEngine(graph, threads)

    from darknet_py.engines.onnx_runtime import OnnxEngine

    return OnnxEngine(graph, threads, quick_start=settings.engine == "quick")


def engine_for_job(requested: str, pictures: int | None) -> str:
    """For a caller that knows how many pictures there are: a few do not repay packing the weights."""
    return "quick" if requested == "auto" and pictures is not None and pictures <= _FEW_PICTURES else requested
