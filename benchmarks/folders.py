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
    table("Work on 1,000 pictures", "ms a picture", "Peak MB", "OpenCV, ms", "Ratio")
    with tempfile.TemporaryDirectory() as scratch:
        link_pictures(Path(scratch, "in"), 1000)
        for name, side in (("yolov4-tiny", 416), ("yolo-fastest", 320)):
            files = model_files(name, scratch)
            opencv = [sys.executable, ROOT / "benchmarks/opencv_detect.py", *files, side, "in"]
            commands = {
                "detect": [DARKNET_PY, "detect", *files, "in"],
                "saving": opencv,
                "detect --json --no-save": [DARKNET_PY, "detect", *files, "in", "--json", "--no-save"],
                "listing": [*opencv, "--no-save"],
                "eval": [DARKNET_PY, "eval", *files, "--data", "in"],
            }
            results = race_processes(commands, scratch, rounds=3)
            for work, peer in (("detect", "saving"), ("detect --json --no-save", "listing"), ("eval", "listing")):
                (seconds, megabytes), theirs = results[work], results[peer][0]
                row(f"{name}: {work}", seconds, megabytes, theirs, theirs / seconds)
