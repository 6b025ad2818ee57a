"""Darknet's label files: a line of `class x y width height` for each object, in fractions of the picture."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from darknet_py.datasets.pixel_boxes import box_around
from darknet_py.results import Detections
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError
from darknet_py.support.files import StrPath, read_lines
from darknet_py.support.writing import is_ours

_IMAGE_FOLDERS = ("images", "JPEGImages")
_LABEL_FOLDERS = {".txt": ["labels"], ".xml": ["Annotations", "annotations", "labels"]}
# Boxes may overhang the picture, but values past this are pixels.
_LARGEST_FRACTION = 1.5


def label_places(image: Path) -> list[Path]:
    """Beside the picture, and in the `labels` folder that mirrors its `images` folder or stands beside its own."""
    return [folder / f"{image.stem}.txt" for folder in _label_folders(image.absolute().parent, ["labels"])]


def _label_folders(folder: Path, names: Sequence[str]) -> list[Path]:
    parts = folder.parts
    places = [*[index for index, part in enumerate(parts) if part in _IMAGE_FOLDERS][-1:], len(parts) - 1]
    return [folder, *(Path(*parts[:n], name, *parts[n + 1 :]) for name in names for n in dict.fromkeys(places))]


class LabelFinder:
    """Gives a picture's label file: the first that exists, but our saved predictions last."""

    def __init__(self) -> None:
        self._places: dict[str, list[tuple[str, str]]] = {}

    def __call__(self, image: Path) -> str | None:
        folder, name = os.path.split(image)
        if folder not in self._places:
            self._places[folder] = [
                (str(place), suffix)
                for suffix, names in _LABEL_FOLDERS.items()
                for place in _label_folders(Path(folder).absolute(), names)
                if place.is_dir()
            ]
        stem = os.path.splitext(name)[0]
        files = [
            file for place, suffix in self._places[folder] if os.path.isfile(file := f"{place}{os.sep}{stem}{suffix}")
        ]
        return min(files, key=is_ours) if len(files) > 1 else next(iter(files), None)


def darknet_label_path(image: Path) -> Path:
    """Where Darknet itself keeps a picture's labels."""
    path = re.sub(r"/images/((?:train|val)201[47])/", r"/labels/\1/", image.with_suffix(".txt").as_posix(), count=1)
    return Path(path.replace("/JPEGImages/", "/labels/", 1))


def read_labels(path: StrPath, classes: int | None, has_keypoints: bool = False) -> Array:
    """(n, 5) float32 rows of class, centre x, centre y, width and height. A polygon gives the box around it."""
    rows = []
    for number, line in enumerate(read_lines(path), start=1):
        if line:
            try:
                rows.append(_row(line.split()[: 5 if has_keypoints else None], classes))
            except ValueError as error:
                raise DarknetError(f"{path}:{number}: {error}, in {line[:80]!r}") from None
    return np.array(rows, np.float32).reshape(-1, 5)


def best_per_box(found: Detections) -> Detections:
    """Each box once, with its best class."""
    return found[np.sort(np.unique(found.xyxy, axis=0, return_index=True)[1])]


def label_text(found: Detections) -> str:
    found = best_per_box(found)
    return "".join(
        f"{class_id} {(x1 + x2) / 2:.6f} {(y1 + y2) / 2:.6f} {x2 - x1:.6f} {y2 - y1:.6f}\n"
        for class_id, (x1, y1, x2, y2) in zip(found.class_id, (found.xyxy / (found.size * 2)).tolist(), strict=True)
    )


def _row(words: list[str], classes: int | None) -> list[float]:
    try:
        class_id, *numbers = map(float, words)
        if len(numbers) != 4 and (len(numbers) < 6 or len(numbers) % 2):
            raise ValueError
    except ValueError:
        raise ValueError(
            "expected five numbers with spaces between: class x y width height; or a class and a polygon"
        ) from None
    if not (class_id.is_integer() and 0 <= class_id < (classes or 1 << 20)):
        raise ValueError(f"the class must be a whole number from 0{f' to {classes - 1}' if classes else ''}")
    if not all(abs(number) <= _LARGEST_FRACTION for number in numbers) or (len(numbers) == 4 and min(numbers[2:]) < 0):
        raise ValueError("x, y, width and height must be fractions of the picture, from 0 to 1")
    if len(numbers) > 4:
        left, top, right, bottom = box_around(numbers)
        numbers = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
    return [class_id, *numbers]
