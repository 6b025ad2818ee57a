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
        raise error(f"{path}: not UTF-8 text; save it as UTF-8") from cause


def read_lines(path: StrPath, limit: int = limits.TEXT_CHARACTERS) -> list[str]:
    """A text file's lines, stripped, without the blank ones at its end."""
    with reporting(path), open(path, encoding="utf-8-sig") as file:
        text = file.read(limit + 1)
    if len(text) > limit:
        raise DarknetError(f"{path}: longer than the limit of {limit:,} characters")
    return [line.strip() for line in text.rstrip().split("\n")] if text.strip() else []


def locate(written: str, holder: Path) -> Path | None:
    """A path written in the file `holder`: from the working directory as in Darknet, or from the holder's folders."""
    path, folder = Path(written.replace("\\", "/")), holder.parent
    return next((p for p in (path, folder / path, folder.absolute().parent / path) if os.path.exists(p)), None)


def cache_folder() -> Path:
    """Where downloads and compiled kernels go. It is safe to delete."""
    from platformdirs import user_cache_dir

    return Path(os.environ.get("DARKNET_PY_CACHE") or user_cache_dir("darknet-py"))
