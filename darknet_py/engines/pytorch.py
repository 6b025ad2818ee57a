"""The plain ModuleList as an engine, and what all engines on torch need: a working device and full precision."""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from darknet_py.engines.base import Engine, State
from darknet_py.nn import Darknet
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError


def torch_device(name: str) -> torch.device:
    """`name` is auto, cpu, cuda or cuda:N. `auto` is the GPU if a kernel runs on it."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,2})?", name):
        raise DarknetError(f"device is auto, cpu, cuda or cuda:N, not {name}")
    if name.startswith("cuda"):
        return _working_gpu(name)
    if name == "auto":
        with suppress(DarknetError):
            return _working_gpu("cuda")
    return torch.device("cpu")


def _working_gpu(name: str) -> torch.device:
    if (torch.device(name).index or 0) >= (count := torch.cuda.device_count()):
        cause = f"torch sees {count} GPUs" if torch.version.cuda else "this torch is built without CUDA"
        raise DarknetError(f"device {name} is not there: {cause}. Use device cpu")
    try:  # torch also counts cards that it has no kernels for, and cards that are full.
        probe = torch.ones(1, device=name)
        probe.item()
    except RuntimeError as error:
        raise DarknetError(f"device {name} does not work: {str(error).splitlines()[0]}") from error
    return probe.device


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """torch has one setting for the whole program, so it is put back."""
    before = torch.get_num_threads()
    try:
        if count != before:
            torch.set_num_threads(count)
        yield
    finally:
        if count != before:
            torch.set_num_threads(before)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """For this thread, undo the caller's autocast, and cuDNN's default of TF32, which keeps only ten bits."""
    with torch.autocast(device.type, enabled=False), _WithoutTF32() if device.type == "cuda" else nullcontext():
        yield


class _WithoutTF32(TorchFunctionMode):
    """`torch.backends.cudnn` has a switch for this, but it would change the host program's convolutions too."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        replacements: dict[object, Callable[..., Any]] = {
            torch.conv2d: _conv2d,
            torch.conv_transpose2d: _conv_transpose2d,
        }
        return replacements.get(func, func)(*args, **kwargs or {})


def _conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    return _convolution(x, weight, bias, (stride, padding, dilation, 0), groups, transposed=False)


def _conv_transpose2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor:
    return _convolution(x, weight, bias, (stride, padding, dilation, output_padding), groups, transposed=True)


def _convolution(
    x: Tensor, weight: Tensor, bias: Tensor | None, sizes: Sequence[Any], groups: int, transposed: bool
) -> Tensor:
    stride, padding, dilation, output_padding = ((size, size) if isinstance(size, int) else size for size in sizes)
    geometry = stride, padding, dilation, transposed, output_padding, groups
    return torch._convolution(
        x, weight, bias, *geometry, benchmark=False, deterministic=False, cudnn_enabled=True, allow_tf32=False
    )


class TorchEngine(Engine):
    name = "torch"
    batch_size = 8

    def __init__(self, module: Darknet, device: torch.device, threads: int | None) -> None:
        self.threads = threads or torch.get_num_threads()
        self._module = module.to(device, torch.float32).eval()
        self._device = device
        self._memories = module.memories()
        self._lock = threading.Lock()

    def forward(self, x: Array, state: State | None = None) -> tuple[list[Array], State]:
        with self._lock, torch_threads(self.threads), torch.inference_mode(), full_precision(self._device):
            for index, memory in enumerate(self._memories):
                memory.state = torch.from_numpy(state[index]) if state else None
            outputs = self._module(torch.tensor(x, device=self._device), raw=bool(self._module.heads))
            outputs = outputs if self._module.heads else [outputs]
            after = [memory.state.cpu().numpy() for memory in self._memories if memory.state is not None]
        return [output.cpu().numpy() for output in outputs], after
