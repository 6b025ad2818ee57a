"""File access that fails with a `DarknetError`, and never leaves half a file."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from darknet_py import limits
from darknet_py.errors import DarknetError

StrPath = str | os.PathLike[str]


@contextmanager
def reporting(path: StrPath, error: type[DarknetError] = DarknetError) -> Iterator[None]:
    """Turn the system's complaints about `path` into `error`."""
    try:
        yield
    except OSError as cause:
        raise error(f"{path}: {cause.strerror or cause}") from cause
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


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` if the block succeeds."""
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        with reporting(path):  # A device or a pipe, such as /dev/null, is written to and must stay.
            yield Path(path)
        return
    target = Path(path).resolve()
    scratch = target.with_name(f".{os.urandom(6).hex()}.part{target.suffix}")
    with reporting(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with suppress(OSError):  # There may be no older file, or no permissions on this file system.
                scratch.chmod(target.stat().st_mode)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)


def refuse_overwriting(outputs: Iterable[StrPath], inputs: Iterable[StrPath | None]) -> None:
    sources = [path for path in inputs if path is not None and os.path.exists(path)]
    for output in filter(os.path.exists, outputs):
        if any(os.path.samefile(output, source) for source in sources):
            raise DarknetError(f"{output} is an input, and would be overwritten; choose another output")


def cache_folder() -> Path:
    """Where downloads and compiled kernels go. It is safe to delete."""
    from platformdirs import user_cache_dir

    return Path(os.environ.get("DARKNET_PY_CACHE") or user_cache_dir("darknet-py"))
