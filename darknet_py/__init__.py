"""Darknet .cfg and .weights files in Python, with Darknet's own numbers."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from darknet_py.support.errors import DarknetError, DarknetWarning

if TYPE_CHECKING:
    from darknet_py.classifier import Classifier
    from darknet_py.detector import Detector
    from darknet_py.nn import Darknet, load
    from darknet_py.results import Detections
    from darknet_py.sections import register_activation, register_section
    from darknet_py.train.loss import Loss

# Otherwise ONNX Runtime stores a device identifier and reports each session to its maker.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.2.0"
__all__ = [
    "Classifier",
    "Darknet",
    "DarknetError",
    "DarknetWarning",
    "Detections",
    "Detector",
    "Loss",
    "load",
    "register_activation",
    "register_section",
]

# Importing torch takes longer than detecting in a picture, so each name is imported on first use.
_MODULES = {
    "Classifier": "classifier",
    "Darknet": "nn",
    "Detections": "results",
    "Detector": "detector",
    "Loss": "train.loss",
    "load": "nn",
    "register_activation": "sections",
    "register_section": "sections",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
