"""A JSON array that is written item by item."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from darknet_py.support.files import reporting
from darknet_py.support.writing import replacing


@contextmanager
def json_array(path: Path, separator: str = ",\n") -> Iterator[Callable[[str], None]]:
    """Yields a function that adds an item's JSON text. Whatever ends the block, the file has the items so far.

    If the block fails before the first item, an earlier file stays.
    """
    with ExitStack() as files:
        file = files.enter_context(files.enter_context(replacing(path)).open("w", encoding="utf-8"))
        file.write("[\n")
        files.callback(file.write, "\n]")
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
