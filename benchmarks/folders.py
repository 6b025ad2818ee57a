"""Whole commands on folders of the corpus's COCO pictures: python -m benchmarks.folders"""

import sys
import tempfile
from itertools import cycle
from pathlib import Path

from benchmarks.common import CORPUS, DARKNET_PY, ROOT, model_files, race_processes, row, table


def link_pictures(folder, count):
    folder.mkdir()
    for number, picture in zip(range(count), cycle(sorted((CORPUS / "datasets/coco/images").iterdir()))):
        label = CORPUS / "datasets/coco/labels" / f"{picture.stem}.txt"
        (folder / f"{number:05}.jpg").symlink_to(picture)
        (folder / f"{number:05}.txt").write_bytes(label.read_bytes())


if __name__ == "__main__":
    table("Work", "Pictures", "ms a picture", "Peak MB", "OpenCV's time over this")
    with tempfile.TemporaryDirectory() as scratch:
        for count in (1000, 10_000):
            link_pictures(Path(scratch, str(count)), count)
        for name, side, count in (
            ("yolov4-tiny", 416, 1000),
            ("yolo-fastest", 320, 1000),
            ("yolo-fastest", 320, 10_000),
        ):
            files = model_files(name, scratch)
            commands = {
                "detect --json": [DARKNET_PY, "detect", *files, count, "--json", "--no-save"],
                "eval": [DARKNET_PY, "eval", *files, "--data", count],
            }
            if count == 1000:
                commands["OpenCV loop"] = [sys.executable, ROOT / "benchmarks/opencv_detect.py", *files, side, count]
            results = race_processes(commands, scratch, rounds=3 if count == 1000 else 1)
            for work, (seconds, megabytes) in results.items():
                ratio = results["OpenCV loop"][0] / seconds if count == 1000 else ""
                row(f"{name}: {work}", count, 1000 * seconds / count, megabytes, ratio)
