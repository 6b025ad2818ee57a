"""Feeding the device: batches, CUDA graphs, and the copies in and out."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib.util import find_spec
from math import prod
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from darknet_py.engines.base import Engine, Frozen, State, Survivors, join_batch, split_state
from darknet_py.engines.device.batching import Batcher
from darknet_py.engines.device.capture import Recorder
from darknet_py.engines.device.pictures import Uploader, resize
from darknet_py.engines.device.torch_graph import TorchGraph
from darknet_py.engines.pytorch import full_precision
from darknet_py.graph import Value, walk
from darknet_py.model import Model
from darknet_py.pictures.resize import Fit, Size
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError, ShapeError, is_out_of_memory, warn

T = TypeVar("T")

_LARGEST_BATCH = 32
# The kernels index a batch's map with 32 bits, and padding may widen it.
_MOST_ELEMENTS = 1 << 30


class _Request(NamedTuple):
    """`load` fills the network's input. No `state` means zeros."""

    load: Callable[[Tensor], object]
    state: Sequence[Tensor] = ()
    fit: Any = None


class _Pass(NamedTuple):
    """The network at one batch size. `slots` has, for each item of the batch, its place in each input."""

    slots: list[tuple[Tensor, ...]]
    replay: Callable[[], list[Tensor]]


