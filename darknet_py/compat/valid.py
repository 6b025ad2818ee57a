"""The result files of `detector valid`, in the formats of five benchmarks."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from darknet_py import coco
from darknet_py.data_file import DataFile
from darknet_py.errors import DarknetError
from darknet_py.files import replacing
from darknet_py.outputs import file_name
from darknet_py.results import Detections

THRESHOLD, NMS = 0.001, 0.6
_STEMS = {"coco": "coco_results", "imagenet": "imagenet-detection", "kitti": "kitti_results", "bdd": "bdd_results"}


def write_results(results: Iterable[Detections], data: DataFile, out: str | None) -> None:
    kind = data.values.get("eval", "voc")
    stem = out or _STEMS.get(kind, "comp4_det_test_")
    files: dict[str, list[str]] = defaultdict(list)
    for number, found in enumerate(results, start=1):
        for name, line in _records(found, number, kind, stem):
            files[name] += [line] if line else []
    for name, lines in files.items():
        text = "[\n" + ",\n".join(lines) + "\n]\n" if name.endswith(".json") else "".join(f"{line}\n" for line in lines)
        with replacing(Path(data.values.get("results", "results"), name)) as scratch:
            scratch.write_text(text, encoding="utf-8")


def _records(found: Detections, number: int, kind: str, stem: str) -> Iterator[tuple[str, str]]:
    """Pairs of a file and a line. An empty line only makes sure of the file."""
    source = Path(found.source or "")
    image = source.name.partition(".")[0]
    if kind == "coco":
        if len(found.names) > len(coco.CATEGORY_IDS):
            raise DarknetError(f"eval=coco has ids for 80 classes, not {len(found.names)}")
        lines = [
            json.dumps(r, separators=(", ", ":")) for r in coco.results(found, coco.image_id(image), coco.CATEGORY_IDS)
        ]
        yield from ((f"{stem}.json", line) for line in ["", *lines])
    elif kind == "bdd":
        records = ({"name": source.name, "category": r.name, "bbox": r.xyxy, "score": r.confidence} for r in found)
        yield from ((f"{stem}.json", line) for line in ["", *map(json.dumps, records)])
    elif kind == "imagenet":
        lines = [f"{number} {r.class_id + 1} {_numbers(r.confidence, *r.xyxy)}" for r in found]
        yield from ((f"{stem}.txt", line) for line in ["", *lines])
    elif kind == "kitti":
        lines = [
            f"{r.name} -1 -1 -10 {_numbers(*r.xyxy)} -1 -1 -1 -1000 -1000 -1000 -10 {r.confidence:f}" for r in found
        ]
        yield from ((f"{stem}/data/{image}.txt", line) for line in ["", *lines])
    else:
        if number == 1:
            yield from ((f"{stem}{file_name(name)}.txt", "") for name in found.names)
        counted_from_one = (found.unclipped + 1).clip(1, found.size * 2).tolist()
        for row, box in zip(found, counted_from_one, strict=True):
            yield f"{stem}{file_name(row.name)}.txt", f"{image} {_numbers(row.confidence, *box)}"


def _numbers(*values: float) -> str:
    return " ".join(f"{value:f}" for value in values)
