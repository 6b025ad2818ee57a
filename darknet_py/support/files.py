"""File access that fails with a `DarknetError`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from darknet_py.support import limits
from darknet_py.support.errors import DarknetError

StrPath = str | os.PathLike[str]


@contextmanager
def reporting(path: StrPath, error: type[DarknetError] = DarknetError) -> Iterator[None]:
    """Turn the system's complaints about `path` into `error`."""
    try:
        yield
    except OSError as cause:
        raise error(f"{path}: {cause.strerror or cause}") from (None if "://" in str(path) else cause)
    except UnicodeDecodeError as cause:
        raise error(f"{path}: not UTF-8 text, but UTF-16 or an older encoding; save it as UTF-8") from cause


def read_text(path: StrPath, limit: int = limits.TEXT_CHARACTERS, errors: str = "strict") -> str:
    """UTF-8. `errors` is as in `open`, for files in which other bytes do no harm."""
    with reporting(path), open(path, encoding="utf-8-sig", errors=errors) as file:
        text = file.read(limit + 1)
    if len(text) > limit:
        raise DarknetError(f"{path}: longer than the limit of {limit:,} characters")
    if "\0" in text:
        raise DarknetError(f"{path}: UTF-16 or binary, not UTF-8 text; save it as UTF-8")
    return text


def read_lines(path: StrPath, limit: int = limits.TEXT_CHARACTERS, errors: str = "strict") -> list[str]:
    """A text file's lines, stripped, without the blank ones at its end."""
    text = read_text(path, limit, errors)
    return [line.strip() for line in text.rstrip().split("\n")] if text.strip() else []


def cache_folder() -> Path:
    """Where downloads and compiled kernels go. It is safe to delete."""
    from platformdirs import user_cache_dir

    return Path(os.environ.get("DARKNET_PY_CACHE") or user_cache_dir("darknet-py"))
