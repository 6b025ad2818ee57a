"""COCO's annotation files."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from darknet_py.datasets.pixel_boxes import box_around, labelled_size, pixel_sample
from darknet_py.datasets.samples import CocoTruth, Dataset, Record
from darknet_py.support import limits
from darknet_py.support.errors import DarknetError
from darknet_py.support.files import StrPath, reporting
from darknet_py.support.paths import PathFinder, parent_of


def read_coco(path: Path, images: StrPath | None) -> Dataset:
    """The classes are the categories, in the order of their ids."""
    try:
        with reporting(path):
            if path.stat().st_size > limits.ANNOTATION_BYTES:
                raise DarknetError(f"{path}: larger than the limit of {limits.ANNOTATION_BYTES:,} bytes")
            content = json.loads(path.read_bytes())
        if isinstance(content, list):
            raise DarknetError(f"{path} is a list, not COCO's annotations; from a labelling tool, export COCO or YOLO")
        image_ids = [image["id"] for image in content["images"]]
        if not image_ids:
            raise DarknetError(f"{path} has no pictures")
        if len(set(image_ids)) < len(image_ids):
            raise DarknetError(f"{path}: some images share an id, so it is unclear whose annotations are whose")
        if content["annotations"] and {item["image_id"] for item in content["annotations"]}.isdisjoint(image_ids):
            raise DarknetError(f"{path}: no annotation's image_id is the id of one of its images")
        categories = _categories(content)
        rows, samples, sizes = _rows(content["annotations"], list(categories)), [], []
        for image, picture in zip(content["images"], _pictures(path, content["images"], images), strict=True):
            sizes.append(labelled_size(picture, [float(image.get(side) or 0) for side in ("width", "height")], path))
            samples.append(pixel_sample(picture, rows[image["id"]], sizes[-1]))
        truth = CocoTruth(content["annotations"], image_ids, sizes, list(categories))
        return Dataset(samples, coco=truth, names=tuple(categories.values()), origin=path)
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
    return CocoTruth(annotations, range(len(sizes)), sizes, range(len(names)))


def _rows(annotations: list[Record], categories: Sequence[int]) -> dict[int | str, list[list[float]]]:
    """For each picture, as `pixel_sample` takes them. This also gives the annotations what COCO's scorer needs."""
    class_of = {category: class_id for class_id, category in enumerate(categories)}
    rows: dict[int | str, list[list[float]]] = defaultdict(list)
    for number, item in enumerate(annotations, start=1):
        try:
            outline = item.pop("segmentation", None)
            if not item.get("bbox"):
                left, top, right, bottom = box_around([float(n) for polygon in outline for n in polygon])
                item["bbox"] = left, top, right - left, bottom - top
            x, y, w, h = item["bbox"] = list(map(float, item["bbox"]))
            item["area"], item["iscrowd"] = float(item.get("area", w * h)), int(item.get("iscrowd") or 0)
            rows[item["image_id"]].append([class_of[item["category_id"]], x, y, x + w, y + h, item["iscrowd"]])
        except (ValueError, TypeError, KeyError):
            raise ValueError(f"annotation {number} needs a bbox of four numbers, and a listed category_id") from None
    return rows


def _categories(content: Record) -> dict[int, str]:
    """Roboflow lists the classes' parent as one more category, and may give it the name of a class."""
    used, listed = {item["category_id"] for item in content["annotations"]}, content["categories"]
    parents = {c.get("supercategory") for c in listed if c.get("supercategory") != c["name"]}
    parents |= {c["name"] for c in listed if c.get("supercategory") == "none"} & {
        c.get("supercategory") for c in listed
    }
    kept = [c for c in listed if c["id"] in used or c["name"] not in parents]
    return {category["id"]: str(category["name"]) for category in sorted(kept, key=lambda category: category["id"])}


def _pictures(path: Path, images: list[Record], given: StrPath | None) -> Iterator[Path]:
    split = path.stem.rpartition("_")[2]
    nearby = [
        top / sub for top in (path.parent, parent_of(path.parent)) for sub in (f"images/{split}", split, "", "images")
    ]
    finder = PathFinder(path, [Path(given)] if given else [*filter(Path.is_dir, nearby), Path()])
    for image in images:
        if (picture := finder.find(image["file_name"])) is None:
            where = f"in {given}" if given else "nearby; give --images DIR"
            raise DarknetError(f"{path}: its picture {image['file_name']} is not {where}")
        yield picture
