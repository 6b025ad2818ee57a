"""Finding a data set's pictures, and their labels."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from darknet_py.datasets.coco_json import read_coco
from darknet_py.datasets.data_file import DataFile, is_data_file
from darknet_py.datasets.labels import find_label_file, read_labels
from darknet_py.datasets.samples import Dataset, Sample, no_labels
from darknet_py.sources import listed_in, pictures_in
from darknet_py.support.errors import DarknetError, warn
from darknet_py.support.files import StrPath


def read_dataset(
    source: StrPath | DataFile, names: Sequence[str] | None, key: str = "valid", images: StrPath | None = None
) -> Dataset:
    """`key` picks the list of a .data file. `images` is the pictures' folder for a JSON, if it is not nearby."""
    if not isinstance(source, DataFile) and Path(source).suffix.lower() == ".json":
        return read_coco(Path(source), names, images)
    data, path = _listing(source, key)
    pictures, classes = _pictures(path), len(names) if names else None
    difficult = listed_in(data.file("difficult")) if data and key == "valid" and "difficult" in data.values else []
    if difficult and len(difficult) != len(pictures):
        raise DarknetError(f"the difficult list has {len(difficult)} lines, but {path} has {len(pictures)}")

    files = list(map(find_label_file, pictures))
    missing = [picture for picture, file in zip(pictures, files, strict=True) if file is None]
    if missing:
        complaint = f"{path}: {len(missing)} of {len(pictures)} pictures have no label file, such as {missing[0]}"
        if len(missing) == len(pictures):
            raise DarknetError(f"{complaint}; labels are NAME.txt beside each picture, or under labels/")
        warn(f"{complaint}; they count as empty")
    hard = [find_label_file(Path(line)) for line in difficult] or [None] * len(pictures)
    samples = [
        Sample(picture, *(read_labels(file, classes) if file else no_labels() for file in both))
        for picture, *both in zip(pictures, files, hard, strict=True)
    ]
    return Dataset(samples, len(missing))


def read_classified(source: StrPath, names: Sequence[str], key: str) -> Dataset:
    """For a classifier: each picture is one object, of the class that its path names."""
    pictures = _pictures(_listing(source, key)[1])
    return Dataset(
        [Sample(path, np.array([[class_in_path(path, names), 0.5, 0.5, 1, 1]], np.float32)) for path in pictures]
    )


def class_in_path(path: Path, names: Sequence[str]) -> int:
    """Darknet takes any name that occurs in the path. This takes its folder, else the nearest and longest name."""
    if path.parent.name in names:
        return names.index(path.parent.name)
    for part in reversed(path.with_suffix("").parts):
        if found := [name for name in names if name and name in part]:
            return names.index(max(found, key=len))
    raise DarknetError(f"{path} has none of the class names in its path")


def _listing(source: StrPath | DataFile, key: str) -> tuple[DataFile | None, Path]:
    """The .data file, if there is one, and the folder or list of the pictures."""
    if not isinstance(source, DataFile) and not is_data_file(source):
        return None, Path(source)
    data = source if isinstance(source, DataFile) else DataFile(source)
    return data, data.file(key)


def _pictures(path: Path) -> list[Path]:
    pictures = pictures_in(path) if os.path.isdir(path) else list(map(Path, listed_in(path)))
    if not pictures:
        raise DarknetError(f"{path} has no pictures")
    if absent := [picture for picture in pictures if not os.path.isfile(picture)]:
        raise DarknetError(
            f"{path}: {len(absent)} of {len(pictures)} pictures are neither in the working directory nor near the "
            f"list, such as {absent[0]}"
        )
    return pictures
