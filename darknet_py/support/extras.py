"""Libraries that only one feature needs."""

from collections.abc import Iterator
from contextlib import contextmanager

from darknet_py.support.errors import DarknetError


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around the imports of an extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise DarknetError(
            f"this needs {error.name}, from the '{extra}' extra: in the checkout, run pip install '.[{extra}]'"
        ) from error
    except ImportError as error:
        raise DarknetError(f"the '{extra}' extra is installed, but cannot be loaded: {error}") from error


@contextmanager
def needing_torch() -> Iterator[None]:
    """An installation for detection alone leaves it out."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise DarknetError("this needs torch, which is not installed: run pip install torch") from error
