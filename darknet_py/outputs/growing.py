"""Text files that are written piece by piece."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from darknet_py.support.files import reporting
from darknet_py.support.writing import replacing


@contextmanager
def growing_file(path: Path, start: str, separator: str = "", end: str = "") -> Iterator[Callable[[str], None]]:
    """Yields a function that adds a piece. Whatever ends the block, the file has the pieces so far.

    If the block fails before the first piece, an earlier file stays.
    """
    with ExitStack() as files:
        scratch = files.enter_context(replacing(path))
        file = files.enter_context(scratch.open("w", encoding="utf-8", errors="surrogateescape", newline=""))
        file.write(start)
        files.callback(file.write, end)
        is_empty = True

        def add(text: str) -> None:
            nonlocal is_empty
            with reporting(path):
                file.write(text if is_empty else separator + text)
            is_empty = False

        try:
            yield add
        finally:
            if not is_empty:
                files.close()


def json_array(path: Path, separator: str = ",\n") -> AbstractContextManager[Callable[[str], None]]:
    """Its pieces are the JSON texts of the items."""
    return growing_file(path, "[\n", separator, "\n]")
