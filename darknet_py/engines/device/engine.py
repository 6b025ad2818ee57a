"""Feeding the device: batches, CUDA graphs, and the copies in and out."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from darknet_py.engines.base import Engine, Frozen, State, Survivors, split_state
from darknet_py.engines.device.capture import Recorder
from darknet_py.engines.device.steps import resize, select
from darknet_py.engines.device.torch_graph import TorchGraph
from darknet_py.engines.pytorch import full_precision
from darknet_py.graph import Value, blank, placeholder
from darknet_py.model import Model
from darknet_py.pictures.resize import Fit, Size
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError

Replay = Callable[[], Tensor]


class _Request(NamedTuple):
    pixels: Tensor
    fit: Fit
    settings: list[float]
    answer: Future[Survivors | None]


class DeviceEngine(Engine):
    """Pictures from all calling threads share batches: whoever gets the device next takes along all that wait."""

    name = "device"
    batch_size = 32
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
        network, graph = model.network, Frozen.of(model, size, outputs)
        self.network = TorchGraph(graph.inputs, graph.outputs, device, self._dtype)
        self._shapes = [value.shape[1:] for value in graph.inputs]
        self._heads = network.heads
        self.finds_boxes = bool(self._heads) and not (graph.states or any(head.tree for head in self._heads))
        self._raw_shapes = [value.shape for value in graph.outputs]
        self._width = 5 + network.classes
        self._lock = threading.Lock()
        self._recorder = Recorder(device)
        self._waiting = deque[_Request]()
        self._prepared: dict[int, tuple[Tensor, Tensor, Replay]] = {}

    def forward(self, x: Array, state: State | None = None) -> tuple[list[Array], State]:
        with self._on_device():
            return self._forward(torch.tensor(x, device=self._device), state)

    def infer(
        self, pictures: Sequence[Array], fits: Sequence[Fit], state: State | None = None, callers: int = 1
    ) -> tuple[list[Array], State]:
        with self._on_device():
            x = torch.empty(len(pictures), *self._shapes[0], device=self._device)
            for pixels, fit, out in zip(pictures, fits, x, strict=True):
                resize(self._upload(pixels), fit, out)
            return self._forward(x, state)

    def find_boxes(
        self, pictures: Sequence[Array], fits: Sequence[Fit], threshold: float, nms: float
    ) -> list[Survivors | None]:
        if not self.finds_boxes:
            return super().find_boxes(pictures, fits, threshold, nms)
        requests = [
            _Request(
                self._upload(pixels), fit, [threshold, nms, *np.concatenate(fit.fraction_terms).tolist()], Future()
            )
            for pixels, fit in zip(pictures, fits, strict=True)
        ]
        self._waiting.extend(requests)
        with self._on_device():
            while not all(request.answer.done() for request in requests):
                batch = [self._waiting.popleft() for _ in range(min(self.batch_size, len(self._waiting)))]
                try:
                    self._serve(batch)
                except BaseException as error:  # Other threads wait for some of these.
                    for request in batch:
                        if not request.answer.done():
                            request.answer.set_exception(error)
                    raise
        return [request.answer.result() for request in requests]

    def _serve(self, batch: list[_Request]) -> None:
        try:
            x, settings, replay = self._prepare(1 << (len(batch) - 1).bit_length())
            for request, out in zip(batch, x, strict=False):
                resize(request.pixels, request.fit, out)
            settings[: len(batch)] = torch.tensor([request.settings for request in batch])
            results = replay()[: len(batch)].cpu().numpy()
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise DarknetError(f"{self._device} has too little free memory for one picture") from None
            self._prepared.clear()
            self._recorder.forget()
            self.batch_size = 1 << (len(batch) - 1).bit_length() - 1
            self._waiting.extendleft(reversed(batch))
            return
        for request, rows in zip(batch, results, strict=True):
            kept = rows[rows[:, 4] > 0]
            request.answer.set_result(
                Survivors(kept[:, :4], kept[:, 4], kept[:, 5].astype(np.int64)) if rows[0, 6] else None
            )

    def _prepare(self, batch: int) -> tuple[Tensor, Tensor, Replay]:
        """Buffers for the input and the settings, and what computes the result from them."""
        if batch not in self._prepared:
            x = torch.zeros(batch, *self._shapes[0], device=self._device).to(memory_format=torch.channels_last)
            settings = torch.ones(batch, 10, device=self._device)
            work = partial(self.whole_pass, x, settings)
            if self._device.type == "cuda":
                work()  # cuDNN picks its algorithms, which it cannot do during a capture.
                torch.cuda.current_stream(self._device).synchronize()
            self._prepared[batch] = x, settings, self._recorder.record(work)
        return self._prepared[batch]

    def whole_pass(self, x: Tensor, settings: Tensor) -> Tensor:
        """From a batch of inputs to what `select` gives. A picture with outputs that are not finite is incomplete."""
        raw = [output.float() for output in self.network(x.to(self._dtype))]
        rows = torch.cat([torch.nn.functional.pad(r, (0, self._width - r.shape[2])) for r in self._decode(*raw)], dim=1)
        gated = all(head.objectness_bounds_scores for head in self._heads)
        result = select(rows, settings, gated, self._heads[-1].distance_power)
        result[..., 6] *= torch.stack([output.flatten(1).isfinite().all(dim=1) for output in raw]).all(dim=0)[:, None]
        return result

    @cached_property
    def _decode(self) -> TorchGraph:
        raw, image = list(map(placeholder, self._raw_shapes)), blank((1, *self._shapes[0]))
        rows = [h.decode(h.slots(x), h.place(blank(x.shape), image)) for h, x in zip(self._heads, raw, strict=True)]
        return TorchGraph(raw, rows, self._device, torch.float32)

    def _forward(self, x: Tensor, state: State | None) -> tuple[list[Array], State]:
        before = map(torch.from_numpy, state) if state else (torch.zeros(len(x), *shape) for shape in self._shapes[1:])
        inputs = [part.to(self._device, self._dtype, memory_format=torch.channels_last) for part in (x, *before)]
        outputs = [output.float().cpu().numpy() for output in self.network(*inputs)]
        if self._dtype == torch.float16 and not all(np.isfinite(output).all() for output in outputs):
            raise DarknetError("this model overflows in fp16; use precision fp32")
        return split_state(outputs, len(inputs) - 1)

    def _upload(self, pixels: Array | Tensor) -> Tensor:
        if isinstance(pixels, Tensor):
            return pixels.to(self._device)
        staged = torch.empty(pixels.shape, dtype=torch.uint8, pin_memory=self._device.type == "cuda")
        staged.numpy()[...] = pixels
        return staged.to(self._device, non_blocking=True)

    @contextmanager
    def _on_device(self) -> Iterator[None]:
        with self._lock, torch.inference_mode(), full_precision(self._device), ExitStack() as cuda:
            if self._device.type == "cuda":
                cuda.enter_context(torch.cuda.device(self._device))
            yield
