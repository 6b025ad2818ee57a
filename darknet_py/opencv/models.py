"""OpenCV's `Model`, `DetectionModel` and `ClassificationModel`, which prepare a BGR frame and read the outputs."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from darknet_py.graph import ops
from darknet_py.opencv import original
from darknet_py.opencv.net import Net
from darknet_py.opencv.reading import is_darknet, readNetFromDarknet
from darknet_py.pictures.boxes import suppress
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError


class Model:
    """From one of our `Net`s, or from a model's two paths. For any other format, the result is OpenCV's own object."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        given = [*arguments, *keywords.values()]
        is_subclass = cls.__module__ != __name__
        if is_subclass or is_darknet(*given) or any(isinstance(each, Net) for each in given):
            return super().__new__(cls)
        return original.named(cls.__name__)(*arguments, **keywords)

    def __init__(self, model: Any = None, config: Any = None, *, network: Net | None = None) -> None:
        self._net = network or (model if isinstance(model, Net) else readNetFromDarknet(config, model))
        self._names: Sequence[str] = self._net.getUnconnectedOutLayersNames()
        self.setInputParams()

    def setInputParams(
        self, scale: Any = 1.0, size: Sequence[int] = (), mean: Any = 0, swapRB: bool = False, crop: bool = False
    ) -> None:
        self._scale, self._size, self._mean, self._swap, self._crop = scale, tuple(size), mean, swapRB, crop

    def setInputSize(self, size: Any = None, height: int | None = None, *, width: int | None = None) -> Self:
        """(width, height), as a pair or as two numbers."""
        self._size = tuple(size) if height is None else (width or size, height)
        return self

    def setInputScale(self, scale: Any) -> Self:
        self._scale = scale
        return self

    def setInputMean(self, mean: Any) -> Self:
        self._mean = mean
        return self

    def setInputSwapRB(self, swapRB: bool) -> Self:
        self._swap = swapRB
        return self

    def setInputCrop(self, crop: bool) -> Self:
        self._crop = crop
        return self

    def setOutputNames(self, outNames: Sequence[str]) -> Self:
        self._names = tuple(outNames)
        return self

    def setPreferableBackend(self, backendId: int) -> Self:
        self._net.setPreferableBackend(backendId)
        return self

    def setPreferableTarget(self, targetId: int) -> Self:
        self._net.setPreferableTarget(targetId)
        return self

    def enableWinograd(self, useWinograd: bool) -> Self:
        self._net.enableWinograd(useWinograd)
        return self

    def predict(self, frame: Any) -> tuple[Array, ...]:
        if not (self._size and min(self._size) > 0):
            with original.raising_cv2_errors():
                raise DarknetError("the input size is not set; call setInputParams or setInputSize")
        first, *others = np.ravel(self._scale).tolist()
        is_uniform = not any(others)
        blob = original.named("blobFromImage")(
            frame, first if is_uniform else 1, self._size, self._mean, swapRB=self._swap, crop=self._crop
        )
        if not is_uniform:
            blob *= np.array([first, *others], np.float32)[: blob.shape[1], None, None]
        self._net.setInput(blob)
        return self._net.outputs(self._names, with_nms=not isinstance(self, DetectionModel))


class DetectionModel(Model):
    _across_classes = False

    def setNmsAcrossClasses(self, value: bool) -> Self:
        self._across_classes = value
        return self

    def getNmsAcrossClasses(self) -> bool:
        return self._across_classes

    def detect(self, frame: Any, confThreshold: float = 0.5, nmsThreshold: float = 0.0) -> tuple[Any, Any, Any]:
        """int32 classes, float32 scores, and int32 boxes of left, top, width and height; or three empty tuples.

        Each box has only its best class. After NMS they are in the order of their classes, and then best first.
        """
        if not all(self._net.getLayer(name).head for name in self._names):
            with original.raising_cv2_errors():
                raise DarknetError(f"{', '.join(self._names)}: detect needs the outputs of [yolo] or [region] sections")
        found = [_best_classes(rows, confThreshold) for rows in self.predict(frame)]
        class_id, scores, fractions = map(np.concatenate, zip(*found, strict=True))
        height, width = (frame.get() if hasattr(frame, "get") else frame).shape[:2]
        boxes = _whole_pixels(fractions, np.array([width, height]))
        kept = np.arange(len(scores))
        if nmsThreshold:
            groups = np.zeros_like(class_id) if self._across_classes else class_id
            xyxy = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]).astype(np.float32)
            kept = suppress(xyxy, scores, groups, nmsThreshold)
            kept = kept[np.argsort(groups[kept], kind="stable")]
        return (class_id[kept], scores[kept], boxes[kept]) if len(kept) else ((), (), ())


class ClassificationModel(Model):
    _applies_softmax = False

    def setEnableSoftmaxPostProcessing(self, enable: bool) -> Self:
        self._applies_softmax = enable
        return self

    def getEnableSoftmaxPostProcessing(self) -> bool:
        return self._applies_softmax

    def classify(self, frame: Any) -> tuple[int, float]:
        """The best class and its score."""
        scores = self.predict(frame)[-1].reshape(1, -1)
        if self._applies_softmax:
            scores = ops.Softmax().evaluate(scores)
        return int(scores.argmax()), float(scores.max())


def _best_classes(rows: Array, threshold: float) -> tuple[Array, Array, Array]:
    """The class, score and box of each row whose best score reaches the threshold."""
    rows = rows[rows[:, 5:].max(axis=1) >= np.float32(threshold)]
    return rows[:, 5:].argmax(axis=1).astype(np.int32), rows[:, 5:].max(axis=1), rows[:, :4]


def _whole_pixels(fractions: Array, size: Array) -> Array:
    """As OpenCV rounds: it cuts off each number first, and a box that it moves into the picture keeps its size."""
    centres, sides = np.split(
        np.clip(fractions * np.tile(size, 2).astype(np.float32), None, 2**30).astype(np.int64), 2, 1
    )
    starts = np.clip(centres - sides // 2, 0, size - 1)
    return np.hstack([starts, np.clip(sides, 1, size - starts)]).astype(np.int32)
