"""The files that `detect` saves. A picture whose name is taken gets another."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from math import ceil, floor
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from darknet_py.datasets import coco
from darknet_py.datasets.labels import label_text
from darknet_py.outputs.dataset import DatasetWriter
from darknet_py.outputs.growing import json_array
from darknet_py.outputs.labels import LabelExistsError, save_labels
from darknet_py.outputs.names import file_name, next_name, source_path
from darknet_py.outputs.table import DETECTION_COLUMNS, csv_table, detection_rows
from darknet_py.pictures.drawing import draw
from darknet_py.pictures.saving import save_picture
from darknet_py.results import Detections
from darknet_py.support.errors import DarknetError
from darknet_py.support.files import StrPath
from darknet_py.support.writing import COCO_RESULTS, CROPPED, TABLE, check_named, is_ours, remove_ours

if TYPE_CHECKING:
    from darknet_py.outputs.video import VideoWriter

_LONGEST_JPEG_SIDE = 65_500


@dataclass(frozen=True)
class Wanted:
    folder: Path
    pictures: bool = True
    labels: bool = False
    crops: bool = False
    coco: Path | None = None
    overwrite: bool = False
    csv: Path | None = None
    dataset: Path | None = None
    dataset_format: str = "yolo"


class _Names(NamedTuple):
    """Those of one source's files, and its id in COCO's results."""

    annotated: Path
    label_stem: str
    image_id: str


class Outputs(ExitStack):
    """However its block ends, the files hold what was written until then."""

    def __init__(self, wanted: Wanted, inputs: Iterable[StrPath]) -> None:
        super().__init__()
        self._wanted = wanted
        self._inputs = [str(path) for path in inputs]
        self._taken = {_identity(Path(path)) for path in self._inputs}
        self._stems: set[str] = set()
        self._namesakes = Counter[str]()
        self._ids = Counter[str]()
        self._video: VideoWriter | None = None
        self._video_files = ExitStack()
        self.callback(self._video_files.close)
        self._earlier = _earlier_series(wanted)
        if wanted.dataset:
            self._dataset = self.enter_context(closing(DatasetWriter(wanted.dataset, wanted.dataset_format)))
        if wanted.csv:
            check_named(wanted.csv, TABLE, self._inputs)
            self._add_to_table = self.enter_context(csv_table(wanted.csv, DETECTION_COLUMNS))
        if wanted.coco:
            check_named(wanted.coco, COCO_RESULTS, self._inputs)
            self._add_to_coco = self.enter_context(json_array(wanted.coco))

    def write(self, found: Detections) -> Path | None:
        """Returns the annotated picture's path, or a video's at its first frame. It draws on the picture itself."""
        wanted, saved = self._wanted, None
        if found.frame is None or found.frame.is_first:
            self._video_files.close()
            self._names = self._claim(found)
            saved = self._names.annotated
            remove_ours(path for path in self._earlier.pop((saved.stem, bool(found.frame)), ()) if self._is_free(path))
        names, number = self._names, "" if found.frame is None else f"_{found.frame.number:06}"
        clean = self._dataset.write(found) if wanted.dataset else None
        if wanted.crops:
            self._write_crops(found, names.annotated.stem + number)
        if wanted.pictures and found.frame:
            self._write_frame(found, saved)
        elif wanted.pictures and saved:
            save_picture(draw(found.picture(), found, found.tracker_id), saved)
        if wanted.csv:
            self._add_to_table(detection_rows(found))
        if wanted.coco:
            for record in coco.results(found, coco.image_id(names.image_id + number), coco.category_ids(found.names)):
                self._add_to_coco(json.dumps(record))
        if wanted.labels:
            path = wanted.folder / f"{names.label_stem}{number}.txt"
            if path.exists() and _identity(path) in self._taken:
                raise LabelExistsError(f"{path} is an input, and is kept")
            picture = None if found.frame or not found.source else Path(found.source)
            save_labels(label_text(found), path, picture, wanted.overwrite, "--overwrite")
        return saved if wanted.pictures else clean

    def _claim(self, found: Detections) -> _Names:
        """Labels are named after the picture that they will lie beside: in the source's own folder, the source."""
        source = source_path(found)
        self._taken.add(_identity(source))
        usual = ".jpg" if max(found.size) <= _LONGEST_JPEG_SIDE else ".png"
        suffix = ".mp4" if found.frame else source.suffix if source.suffix.lower() in (".png", ".jpeg") else usual
        base = file_name(source.stem or "stream")
        is_beside = found.frame is None and _identity(source.parent) == _identity(self._wanted.folder)
        is_live = found.frame is not None and not os.path.isfile(found.source or "")
        while True:
            stem = next_name(base, self._namesakes)
            path = self._wanted.folder / f"{stem}{suffix}"
            if is_live and (
                path.exists() or (stem, True) in self._earlier
            ):  # What a camera showed does not come again.
                continue
            if stem.lower() not in self._stems and (not self._wanted.pictures or self._is_free(path)):
                self._stems.add(stem.lower())
                return _Names(path, source.stem if is_beside else stem, next_name(base, self._ids))

    def _is_free(self, path: Path) -> bool:
        return not path.exists() or (_identity(path) not in self._taken and is_ours(path))

    def _write_frame(self, found: Detections, start: Path | None) -> None:
        if start and found.frame:
            from darknet_py.outputs.video import saving_video

            self._video = self._video_files.enter_context(saving_video(start, found))
        assert self._video
        self._video.write(found)

    def _write_crops(self, found: Detections, stem: str) -> None:
        image = found.picture()
        for number, row in enumerate(found, start=1):
            left, top = map(floor, row.xyxy[:2])
            right, bottom = map(ceil, row.xyxy[2:])
            path = self._wanted.folder / "crops" / file_name(row.name) / f"{stem}_{number}.jpg"
            if not self._is_free(path):
                raise DarknetError(f"{path} is an input, or was not saved by darknet-py; choose another --output")
            if right > left and bottom > top:
                save_picture(image.crop((left, top, right, bottom)), path, CROPPED)


def _earlier_series(wanted: Wanted) -> dict[tuple[str, bool], list[Path]]:
    """The crops and frames' labels that are there, if this run saves such, by stem and by being from a video."""
    series = defaultdict[tuple[str, bool], list[Path]](list)
    for path in wanted.folder.glob("crops/*/*.jpg") if wanted.crops else ():
        for pattern, is_video in ((r"(.*)_\d+", False), (r"(.*)_\d{6,}_\d+", True)):
            if match := re.fullmatch(pattern, path.stem):
                series[match[1], is_video].append(path)
    for path in wanted.folder.glob("*.txt") if wanted.labels else ():
        if match := re.fullmatch(r"(.*)_\d{6,}", path.stem):
            series[match[1], True].append(path)
    return series


def _identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None
