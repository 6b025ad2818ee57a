"""Labelled pictures, from a .data file, a list file, a folder or COCO's JSON."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from darknet_py import coco
from darknet_py.errors import DarknetError, warn
from darknet_py.files import StrPath, reporting
from darknet_py.graph import Array
from darknet_py.labels import find_label_file, read_labels
from darknet_py.names import DataFile
from darknet_py.sources import listed_in, pictures_in


def _no_labels() -> Array:
    return np.empty((0, 5), np.float32)


@dataclass(frozen=True)
class Sample:
    """Labels are rows as `read_labels` gives them. Finding a `difficult` object is neither right nor wrong."""

    image: Path
    labels: Array
    difficult: Array = field(default_factory=_no_labels)


@dataclass(frozen=True)
class CocoTruth:
    """The JSON's content, with the id of each sample's picture and of each class."""

    content: dict[str, Any]
    image_ids: Sequence[int | str]
    category_ids: Sequence[int]


@dataclass(frozen=True)
class Dataset:
    samples: list[Sample]
    missing_labels: int = 0
    coco: CocoTruth | None = None


def read_dataset(
    source: StrPath | DataFile, names: Sequence[str] | None, key: str = "valid", images: StrPath | None = None
) -> Dataset:
    """`key` picks the list of a .data file. `images` is the pictures' folder for a JSON, if it is not nearby."""
    path, classes = source.path if isinstance(source, DataFile) else Path(source), len(names) if names else None
    if path.suffix.lower() == ".json":
        return _from_coco(path, names or (), images)
    difficult: list[str] = []
    if isinstance(source, DataFile) or path.suffix.lower() == ".data":
        data = DataFile(path)
        difficult = listed_in(data.file("difficult")) if key == "valid" and "difficult" in data.values else []
        path = data.file(key)
    pictures = pictures_in(path) if path.is_dir() else list(map(Path, listed_in(path)))
    if not pictures:
        raise DarknetError(f"{path} has no pictures")
    if absent := [picture for picture in pictures if not os.path.isfile(picture)]:
        raise DarknetError(
            f"{path}: {len(absent)} of {len(pictures)} pictures are neither in the working directory nor near the "
            f"list, such as {absent[0]}"
        )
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
        Sample(picture, *(read_labels(file, classes) if file else _no_labels() for file in both))
        for picture, *both in zip(pictures, files, hard, strict=True)
    ]
    return Dataset(samples, len(missing))


def as_coco(dataset: Dataset, sizes: Sequence[tuple[int, int]], names: Sequence[str]) -> CocoTruth:
    """The truth in COCO's form, for pictures of these (width, height)."""
    if dataset.coco:
        return dataset.coco
    annotations: list[dict[str, Any]] = []
    for image, (sample, size) in enumerate(zip(dataset.samples, sizes, strict=True)):
        for crowd, labels in enumerate((sample.labels, sample.difficult)):
            for class_id, x, y, w, h in (labels * (1, *size, *size)).tolist():
                place = {"bbox": [x - w / 2, y - h / 2, w, h], "area": w * h, "iscrowd": crowd}
                annotations.append(
                    {"id": len(annotations) + 1, "image_id": image, "category_id": int(class_id), **place}
                )
    content = {
        "images": [{"id": image} for image in range(len(sizes))],
        "categories": [{"id": class_id, "name": name} for class_id, name in enumerate(names)],
        "annotations": annotations,
    }
    return CocoTruth(content, range(len(sizes)), range(len(names)))


def _from_coco(path: Path, names: Sequence[str], images: StrPath | None) -> Dataset:
    try:
        with reporting(path):
            content = json.loads(path.read_bytes())
        categories = _category_ids(path, content["categories"], names)
        class_of = {category: class_id for class_id, category in enumerate(categories)}
        folder = _image_folder(path, content["images"][0]["file_name"], images)
        rows: dict[tuple[int | str, bool], list[list[float]]] = defaultdict(list)
        for item in content["annotations"]:
            x, y, w, h = item["bbox"]
            item.setdefault("area", w * h)
            row = [class_of[item["category_id"]], x + w / 2, y + h / 2, w, h]
            rows[item["image_id"], bool(item.setdefault("iscrowd", 0))].append(row)
        samples = []
        for image in content["images"]:
            scale = np.array([1, *(image["width"], image["height"]) * 2], np.float32)
            labels, crowds = (np.array(rows[image["id"], c], np.float32).reshape(-1, 5) / scale for c in (False, True))
            samples.append(Sample(folder / image["file_name"].replace("\\", "/"), labels, crowds))
        return Dataset(samples, coco=CocoTruth(content, [image["id"] for image in content["images"]], categories))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise DarknetError(f"{path} is not a COCO annotation file ({type(error).__name__}: {error})") from error


def _category_ids(path: Path, categories: list[dict[str, Any]], names: Sequence[str]) -> Sequence[int]:
    """For each class: by name if the names agree; else by COCO's own numbers; else in the order of the ids."""
    ids = {category["name"]: category["id"] for category in categories}
    if ids.keys() <= set(names):
        return [ids.get(name, -1 - class_id) for class_id, name in enumerate(names)]
    if coco.category_ids(names) is coco.CATEGORY_IDS and set(ids.values()) <= set(coco.CATEGORY_IDS):
        return coco.CATEGORY_IDS
    if len(categories) == len(names):
        return sorted(category["id"] for category in categories)
    raise DarknetError(f"{path} has {len(categories)} categories, which do not match the model's {len(names)} classes")


def _image_folder(path: Path, first: str, given: StrPath | None) -> Path:
    split, beside = path.stem.rpartition("_")[2], path.absolute().parent
    nearby = [top / sub for top in (beside, beside.parent) for sub in ("", "images", split, f"images/{split}")]
    for folder in [Path(given)] if given else [*nearby, Path()]:
        if (folder / first.replace("\\", "/")).is_file():
            return folder
    raise DarknetError(f"{path}: its picture {first} is not {f'in {given}' if given else 'nearby; give --images DIR'}")
