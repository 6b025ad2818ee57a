"""The plain ModuleList as an engine."""

import re
import threading
from contextlib import nullcontext

import torch

from darknet_py.engines.base import Engine, State
from darknet_py.errors import DarknetError
from darknet_py.graph import Array
from darknet_py.nn import Darknet


def torch_device(name: str) -> torch.device:
    """`name` is auto, cpu, cuda or cuda:N."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,2})?", name):
        raise DarknetError(f"device is auto, cpu, cuda or cuda:N, not {name}")
    device = torch.device(name.replace("auto", "cuda" if torch.cuda.is_available() else "cpu"))
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        cause = (
            f"torch sees {torch.cuda.device_count()} GPUs" if torch.version.cuda else "this torch is built without CUDA"
        )
        raise DarknetError(f"device {name} is not there: {cause}. Use device cpu")
    return device


class TorchEngine(Engine):
    name = "torch"
    batch_size = 8

    def __init__(self, module: Darknet, device: torch.device, threads: int | None) -> None:
        if threads:
            torch.set_num_threads(threads)
        self.threads = torch.get_num_threads()
        self._module = module.to(device, torch.float32).eval()
        self._device = device
        self._memories = module.memories()
        self._lock = threading.Lock() if self._memories else nullcontext()

    def forward(self, x: Array, state: State | None = None) -> tuple[list[Array], State]:
        without_tf32 = torch.backends.cudnn.flags(enabled=True, allow_tf32=False)  # It keeps only ten bits.
        with self._lock, torch.inference_mode(), without_tf32 if self._device.type == "cuda" else nullcontext():
            for index, memory in enumerate(self._memories):
                memory.state = torch.from_numpy(state[index]) if state else None
            outputs = self._module(torch.tensor(x, device=self._device), raw=bool(self._module.heads))
            outputs = outputs if self._module.heads else [outputs]
            after = [memory.state.cpu().numpy() for memory in self._memories if memory.state is not None]
        return [output.cpu().numpy() for output in outputs], after
