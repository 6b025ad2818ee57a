"""What goes wrong with a user's files. Each message names the file and the cause."""

import warnings

from darknet_py.support.urls import without_secrets


class DarknetError(Exception):
    """Base of every error about the user's files and settings."""

    def __init__(self, message: object = "") -> None:
        super().__init__(without_secrets(str(message)))


class CfgError(DarknetError):
    """A cfg does not describe a network that can be built."""


class WeightsError(DarknetError):
    """A weights file is damaged, or belongs to another cfg."""


class ImageError(DarknetError):
    """A source is not a readable picture."""


class ShapeError(DarknetError):
    """A layer cannot take an input of this size."""


class DarknetWarning(UserWarning):
    """A file loads, but perhaps not as its author meant."""


def is_out_of_memory(error: Exception) -> bool:
    """torch and ONNX Runtime say so only in the text of a general error."""
    signs = (
        "can't allocate memory",
        "not enough memory",
        "CUDA out of memory",
        "Failed to allocate memory",
        "bad_alloc",
    )
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


def warn(message: str) -> None:
    """Issue a `DarknetWarning` from the caller's own line, however deep in this package it arose."""
    import inspect  # These two would be a fifth of the time of `--help`.
    import traceback

    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe())]
    inside = sum(module.startswith("darknet_py") for module in modules)
    warnings.warn(message, DarknetWarning, stacklevel=inside + 1)