class DeviceEngine(Engine):
    """Pictures from all calling threads share batches, whose sizes are powers of two up to `largest_batch`."""

    name = "device"
    batch_size = 8
    takes_tensors = True

    def __init__(
        self,
        model: Model,
        size: Size,
        device: torch.device,
        half: bool,
        threads: int,
        outputs: Sequence[Value] | None = None,
    ) -> None:
        self.threads, self._device, self._dtype = threads, device, torch.float16 if half else torch.float32
        graph = Frozen.of(model, size, outputs)
        self._shapes = [value.shape[1:] for value in graph.inputs]
        largest_map = max(prod(value.shape) for value in walk(graph.outputs) if not value.is_constant)
        self.largest_batch = min(_LARGEST_BATCH, 1 << max(1, _MOST_ELEMENTS // largest_map).bit_length() - 1)
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None  # type: ignore[no-untyped-call]
        self._process = os.getpid()
        self._recorder, self._upload = Recorder(device), Uploader(device)
        self._batcher = Batcher[object, _Request, Any]()
        self._passes: dict[int, _Pass] = {}
        with self._on_device():
            self._load_network(model, graph, size)

    @property
    def is_lost(self) -> bool:
        return self._stream is not None and self._process != os.getpid()

    def forward(self, x: Array, state: State | None = None) -> tuple[list[Array], State]:
        if x.shape[1:] != self._shapes[0]:
            raise ShapeError(f"the engine takes inputs of shape {self._shapes[0]}, not {x.shape[1:]}")
        with self._on_device():
            return self._raw_outputs([partial(_copy, item) for item in self._upload.array(x)], state)

    def infer(
        self, pictures: Sequence[Array], fits: Sequence[Fit], state: State | None = None, callers: int = 1
    ) -> tuple[list[Array], State]:
        with self._on_device():
            return self._raw_outputs(list(map(self._loader, pictures, fits)), state)

    def find_boxes(
        self, pictures: Sequence[Array], fits: Sequence[Fit], threshold: float, nms: float
    ) -> list[Survivors | None]:
        if (finder := self._finder) is None:
            return super().find_boxes(pictures, fits, threshold, nms)

        def finish(raw: list[Tensor], batch: list[_Request]) -> list[Survivors | None]:
            return finder(raw, [request.fit for request in batch], threshold, nms)

        with self._on_device():
            requests = [
                _Request(self._loader(pixels, fit), fit=fit) for pixels, fit in zip(pictures, fits, strict=True)
            ]
            return self._batcher((threshold, nms), requests, partial(self._serve, finish))

    def _load_network(self, model: Model, graph: Frozen, size: Size) -> None:
        self.network: Callable[..., list[Tensor]]
        self._compile: Callable[..., None] | None = None
        self._resize, self._finder = resize, None
        if not has_triton(self._device):
            self.network = TorchGraph(graph.inputs, graph.outputs, self._device, self._dtype)
            return

        from darknet_py.engines.device import fused

        self.network = fused.FusedGraph(graph.inputs, graph.outputs, self._dtype, self._recorder)
        self._compile, self._resize = self.network.compile, fused.resize
        shapes = model.network.shapes(size)
        heads = [
            (layer.head, shapes[layer.head_input]) for layer in model.network.layers if layer.head and layer.head_input
        ]
        if not graph.states and fused.can_decode(heads):
            self._finder = fused.BoxFinder(heads, size, self.largest_batch, self._device)

    def _loader(self, pixels: Array, fit: Fit) -> Callable[[Tensor], None]:
        return partial(self._resize, self._upload.picture(pixels, fit))

    def _raw_outputs(
        self, loaders: Sequence[Callable[[Tensor], object]], state: State | None
    ) -> tuple[list[Array], State]:
        before = [self._upload.array(part) for part in state or ()]
        requests = [_Request(load, [part[index] for part in before]) for index, load in enumerate(loaders)]
        items = self._batcher(None, requests, partial(self._serve, _download))
        outputs = join_batch(items)
        if self._dtype == torch.float16 and not all(np.isfinite(output).all() for output in outputs):
            raise DarknetError("this model overflows in fp16; use precision fp32")
        return split_state(outputs, len(self._shapes) - 1)

    def _serve(self, finish: Callable[[list[Tensor], list[_Request]], list[T]], waiting: list[_Request]) -> list[T]:
        """The answers to the first requests. If memory runs out, there are none, and batches are halved."""
        size = min(self.largest_batch, 1 << (len(waiting) - 1).bit_length())
        try:
            if size not in self._passes:
                self._passes[size] = self._prepare(size)
            for request, (x, *states) in zip(waiting, self._passes[size].slots, strict=False):
                request.load(x)
                for index, state in enumerate(states):
                    state[...] = request.state[index] if request.state else 0
            return finish(self._passes[size].replay(), waiting[:size])
        except RuntimeError as error:
            if size == 1 or not is_out_of_memory(error):
                raise
        self.largest_batch = size // 2
        self._passes.clear()
        self._recorder.forget()
        return []

    def _prepare(self, size: int) -> _Pass:
        inputs = [
            torch.zeros(size, height, width, channels, dtype=self._dtype, device=self._device).permute(0, 3, 1, 2)
            for channels, height, width in self._shapes
        ]

        def work() -> list[Tensor]:
            with full_precision(self._device):
                return self.network(*inputs)

        if self._device.type == "cuda":
            if self._compile:
                self._compile(*inputs)
            work()
            self._recorder.release_memory()
        return _Pass(list(zip(*inputs, strict=True)), self._recorder.record(work))

    @contextmanager
    def _on_device(self) -> Iterator[None]:
        """All work goes to the engine's own stream, which keeps it in order whichever thread it comes from."""
        try:
            with torch.inference_mode(), torch.cuda.stream(self._stream) if self._stream else nullcontext():
                yield
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise DarknetError(f"{self._device} has too little free memory for this model and one picture") from None


def has_triton(device: torch.device) -> bool:
    """Triton needs an Ampere card or a later one, and a C compiler with Python's headers."""
    if device.type != "cuda" or torch.version.hip or not find_spec("triton"):
        return False
    if torch.cuda.get_device_capability(device) < (8, 0):
        return False
    import triton

    try:
        triton.runtime.driver.active.get_current_target()
    except Exception as error:  # Its type depends on the tool that is missing.
        warn(f"the GPU runs slower than it could, because Triton cannot compile here: {error}")
        return False
    return True


def _copy(source: Tensor, target: Tensor) -> None:
    target.copy_(source)


def _download(outputs: list[Tensor], batch: list[_Request]) -> list[list[Array]]:
    arrays = [output[: len(batch)].float().to("cpu", copy=True).numpy() for output in outputs]
    return [[array[index : index + 1] for array in arrays] for index in range(len(batch))]
