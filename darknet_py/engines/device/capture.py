"""CUDA graphs, which launch all the kernels of a pass with one call."""

import threading
from collections.abc import Callable
from functools import cache
from typing import TypeVar

import torch

T = TypeVar("T")

# torch allows one capture at a time in a process.
_CAPTURING = threading.Lock()


class Recorder:
    """Its graphs share their memory, so a replay may overwrite the results of any other."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._latest: torch.cuda.CUDAGraph | None = None  # A pool lives only while one of its graphs does.

    def record(self, work: Callable[[], T]) -> Callable[[], T]:
        """`work` must have run once already, since compiling and loading kernels cannot be recorded."""
        if self.device.type != "cuda":
            return work
        graph = torch.cuda.CUDAGraph()
        # `torch.cuda.graph` would wait for the whole card, and forbid the host program's calls in the meantime.
        with _CAPTURING, torch.cuda.stream(_capture_stream(self.device)):
            graph.capture_begin(self._latest.pool() if self._latest else None, capture_error_mode="relaxed")
            try:
                result = work()
            finally:
                graph.capture_end()
        self._latest = graph

        def replay() -> T:
            graph.replay()
            return result

        return replay

    def forget(self) -> None:
        self._latest = None


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    # torch deals out 32 streams of each priority in turn. With another priority, this is never an engine's stream.
    return torch.cuda.Stream(device, priority=-1)  # type: ignore[no-untyped-call]
