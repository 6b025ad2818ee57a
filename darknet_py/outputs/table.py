"""CSV files, for programs and for spreadsheets."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from darknet_py.outputs.growing import growing_file
from darknet_py.results import Detections

DETECTION_COLUMNS = "source frame time tracker_id class_id name confidence x1 y1 x2 y2".split()


@contextmanager
def csv_table(path: Path, headings: Sequence[str]) -> Iterator[Callable[[Iterable[Sequence[object]]], None]]:
    """Yields a function that adds rows."""

    def lines(rows: Iterable[Sequence[object]]) -> str:
        csv.writer(text := io.StringIO()).writerows(map(_as_text, row) for row in rows)
        return text.getvalue()

    # Excel reads UTF-8 only after a byte order mark.
    with growing_file(path, start="\ufeff" + lines([headings])) as write:
        yield lambda rows: write(lines(rows))


def detection_rows(found: Detections) -> Iterator[list[object]]:
    record = found.to_dict()
    for row in record["detections"]:
        cells = record | row | dict(zip(DETECTION_COLUMNS[-4:], row["xyxy"], strict=True))
        yield [cells.get(column) for column in DETECTION_COLUMNS]


def _as_text(cell: object) -> object:
    """A spreadsheet would run it as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
