"""Which engine runs a model, and where. Each is imported only when chosen, since imports are most of a short run."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING

from darknet_py.engines.base import Engine, Frozen, Settings
from darknet_py.graph import Value
from darknet_py.model import Model
from darknet_py.model.summary import flops
from darknet_py.network import Network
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

# A job repays the GPU if the CPU would need longer than it takes to import torch and start the card.
_GPU_START_SECONDS = 10
_FLOPS_PER_THREAD = 100e9
_PICTURES_IF_UNKNOWN = 2000
_GPU_SPARE_BYTES = 1 << 30
_LOST_ENGINES: list[Engine] = []


def start_engine(
    model: Model, size: Size, settings: Settings, module: Darknet | None = None, outputs: Sequence[Value] | None = None
) -> Engine:
    """`module` is the one that `model` is a snapshot of, if any. The engine may change it.

    `outputs` take the place of the network's raw outputs, in any engine but `torch`.
    """
    settings = settings_for_job(model.network, size, settings, pictures=None)
    engine, threads = settings.engine, settings.threads or allowed_cores()
    if engine == "auto" and settings.device != "cpu":
        engine = "device"
    if engine not in ("device", "torch") and settings.device != "cpu":
        raise DarknetError(f"engine {engine} runs only on the CPU, not on {settings.device}")
    if settings.precision == "fp16" and engine != "device":
        raise DarknetError("precision fp16 is for a GPU; give device cuda")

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
            return TunedEngine(graph, threads)

    from darknet_py.engines.onnx_runtime import OnnxEngine

    return OnnxEngine(graph, threads, quick_start=engine == "quick")


def settings_for_job(network: Network, size: Size, settings: Settings, pictures: int | None) -> Settings:
    """`settings`, checked, with the device `auto` resolved. A few pictures get the engine that starts soonest."""
    for name, choices in (("engine", ENGINES), ("precision", ("fp32", "fp16"))):
        if (value := getattr(settings, name)) not in choices:
            raise DarknetError(f"{name}={value} is unknown. {suggestion(str(value), choices)}")
    if settings.threads is not None and not 1 <= settings.threads <= _MOST_THREADS:
        raise DarknetError(f"threads must be from 1 to {_MOST_THREADS}, not {settings.threads}")
    shapes = network.shapes(size)

    if settings.device == "auto":
        work = sum(flops(value, shapes) for value in shapes) * (_PICTURES_IF_UNKNOWN if pictures is None else pictures)
        is_long = work / _FLOPS_PER_THREAD / (settings.threads or allowed_cores()) > _GPU_START_SECONDS
        wants_gpu = settings.engine == "device" or (
            settings.engine == "auto" and (is_long or settings.precision == "fp16")
        )
        settings = replace(settings, device=gpu_with_room(network) if wants_gpu else "cpu")
    is_short = pictures is not None and pictures <= _FEW_PICTURES
    return (
        replace(settings, engine="quick")
        if is_short and (settings.engine, settings.device) == ("auto", "cpu")
        else settings
    )


def keep_lost(engine: Engine) -> bool:
    """Whether it `is_lost`. If so it is kept for good, since even freeing it would wait for the parent's GPU."""
    if engine.is_lost:
        _LOST_ENGINES.append(engine)
    return engine.is_lost


def numbered_device(index: int) -> str:
    """For Darknet's `-i` and `set_gpu`. As in a Darknet built without CUDA, they mean nothing without a GPU."""
    return "cpu" if index < 0 else f"cuda:{index}" if index and has_gpu_driver() else "auto"


def has_gpu_driver() -> bool:
    """Without importing torch, which takes seconds."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def gpu_with_room(network: Network) -> str:
    """The name of a working GPU with enough free memory for the network, or else "cpu"."""
    if not has_gpu_driver() or not find_spec("torch"):
        return "cpu"
    from darknet_py.engines.pytorch import torch_device

    return str(torch_device("auto", free_bytes=4 * network.floats_in_file + _GPU_SPARE_BYTES))
