"""What `Detector` and `Classifier` share: a model, its names and an engine that takes pictures."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeVar, cast

import numpy as np
from PIL import Image

from darknet_py.engines import Settings, start_engine
from darknet_py.engines.base import State
from darknet_py.model import Model
from darknet_py.model.exported import open_runnable
from darknet_py.model.names import Names, class_names
from darknet_py.network import Network
from darknet_py.pictures.images import Source, is_large, is_tensor, read_image, read_pixels, rows_of
from darknet_py.pictures.resize import Fit, Size, as_size
from darknet_py.predict.candidates import CandidateFinder
from darknet_py.sources import Sources, has_members
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError, ImageError, warn
from darknet_py.support.files import StrPath
from darknet_py.support.streaming import overlapped, parallel_map

if TYPE_CHECKING:
    from darknet_py.nn import Darknet

T = TypeVar("T")
OnError = Callable[[DarknetError], None]
_MOST_WORKERS = 8


class FittedPicture(NamedTuple):
    pixels: Array
    fit: Fit


class Inference(NamedTuple):
    """One picture's trip through the network. `raw` holds its outputs, each with a batch of 1."""

    fit: Fit
    raw: list[Array]


class Predictor:
    """It pickles as its settings, and is built again where it is unpickled."""

    def __init__(
        self,
        cfg: StrPath | Darknet | Model,
        weights: StrPath | None,
        names: Names | None,
        size: Size | int | None,
        letterbox: bool | None,
        dialect: str | None,
        settings: Settings,
    ) -> None:
        module = None
        if isinstance(cfg, str | os.PathLike):
            model = open_runnable(cfg, weights, dialect=dialect)
            if model.weights_path is None and model.network.stored:
                raise DarknetError(f"{cfg} needs its weights: {type(self).__name__}(cfg, weights)")
            cfg, weights = _absolute(cfg), weights and _absolute(weights)
        elif weights is not None or dialect is not None:
            raise DarknetError("a loaded model has its weights and dialect already; give them to dn.load")
        elif isinstance(cfg, Model):
            model = cfg
        else:
            cfg = module = cfg.clone()
            model = module.snapshot(check=settings.engine != "torch")
        self.network = model.network
        self._check_purpose(self.network)
        self.names = class_names(model, names)
        self.size = self.network.size if size is None else as_size(size, "size")
        self.rule, self._letterbox = self.network.resize_rule(letterbox), letterbox
        self.engine = start_engine(model, self.size, settings, module)
        self.find_candidates = CandidateFinder(self.network, self.size)
        self._arguments = cfg, weights, self.names, self.size, letterbox, dialect, settings

    def __repr__(self) -> str:
        model, settings = self.network.cfg.path.name, self._arguments[-1]
        return (
            f"<{type(self).__name__} of {model}: {len(self.names)} classes, {self.size[0]}x{self.size[1]} "
            f"by {self.rule}, engine {self.engine.name} in {settings.precision}>"
        )

    def __getstate__(self) -> tuple[Any, ...]:
        return self._arguments

    def __setstate__(self, arguments: tuple[Any, ...]) -> None:
        Predictor.__init__(self, *arguments)

    def _check_purpose(self, network: Network) -> None:
        """Refuse a network of the wrong kind."""

    def _read(self, source: Source) -> Array:
        channels = self.network.input.channels
        if is_tensor(source):
            tensor: Any = source
            is_picture = tensor.shape[2:] == (channels,) and str(tensor.dtype) == "torch.uint8" and tensor.numel()
            return (
                cast(Array, tensor)
                if is_picture and self.engine.takes_tensors
                else read_pixels(tensor.numpy(force=True), channels)
            )
        return read_pixels(source, channels)

    def _prepare(self, source: Source, needed_rows_only: bool = False) -> FittedPicture:
        """`needed_rows_only` spares copying the rows of a large picture that the resize does not read."""
        if needed_rows_only and not isinstance(source, np.ndarray) and not is_tensor(source):
            source = read_image(source, self.network.input.channels)
            fit = self.network.fit(source.size, self.size, self._letterbox)
            if is_large(source) and source.height > len(fit.needed_rows):
                return FittedPicture(rows_of(source, fit.needed_rows), replace(fit, has_needed_rows_only=True))
        pixels = self._read(source)
        return FittedPicture(pixels, self.network.fit((pixels.shape[1], pixels.shape[0]), self.size, self._letterbox))

    def _infer(
        self, inputs: Sequence[FittedPicture], state: State | None = None, callers: int = 1
    ) -> tuple[list[Inference], State]:
        pictures, fits = zip(*inputs, strict=True)
        outputs, state = self.engine.infer(pictures, fits, state, callers)
        return [Inference(fit, [x[index : index + 1] for x in outputs]) for index, fit in enumerate(fits)], state

    def _in_batches(self, sources: Sequence[Source], work: Callable[[Sequence[Source], int], list[T]]) -> list[T]:
        """`work` takes a batch, and the number of threads that are each working on one."""
        size = self.engine.batch_size
        sources = [_synchronized(source) for source in sources]
        batches = [sources[start : start + size] for start in range(0, len(sources), size)]
        if (workers := min(len(batches), self._workers)) < 2:
            return [result for batch in batches for result in work(batch, 1)]
        results = parallel_map(lambda batch: work(batch, workers), batches, workers)
        return [result for batch in results for result in batch]

    def _stream(
        self, jobs: Iterable[Callable[[], T | Generator[T, None, None]]], source: Sources, on_error: OnError | None
    ) -> Generator[T, None, None]:
        """The results of the jobs for `source`, in order. A job may give a generator of them."""
        on_error = on_error or (_skip if has_members(source) else refuse)
        # An engine with batches fills them from the threads that wait for it.
        with closing(overlapped(jobs, max(self._workers, self.engine.batch_size))) as tasks:
            for task in tasks:
                try:
                    if isinstance(result := task.result(), Generator):
                        yield from result
                    else:
                        yield result
                except ImageError as error:
                    on_error(error)

    @property
    def _workers(self) -> int:
        """Whole pictures side by side waste less than threads within one, but each needs memory of its own."""
        return min(self.engine.threads, _MOST_WORKERS)


def refuse(error: DarknetError) -> NoReturn:
    raise error


def _skip(error: DarknetError) -> None:
    warn(f"skipped {error}")


def copy_in_memory(source: Source) -> Source:
    """A copy of a picture in memory, since the caller may fill the same buffer again while it waits its turn."""
    if is_tensor(source):
        return _synchronized(cast(Any, source).clone())
    return source.copy() if isinstance(source, np.ndarray | Image.Image) else source


def _synchronized(source: Source) -> Source:
    """Wait until the caller's CUDA stream has written a tensor, since other threads and streams will read it."""
    if getattr(source, "is_cuda", False):
        import torch

        torch.cuda.current_stream(cast(torch.Tensor, source).device).synchronize()
    return source


def name_of(source: object) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def _absolute(path: StrPath) -> StrPath:
    """A known model's name stays as it is."""
    return os.path.abspath(path) if os.path.isfile(path) else path
