"""The plain ModuleList as an engine."""

import threading
from contextlib import nullcontext

import torch

from darknet_py.engines.base import Engine, State
from darknet_py.graph import Array
from darknet_py.nn import Darknet


class TorchEngine(Engine):
    name = "torch"
    batch_size = 8

    def __init__(self, module: Darknet, threads: int | None) -> None:
        if threads:
            torch.set_num_threads(threads)
        self.threads = torch.get_num_threads()
        self._module = module.to("cpu", torch.float32).eval()
        self._memories = module.memories()
        self._lock = threading.Lock() if self._memories else nullcontext()

    def forward(self, x: Array, state: State | None = None) -> tuple[list[Array], State]:
        with self._lock, torch.inference_mode():
            for index, memory in enumerate(self._memories):
                memory.state = torch.from_numpy(state[index]) if state else None
            outputs = self._module(torch.from_numpy(x), raw=True)
            after = [memory.state.numpy() for memory in self._memories if memory.state is not None]
        return [output.numpy() for output in outputs], after
