"""The Darknet part of OpenCV 4's `cv2.dnn`, on our engines. Any other name is looked up in `cv2.dnn`."""

from typing import Any

from darknet_py.opencv import original
from darknet_py.opencv.models import ClassificationModel, DetectionModel, Model
from darknet_py.opencv.net import Net
from darknet_py.opencv.reading import readNet, readNetFromDarknet

__all__ = ["ClassificationModel", "DetectionModel", "Model", "Net", "install", "readNet", "readNetFromDarknet"]

# OpenCV has both `cv2.dnn.DetectionModel` and `cv2.dnn_DetectionModel`.
dnn_Model, dnn_DetectionModel, dnn_ClassificationModel = Model, DetectionModel, ClassificationModel


def install() -> None:
    """Put these functions and classes into `cv2.dnn`. They hand every other format to OpenCV."""
    for ours in (readNet, readNetFromDarknet, Model, DetectionModel, ClassificationModel):
        original.replace(ours.__name__, ours)


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return original.named(name)
