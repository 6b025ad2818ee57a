"""CSV files, for programs and for spreadsheets."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from darknet_py.outputs.growing import growing_file


@contextmanager
def csv_table(path: Path, headings: Sequence[str]) -> Iterator[Callable[[Iterable[Sequence[object]]], None]]:
    """Yields a function that adds rows."""

    def lines(rows: Iterable[Sequence[object]]) -> str:
        csv.writer(text := io.StringIO()).writerows(map(_as_text, row) for row in rows)
        return text.getvalue()

    # Excel reads UTF-8 only after a byte order mark.
    with growing_file(path, start="\ufeff" + lines([headings])) as write:
        yield lambda rows: write(lines(rows))


def _as_text(cell: object) -> object:
    """A spreadsheet would run it as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
