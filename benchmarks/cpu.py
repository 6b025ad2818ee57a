"""The CPU targets of docs/performance.md: make bench. Ratios are the peer's time over ours."""

import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import darknet_py as dn
from benchmarks.common import CORPUS, DARKNET_PY, PHOTO, ROOT, model_files, race_processes, row, run_process, table
from benchmarks.cores import in_openvino
from darknet_py.benchmark import OURS, PEERS, detection_jobs, forward_jobs, race
from darknet_py.model import open_model
from darknet_py.pictures.images import read_pixels
from darknet_py.support.cores import allowed_cores
from tests import corpus

SIDES = {"yolov3": 416, "yolov4": 416, "yolov4-tiny": 416, "yolov7": 640, "yolo-fastest": 320, "yoloface": 320}
ROUNDS = 7
LONG_RUN = """
import sys, numpy, darknet_py as dn
detector = dn.Detector(*sys.argv[1:3], device="cpu", precision=sys.argv[4])
noise = numpy.random.default_rng(0).integers(0, 256, (1500, 1500, 3), "u1")
for number in range(int(sys.argv[3])):
    detector(noise[: 100 + number * 37 % 1400, : 100 + number * 53 % 1400])
"""


def in_one_process(scratch):
    threads, detections, forwards = allowed_cores(), {}, {}
    for name, side in SIDES.items():
        if files := model_files(name, scratch):
            full, narrow = (dn.Detector(*files, size=side, device="cpu", precision=each) for each in ("fp32", "int16"))
            title, pixels = f"{name}, {side}", read_pixels(PHOTO)
            jobs = detection_jobs(full, files[1], pixels, threads) | {"int16": partial(narrow, pixels)}
            detections[title] = race(jobs, ROUNDS)
            engines = {"fp32": full.engine, "int16": narrow.engine}
            forwards[title] = race(forward_jobs(open_model(*files), engines, full.size, threads), ROUNDS)
    table("Array to detections", "fp32, ms", "int16, ms", "OpenCV, ms", "Ratio in fp32", "In int16")
    for title, times in detections.items():
        fp32, theirs, int16 = (1000 * time for time in times.values())
        row(title, fp32, int16, theirs, theirs / fp32, theirs / int16)
    table("Forward pass, ms", *forwards[title], "Best as it comes, over fp32", "Over int16")
    for title, times in forwards.items():
        best = min(time for name, time in times.items() if name in PEERS and "," not in name)
        row(title, *(1000 * time for time in times.values()), best / times["fp32"], best / times["int16"])


def score_errors(scratch):
    """Over the boxes and classes that score above 0.25 in float32, on the corpus's pictures."""
    table("Mean error of a score", "int16", "OpenVINO as it comes")
    for folder, images in corpus.trained(CORPUS):
        files = model_files(folder.name, scratch)
        full, narrow = (dn.Detector(*files, engine="tuned", precision=each) for each in ("fp32", "int16"))
        peer, errors = in_openvino(files, raw=True), []
        for image in images:
            x = full.network.input_for(read_pixels(CORPUS / image, full.network.input.channels), full.size)
            outputs = full.engine.forward(x)[0], narrow.engine.forward(x)[0], peer(x).to_tuple()
            exact, *others = (full.find_candidates(raw, -1).scores for raw in outputs)
            errors.append(np.abs(others - exact)[:, exact > 0.25])
        row(folder.name, *np.hstack(errors).mean(axis=1).tolist())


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
    for precision, pictures in (("fp32", 20), ("int16", 20), ("int16", 2000)):
        command = [sys.executable, "-c", LONG_RUN, *model_files("yolov3", scratch), pictures, precision]
        row(f"{pictures} in {precision}", run_process(command, scratch)[1])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for part in sys.argv[1:] or ("in_one_process", "score_errors", "whole_processes", "memory"):
            globals()[part](folder)
