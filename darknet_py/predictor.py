"""What `Detector` and `Classifier` share: a model, its names and an engine that takes pictures."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from darknet_py.engines import Settings, start_engine
from darknet_py.errors import DarknetError
from darknet_py.files import StrPath
from darknet_py.graph import Array
from darknet_py.images import Source, read_pixels
from darknet_py.model import Model, open_model
from darknet_py.names import Names, class_names
from darknet_py.network import Network
from darknet_py.resize import Fit, Rule, Size

if TYPE_CHECKING:
    from darknet_py.nn import Darknet


class Inference(NamedTuple):
    """One picture's trip through the network. `raw` holds its outputs, each with a batch of 1."""

    source: str | None
    pixels: Array
    fit: Fit
    raw: list[Array]


class Predictor:
    rule: Rule

    def __init__(
        self,
        cfg: StrPath | Darknet | Model,
        weights: StrPath | None,
        names: Names | None,
        size: Size | int | None,
        dialect: str | None,
        settings: Settings,
    ) -> None:
        module = None
        if isinstance(cfg, str | os.PathLike):
            model = open_model(cfg, weights, dialect=dialect)
            if model.weights_path is None and model.network.stored:
                raise DarknetError(f"{cfg} needs its weights: {type(self).__name__}(cfg, weights)")
        elif weights is not None or dialect is not None:
            raise DarknetError("a loaded model has its weights and dialect already; give them to dn.load")
        elif isinstance(cfg, Model):
            model = cfg
        else:
            module, model = cfg, cfg.snapshot(check=settings.engine != "torch")
        self.network = model.network
        self._check_purpose(self.network)
        self.names = class_names(model, names)
        width, height = (size, size) if isinstance(size, int) else size or self.network.size
        self.size = (width, height)
        self.engine = start_engine(model, self.size, settings, module)

    def _check_purpose(self, network: Network) -> None:
        raise NotImplementedError

    def _infer(self, sources: Sequence[Source]) -> Iterator[Inference]:
        for start in range(0, len(sources), self.engine.batch_size):
            batch = sources[start : start + self.engine.batch_size]
            pictures = [read_pixels(source, self.network.input.channels) for source in batch]
            fits = [Fit.of((pixels.shape[1], pixels.shape[0]), self.size, self.rule) for pixels in pictures]
            outputs, _ = self.engine.infer(pictures, fits)
            for index, source in enumerate(batch):
                name = os.fspath(source) if isinstance(source, str | os.PathLike) else None
                yield Inference(name, pictures[index], fits[index], [x[index : index + 1] for x in outputs])
