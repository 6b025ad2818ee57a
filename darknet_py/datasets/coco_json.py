"""COCO's annotation files."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence, Set
from pathlib import Path

import numpy as np

from darknet_py.datasets.samples import CocoTruth, Dataset, Record, Sample
from darknet_py.support.errors import DarknetError
from darknet_py.support.files import StrPath, reporting

# Darknet's list of COCO's classes has Pascal VOC's words for these.
_COCO_WORDS = {"motorbike": "motorcycle", "aeroplane": "airplane", "sofa": "couch", "tvmonitor": "tv"}


def read_coco(path: Path, names: Sequence[str] | None, images: StrPath | None) -> Dataset:
    """Without `names`, the classes are the categories, in the order of their ids."""
    try:
        with reporting(path):
            content = json.loads(path.read_bytes())
        image_ids = [image["id"] for image in content["images"]]
        if len(set(image_ids)) < len(image_ids):
            raise DarknetError(f"{path}: some images share an id, so it is unclear whose annotations are whose")
        if content["annotations"] and {item["image_id"] for item in content["annotations"]}.isdisjoint(image_ids):
            raise DarknetError(f"{path}: no annotation's image_id is the id of one of its images")
        used = {item["category_id"] for item in content["annotations"]}
        categories = _category_ids(path, content["categories"], used, names)
        folder = _image_folder(path, content["images"][0]["file_name"], images)
        with np.errstate(all="raise", under="ignore"):
            return Dataset(
                _samples(content, categories, folder), coco=CocoTruth(content["annotations"], image_ids, categories)
            )
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise DarknetError(f"{path} is not a COCO annotation file ({type(error).__name__}: {error})") from error


def as_coco(dataset: Dataset, sizes: Sequence[tuple[int, int]], names: Sequence[str]) -> CocoTruth:
    """The truth in COCO's form, for pictures of these (width, height)."""
    if dataset.coco:
        return dataset.coco
    annotations: list[Record] = []
    for image, (sample, size) in enumerate(zip(dataset.samples, sizes, strict=True)):
        for crowd, labels in enumerate((sample.labels, sample.difficult)):
            for class_id, x, y, w, h in (labels * (1, *size, *size)).tolist():
                place = {"bbox": [x - w / 2, y - h / 2, w, h], "area": w * h, "iscrowd": crowd}
                annotations.append({"image_id": image, "category_id": int(class_id), **place})
    return CocoTruth(annotations, range(len(sizes)), range(len(names)))


def _samples(content: Record, categories: Sequence[int], folder: Path) -> list[Sample]:
    """This also gives the annotations what the COCO scorer needs of them."""
    class_of = {category: class_id for class_id, category in enumerate(categories)}
    rows: dict[tuple[int | str, bool], list[list[float]]] = defaultdict(list)
    for number, item in enumerate(content["annotations"], start=1):
        try:
            x, y, w, h = item["bbox"] = list(map(float, item["bbox"]))
            item["area"], item["iscrowd"] = float(item.get("area", w * h)), int(item.get("iscrowd") or 0)
            row = [class_of[item["category_id"]], x + w / 2, y + h / 2, w, h]
        except (ValueError, TypeError, KeyError):
            raise ValueError(f"annotation {number} needs a bbox of four numbers, and a listed category_id") from None
        rows[item["image_id"], bool(item["iscrowd"])].append(row)
    samples = []
    for image in content["images"]:
        scale = np.array([1, *(image["width"], image["height"]) * 2], np.float32)
        labels, crowds = (np.array(rows[image["id"], c], np.float32).reshape(-1, 5) / scale for c in (False, True))
        if not (np.isfinite(labels).all() and np.isfinite(crowds).all()):
            raise ValueError(f"image {image['id']} has a size or a box that is not a number")
        samples.append(Sample(folder / image["file_name"].replace("\\", "/"), labels, crowds))
    return samples


def _category_ids(path: Path, categories: list[Record], used: Set[int], names: Sequence[str] | None) -> list[int]:
    """For each class: by name if the names agree, or else in the order of the ids."""
    if names is None or len(categories) != len(names):  # Roboflow lists the classes' parent as one more category.
        parents = {c.get("supercategory") for c in categories if c.get("supercategory") != c["name"]}
        categories = [c for c in categories if c["id"] in used or c["name"] not in parents]
    categories = sorted(categories, key=lambda category: category["id"])
    in_order = [category["id"] for category in categories]
    if names is None:
        return in_order
    classes = {_plain(name): n for n, name in enumerate(names)} | {name: n for n, name in enumerate(names)}
    matches = [classes.get(c["name"], classes.get(_plain(c["name"]))) for c in categories]
    by_name = dict(zip(matches, in_order, strict=True))
    by_name.pop(None, None)
    if len(by_name) == len(categories) or (len(categories) != len(names) and used <= set(by_name.values())):
        return [by_name.get(class_id, -1 - class_id) for class_id in range(len(names))]
    agrees = all(match in (None, n) or names[match].isdecimal() for n, match in enumerate(matches))
    if len(categories) == len(names) and agrees:
        return in_order
    odd = next((c for c, match in zip(categories, matches, strict=True) if match is None), categories[-1])
    raise DarknetError(
        f"{path}: its {len(categories)} categories, such as {odd['name']}, match the model's {len(names)} classes "
        "neither by name nor in order; give --names with the JSON's words, in the model's order"
    )


def _plain(name: object) -> str:
    word = re.sub(r"[ _-]", "", str(name)).casefold()
    return _COCO_WORDS.get(word, word)


def _image_folder(path: Path, first: str, given: StrPath | None) -> Path:
    split, beside = path.stem.rpartition("_")[2], path.absolute().parent
    nearby = [top / sub for top in (beside, beside.parent) for sub in ("", "images", split, f"images/{split}")]
    for folder in [Path(given)] if given else [*nearby, Path()]:
        if (folder / first.replace("\\", "/")).is_file():
            return folder
    raise DarknetError(f"{path}: its picture {first} is not {f'in {given}' if given else 'nearby; give --images DIR'}")
