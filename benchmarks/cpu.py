"""The CPU targets of docs/performance.md: make bench. Ratios are the peer's time over ours."""

import shutil
import sys
import tempfile
from pathlib import Path

import darknet_py as dn
from benchmarks.common import DARKNET_PY, PHOTO, ROOT, model_files, race_processes, row, run_process, table
from darknet_py.benchmark import OURS, detection_jobs, forward_jobs, race
from darknet_py.model import open_model
from darknet_py.pictures.images import read_pixels
from darknet_py.support.cores import allowed_cores

SIDES = {"yolov3": 416, "yolov4": 416, "yolov4-tiny": 416, "yolov7": 640, "yolo-fastest": 320, "yoloface": 320}
ROUNDS = 7
LONG_RUN = """
import sys, numpy, darknet_py as dn
detector, noise = dn.Detector(*sys.argv[1:3]), numpy.random.default_rng(0).integers(0, 256, (1500, 1500, 3), "u1")
for number in range(int(sys.argv[3])):
    detector(noise[: 100 + number * 37 % 1400, : 100 + number * 53 % 1400])
"""


def in_one_process(scratch):
    threads, detections, forwards = allowed_cores(), [], []
    for name, side in SIDES.items():
        if files := model_files(name, scratch):
            detector, title = dn.Detector(*files, size=side), f"{name}, {side}"
            detections.append((title, race(detection_jobs(detector, files[1], read_pixels(PHOTO), threads), ROUNDS)))
            forwards.append(
                (title, race(forward_jobs(open_model(*files), detector.engine, detector.size, threads), ROUNDS))
            )
    table("Array to detections", "Ours, ms", "OpenCV, ms", "Ratio")
    for title, times in detections:
        row(title, 1000 * times[OURS], 1000 * times["OpenCV"], times["OpenCV"] / times[OURS])
    table("Forward pass", "Ours, ms", "ONNX Runtime, ms", "OpenVINO, ms", "Ratio to the faster")
    for title, times in forwards:
        ours, *peers = times.values()
        row(title, *(1000 * time for time in times.values()), min(peers) / ours)


def whole_processes(scratch):
    table("A process on one picture", "Seconds", "Peak MB", "Ratio")
    for name in ("yolov3", "yolov4-tiny"):
        files = model_files(name, scratch)
        commands = {
            OURS: [DARKNET_PY, "detect", *files, PHOTO],
            "OpenCV script": [sys.executable, ROOT / "benchmarks" / "opencv_detect.py", *files, 416, PHOTO],
        }
        if name == "yolov3" and shutil.which("darknet"):
            Path(scratch, "coco.data").write_text(f"classes=80\nnames={ROOT / 'cfg' / 'coco.names'}\n")
            commands["Debian's darknet"] = [
                "darknet",
                "detector",
                "test",
                "coco.data",
                *files,
                PHOTO,
                "-out",
                "darknet",
            ]
        results = race_processes(commands, scratch, ROUNDS if name != "yolov3" else 3)
        for runner, (seconds, megabytes) in results.items():
            row(f"{name}: {runner}", seconds, megabytes, seconds / results[OURS][0])


def memory(scratch):
    table("Tuned engine on yolov3, pictures of changing sizes", "Peak MB")
    for pictures in (20, 2000):
        row(
            pictures,
            run_process([sys.executable, "-c", LONG_RUN, *model_files("yolov3", scratch), pictures], scratch)[1],
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for part in sys.argv[1:] or ("in_one_process", "whole_processes", "memory"):
            globals()[part](folder)
