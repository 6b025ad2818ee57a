"""The CPU engine, a folder and a video on more and more cores, beside OpenVINO: python -m benchmarks.cores [N...]"""

import io
import os
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from statistics import median

import cv2
import numpy as np

import darknet_py as dn
from benchmarks.common import model_files, row, table
from benchmarks.folders import link_pictures
from benchmarks.large import write_video
from darknet_py.benchmark import import_without_telemetry, race
from darknet_py.cli import main
from darknet_py.export import ExportOptions
from darknet_py.export.onnx_model import build_onnx
from darknet_py.model import open_model

openvino = import_without_telemetry("openvino")
NETWORKS = ("yolov3", "yolov4-tiny", "yolo-fastest")
PICTURES_PER_CORE, ROUNDS = 24, 3


def in_openvino(files, raw, **settings):
    """Our export, with OpenVINO's own choice of precision and threads."""
    model, core = open_model(*files), openvino.Core()
    exported = build_onnx(model, ExportOptions(size=model.network.size, batch=1, raw=raw)).SerializeToString()
    return core.compile_model(core.read_model(exported), "CPU", settings)


def detect_in_openvino(compiled, source, save):
    """As in OpenVINO's samples: OpenCV reads and resizes, and a queue of requests keeps the cores busy."""
    size, requests = tuple(compiled.input().shape)[:1:-1], openvino.AsyncInferQueue(compiled)

    def finish(request, job):
        (number, image), rows = job, request.get_output_tensor().data[0]
        rows = rows[rows[:, 4] > 0.25]
        slot, class_id = np.nonzero(rows[:, 4:5] * rows[:, 5:] > 0.25)
        boxes = np.c_[rows[slot, :2] - rows[slot, 2:4] / 2, rows[slot, 2:4]] * np.tile(
            np.divide(image.shape[1::-1], size), 2
        )
        for index in cv2.dnn.NMSBoxesBatched(boxes, rows[slot, 4] * rows[slot, 5 + class_id], class_id, 0.25, 0.45):
            cv2.rectangle(image, boxes[index].astype(int), (0, 255, 0), 2)
        if save:
            cv2.imwrite(f"{source}-{number}.jpg", image)

    requests.set_callback(finish)
    for job in enumerate(read_in_opencv(source)):
        requests.start_async({0: cv2.dnn.blobFromImage(job[1], 1 / 255, size, swapRB=True)}, job)
    requests.wait_all()


def read_in_opencv(source):
    if source.is_dir():
        yield from (cv2.imread(str(path)) for path in sorted(source.glob("*.jpg")))
        return
    video = cv2.VideoCapture(str(source))
    while (frame := video.read()[1]) is not None:
        yield frame


def run_command(*arguments):
    with redirect_stdout(io.StringIO()):
        assert main(list(map(str, arguments))) == 0


def seconds(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def measure(cores, scratch):
    for name in NETWORKS:
        files = model_files(name, scratch)
        detector, request = dn.Detector(*files, device="cpu"), in_openvino(files, raw=True).create_infer_request()
        x = np.random.default_rng(0).random((1, 3, *detector.size[::-1]), np.float32)
        theirs = partial(request.infer, x, share_inputs=True, share_outputs=True)
        ours, theirs = race({"ours": partial(detector.engine.forward, x), "theirs": theirs}, ROUNDS).values()
        row(f"{name}: forward pass", cores, 1000 * ours, 1000 * theirs, theirs / ours)

    count, files = PICTURES_PER_CORE * cores, model_files("yolov4-tiny", scratch)
    folder, video = Path(scratch, f"{cores}"), Path(scratch, f"{cores}.mp4")
    link_pictures(folder, count)
    write_video(video, count)
    detector, compiled = dn.Detector(*files, device="cpu"), in_openvino(files, False, PERFORMANCE_HINT="THROUGHPUT")
    saving = partial(run_command, "detect", *files, folder, "--device", "cpu", "--output", f"{scratch}/out")
    for title, source, job in (
        ("a folder", folder, lambda: list(detector.stream(folder))),
        ("a video", video, lambda: list(detector.stream(video))),
        ("a folder, saved", folder, saving),
    ):
        peer = partial(detect_in_openvino, compiled, source, save=job is saving)
        ours, theirs = map(median, zip(*((seconds(job), seconds(peer)) for _ in range(ROUNDS)), strict=True))
        row(f"yolov4-tiny: {title}", cores, 1000 * ours / count, 1000 * theirs / count, theirs / ours)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--in"]:
        measure(len(os.sched_getaffinity(0)), sys.argv[2])
        sys.exit()
    allowed, core = sorted(os.sched_getaffinity(0)), openvino.Core()
    print(*(core.get_property("CPU", key) for key in ("FULL_DEVICE_NAME", "INFERENCE_PRECISION_HINT")))
    table("Work", "Cores", "Ours, ms a picture", "OpenVINO, ms", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        for cores in map(int, sys.argv[1:]) if sys.argv[1:] else (n for n in (2, 4, 8, 16) if n <= len(allowed)):
            os.sched_setaffinity(0, allowed[:cores])  # Runtimes count their cores once, so each count gets a process.
            subprocess.run([sys.executable, "-m", "benchmarks.cores", "--in", folder], check=True)
