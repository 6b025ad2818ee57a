"""Darknet's label files: a line of `class x y width height` for each object, in fractions of the picture."""

import re
from pathlib import Path

import numpy as np

from darknet_py.results import Detections
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError
from darknet_py.support.files import read_lines
from darknet_py.support.writing import is_ours

_IMAGE_FOLDERS = ("images", "JPEGImages")
# Boxes may overhang the picture, but values past this are pixels.
_LARGEST_FRACTION = 1.5


def label_places(image: Path) -> list[Path]:
    """Beside the picture, and in the `labels` folder that mirrors its `images` folder or stands beside its own."""
    beside = image.absolute().with_suffix(".txt")
    parts = beside.parts
    folders = [*[index for index, part in enumerate(parts[:-1]) if part in _IMAGE_FOLDERS][-1:], len(parts) - 2]
    return [beside, *(Path(*parts[:index], "labels", *parts[index + 1 :]) for index in dict.fromkeys(folders))]


def find_label_file(image: Path) -> Path | None:
    """The first that exists, but our saved predictions last."""
    files = list(filter(Path.is_file, label_places(image)))
    return min(files, key=is_ours) if len(files) > 1 else next(iter(files), None)


def darknet_label_path(image: Path) -> Path:
    """Where Darknet itself keeps a picture's labels."""
    path = re.sub(r"/images/((?:train|val)201[47])/", r"/labels/\1/", image.with_suffix(".txt").as_posix(), count=1)
    return Path(path.replace("/JPEGImages/", "/labels/", 1))


def read_labels(path: Path, classes: int | None) -> Array:
    """(n, 5) float32 rows of class, centre x, centre y, width and height."""
    rows = []
    for number, line in enumerate(read_lines(path), start=1):
        if line:
            try:
                rows.append(_row(line, classes))
            except ValueError as error:
                raise DarknetError(f"{path}:{number}: {error}, in {line[:80]!r}") from None
    return np.array(rows, np.float32).reshape(-1, 5)


def label_text(found: Detections) -> str:
    """Each box once, with its best class."""
    boxes = found.xyxy / (found.size * 2)
    first = np.sort(np.unique(boxes, axis=0, return_index=True)[1])
    return "".join(
        f"{class_id} {(x1 + x2) / 2:.6f} {(y1 + y2) / 2:.6f} {x2 - x1:.6f} {y2 - y1:.6f}\n"
        for class_id, (x1, y1, x2, y2) in zip(found.class_id[first], boxes[first].tolist(), strict=True)
    )


def _row(line: str, classes: int | None) -> list[float]:
    try:
        class_id, x, y, width, height = row = list(map(float, line.split()))
    except ValueError:
        raise ValueError("expected five numbers with spaces between: class x y width height") from None
    if not (class_id.is_integer() and 0 <= class_id < (classes or 1 << 20)):
        raise ValueError(f"the class must be a whole number from 0{f' to {classes - 1}' if classes else ''}")
    if not all(abs(value) <= _LARGEST_FRACTION for value in (x, y, width, height)) or min(width, height) < 0:
        raise ValueError("x, y, width and height must be fractions of the picture, from 0 to 1")
    return row
