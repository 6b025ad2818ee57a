"""The result files of `detector valid`, in the formats of five benchmarks."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from darknet_py.datasets import coco
from darknet_py.datasets.data_file import DataFile
from darknet_py.outputs.names import file_name
from darknet_py.results import Detections
from darknet_py.support.errors import DarknetError
from darknet_py.support.writing import check_derived, write_text

THRESHOLD, NMS = 0.001, 0.6
_STEMS = {"coco": "coco_results", "imagenet": "imagenet-detection", "kitti": "kitti_results", "bdd": "bdd_results"}


class ResultFiles:
    """Those for `pictures`, which are checked at once."""

    def __init__(self, data: DataFile, out: str | None, pictures: Sequence[str], names: Sequence[str]) -> None:
        self._kind = kind = data.values.get("eval", "voc")
        if kind == "coco" and len(names) > len(coco.CATEGORY_IDS):
            raise DarknetError(f"eval=coco has ids for 80 classes, not {len(names)}")
        self._folder, self._stem = (
            data.output_folder("results", "results"),
            out or _STEMS.get(kind, "comp4_det_test_"),
        )
        subjects = map(_image_name, pictures) if kind == "kitti" else names
        self._lines: dict[Path, list[str]] = {self._path(subject): [] for subject in subjects}
        check_derived(self._lines, [data.path, data.find("valid")])

    def write(self, results: Iterable[Detections]) -> None:
        path_of = cache(self._path)
        for number, found in enumerate(results, start=1):
            for subject, line in _records(found, number, self._kind):
                self._lines.setdefault(path_of(subject), []).append(line)
        for path, lines in self._lines.items():
            is_json = path.suffix == ".json"
            write_text(path, "[\n" + ",\n".join(lines) + "\n]\n" if is_json else "".join(f"{line}\n" for line in lines))

    def _path(self, subject: str) -> Path:
        """KITTI has a file for each picture, and Pascal VOC one for each class."""
        if self._kind not in _STEMS:
            return self._folder / f"{self._stem}{file_name(subject)}.txt"
        endings = {"kitti": f"/data/{subject}.txt", "imagenet": ".txt"}
        return self._folder / (self._stem + endings.get(self._kind, ".json"))


def _records(found: Detections, number: int, kind: str) -> Iterator[tuple[str, str]]:
    """Each line, after the picture or class that its file is about."""
    image = _image_name(found.source or "")
    if kind == "coco":
        for record in coco.results(found, coco.image_id(image), coco.CATEGORY_IDS):
            yield "", json.dumps(record, separators=(", ", ":"))
    elif kind == "bdd":
        name = Path(found.source or "").name
        for row in found:
            yield "", json.dumps({"name": name, "category": row.name, "bbox": row.xyxy, "score": row.confidence})
    elif kind == "imagenet":
        for row in found:
            yield "", f"{number} {row.class_id + 1} {_numbers(row.confidence, *row.xyxy)}"
    elif kind == "kitti":
        for row in found:
            yield image, f"{row.name} -1 -1 -10 {_numbers(*row.xyxy)} -1 -1 -1 -1000 -1000 -1000 -10 {row.confidence:f}"
    else:
        counted_from_one = (found.unclipped + 1).clip(1, found.size * 2).tolist()
        for row, box in zip(found, counted_from_one, strict=True):
            yield row.name, f"{image} {_numbers(row.confidence, *box)}"


def _image_name(path: str) -> str:
    return Path(path).name.partition(".")[0]


def _numbers(*values: float) -> str:
    return " ".join(f"{value:f}" for value in values)
