"""What we need of OpenCV itself. A `Net` alone works without it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

from darknet_py.support.cores import allowed_cores
from darknet_py.support.errors import DarknetError

_replaced: dict[str, Any] = {}


def named(name: str) -> Any:
    """A member of `cv2.dnn`, as it was before `install`."""
    return _replaced.get(name) or getattr(import_module("cv2").dnn, name)


def replace(name: str, ours: object) -> None:
    cv2 = import_module("cv2")
    _replaced.setdefault(name, getattr(cv2.dnn, name, None))
    setattr(cv2.dnn, name, ours)
    if hasattr(cv2, f"dnn_{name}"):
        setattr(cv2, f"dnn_{name}", ours)


def threads() -> int:
    """The allowed cores, or fewer if the script has called `cv2.setNumThreads`."""
    cv2 = sys.modules.get("cv2")
    return max(1, min(allowed_cores(), cv2.getNumThreads())) if cv2 else allowed_cores()


def ticks_per_second() -> float:
    cv2 = sys.modules.get("cv2")
    return float(cv2.getTickFrequency()) if cv2 else 1e9


@contextmanager
def raising_cv2_errors() -> Iterator[None]:
    """Scripts catch `cv2.error`, so our errors become that too."""
    try:
        yield
    except DarknetError as error:
        if (cv2 := sys.modules.get("cv2")) is None or isinstance(error, cv2.error):
            raise
        ours: type = type(error)
        raise _also(cv2.error, ours)(str(error)) from error.__cause__


@cache
def _also(theirs: type, ours: type) -> type[Exception]:
    # A class made at run time cannot be pickled, and `multiprocessing` pickles a worker's error.
    return type(ours.__name__, (ours, theirs), {"__reduce__": lambda error: (ours, error.args)})
