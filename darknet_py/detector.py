"""Pictures in, boxes out, as AlexeyAB's `detector test` finds them."""

from __future__ import annotations

from typing import TYPE_CHECKING, overload

import numpy as np

from darknet_py.boxes import corners, suppress
from darknet_py.candidates import CandidateFinder
from darknet_py.engines import Settings
from darknet_py.errors import DarknetError
from darknet_py.files import StrPath
from darknet_py.images import Source
from darknet_py.model import Model
from darknet_py.names import Names
from darknet_py.network import Network
from darknet_py.predictor import Inference, Predictor
from darknet_py.resize import Size
from darknet_py.results import Detections

if TYPE_CHECKING:
    from darknet_py.nn import Darknet


class Detector(Predictor):
    """A detection model, ready to run. One can be called from many threads.

    `cfg` is a path, a known model's name, or a model from `dn.load`, of which a snapshot is taken. `size` is the
    network's (width, height) and `letterbox` keeps the picture's aspect ratio; both default to the cfg's.
    """

    def __init__(
        self,
        cfg: StrPath | Darknet | Model,
        weights: StrPath | None = None,
        *,
        names: Names | None = None,
        size: Size | int | None = None,
        letterbox: bool | None = None,
        dialect: str | None = None,
        device: str = "auto",
        engine: str = "auto",
        precision: str = "fp32",
        threads: int | None = None,
    ) -> None:
        super().__init__(cfg, weights, names, size, dialect, Settings(engine, device, precision, threads))
        self.rule = self.network.resize_rule(letterbox)
        self._find_candidates = CandidateFinder(self.network, self.size)

    @overload
    def __call__(self, source: Source, threshold: float = ..., nms: float = ...) -> Detections: ...

    @overload
    def __call__(self, source: list[Source], threshold: float = ..., nms: float = ...) -> list[Detections]: ...

    def __call__(
        self, source: Source | list[Source], threshold: float = 0.25, nms: float = 0.45
    ) -> Detections | list[Detections]:
        """Find the objects in a path, bytes, a PIL image or an RGB uint8 array; or in each of a list of them.

        A detection scores more than `threshold`, and overlaps no better one of its class by more than `nms`.
        """
        check_thresholds(threshold, nms)
        if isinstance(source, list | tuple):
            return [self._detections(inference, threshold, nms) for inference in self._infer(source)]
        return self([source], threshold, nms)[0]

    def _check_purpose(self, network: Network) -> None:
        if not network.heads:
            raise DarknetError(
                f"{network.cfg.path} has no [yolo], [region] or [detection] section, so it finds no boxes; "
                "for a classifier, use `classify` or dn.Classifier"
            )

    def _detections(self, inference: Inference, threshold: float, nms: float) -> Detections:
        boxes, scores, class_id = self._find_candidates(inference.raw, threshold)
        fractions = corners(inference.fit.to_fractions(boxes))
        kept = suppress(fractions, scores, class_id, nms, self.network.heads[-1].distance_power)
        size = inference.fit.source
        xyxy = fractions[kept] * np.array(size * 2, np.float32)
        return Detections(xyxy, scores[kept], class_id[kept], size, self.names, inference.source, inference.pixels)


def check_thresholds(threshold: float, nms: float) -> None:
    for name, value in (("threshold", threshold), ("nms", nms)):
        if not 0 <= value <= 1:
            raise DarknetError(f"{name} is a fraction from 0 to 1, not {value:g}")
