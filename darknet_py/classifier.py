"""Pictures in, classes out, as AlexeyAB's `classifier predict` ranks them."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from functools import partial
from typing import TYPE_CHECKING, overload

import numpy as np

from darknet_py.engines import Settings
from darknet_py.graph import constant
from darknet_py.model import Model
from darknet_py.model.names import Names
from darknet_py.network import Network
from darknet_py.pictures.images import Source
from darknet_py.pictures.resize import Size
from darknet_py.predict.predictor import Inference, OnError, Predictor, copy_in_memory, name_of
from darknet_py.results import Classes
from darknet_py.sources import Sources, Video, expand
from darknet_py.support.errors import DarknetError, ImageError
from darknet_py.support.files import StrPath

if TYPE_CHECKING:
    from darknet_py.nn import Darknet


class Classifier(Predictor):
    """A classification model, ready to run. It sees the centre of each picture. Arguments are as for `Detector`."""

    def __init__(
        self,
        cfg: StrPath | Darknet | Model,
        weights: StrPath | None = None,
        *,
        names: Names | None = None,
        size: Size | int | None = None,
        dialect: str | None = None,
        device: str = "auto",
        engine: str = "auto",
        precision: str = "fp32",
        threads: int | None = None,
    ) -> None:
        super().__init__(cfg, weights, names, size, None, dialect, Settings(engine, str(device), precision, threads))

    @overload
    def __call__(self, source: Source, top: int = ...) -> Classes: ...

    @overload
    def __call__(self, source: list[Source], top: int = ...) -> list[Classes]: ...

    def __call__(self, source: Source | list[Source], top: int = 5) -> Classes | list[Classes]:
        """The `top` classes of a path, bytes, a PIL image or an RGB uint8 array; or of each of a list of them."""
        _check_top(top)
        if isinstance(source, list | tuple):
            return self._in_batches(source, partial(self._classify, top))
        return self([source], top)[0]

    def stream(
        self, source: Sources, top: int = 5, *, on_error: OnError | None = None
    ) -> Generator[Classes, None, None]:
        """The classes of each picture of a folder, glob, list file or iterable, as in `Detector.stream`."""
        _check_top(top)

        def classify(item: Source | Video) -> Classes:
            if isinstance(item, Video):
                raise ImageError(f"{item.name}: classify takes pictures, not video")
            return self._classify(top, [item], self._workers)[0]

        jobs = (partial(classify, item if isinstance(item, Video) else copy_in_memory(item)) for item in expand(source))
        return self._stream(jobs, source, on_error)

    def _check_purpose(self, network: Network) -> None:
        if network.heads:
            raise DarknetError(f"{network.cfg.path} is a detector; use `detect` or dn.Detector")

    def _classify(self, top: int, sources: Sequence[Source], callers: int) -> list[Classes]:
        inferences, _ = self._infer(
            [self._prepare(source, needed_rows_only=True) for source in sources], callers=callers
        )
        return [
            self._rank(inference, top, name_of(source)) for inference, source in zip(inferences, sources, strict=True)
        ]

    def _rank(self, inference: Inference, top: int, source: str | None) -> Classes:
        tree = next((layer.tree for layer in reversed(self.network.layers) if layer.tree), None)
        output = constant(inference.raw[0])
        scores = (tree.absolute(output) if tree else output).array.ravel()
        if len(scores) != len(self.names) or np.isnan(scores).any():
            raise DarknetError(f"{self.network.cfg.path} did not give one number for each of {len(self.names)} classes")
        best = np.argsort(-scores, kind="stable")[:top]
        return Classes(best, scores[best], self.names, source)


def _check_top(top: int) -> None:
    if top < 1:
        raise DarknetError(f"top must be 1 or more, not {top}")
