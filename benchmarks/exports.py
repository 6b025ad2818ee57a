"""Export time and memory, and int8 beside fp32: python -m benchmarks.exports"""

import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

import darknet_py as dn
from benchmarks.common import CORPUS, DARKNET_PY, PHOTO, model_files, race_processes, row, table
from darknet_py.benchmark import race
from darknet_py.evaluate import evaluate

EXPORTS = [*product(("fp32", "int8"), (".onnx", ".tflite")), ("fp32", ".param")]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        table("Exporting yolov3, with its check", "Seconds", "Peak MB")
        export = [DARKNET_PY, "export", *model_files("yolov3", scratch), "--output"]
        commands = {
            suffix: [*export, f"out{suffix}"] for suffix in (".onnx", ".tflite", ".param", ".safetensors", ".py")
        }
        for suffix, figures in race_processes(commands, scratch, rounds=3).items():
            row(suffix, *figures)

        table("Export", "Forward pass, ms", "MB", "mAP@0.5")
        for name in ("yolov4-tiny", "yolo-fastest"):
            model, detectors, sizes = dn.load(*model_files(name, scratch)), {}, {}
            for precision, suffix in EXPORTS:
                path, pictures = (
                    Path(scratch, f"{name}-{precision}{suffix}"),
                    PHOTO.parent if precision == "int8" else None,
                )
                files = model.export(
                    path, precision=precision, size=model.network.size, batch=1, calibration=pictures
                ).files
                detectors[path.name], sizes[path.name] = dn.Detector(path), sum(file.stat().st_size for file in files)
            x = np.random.default_rng(0).random(model.network.input.shape, np.float32)
            for title, seconds in race(
                {title: partial(each.engine.forward, x) for title, each in detectors.items()}, 5
            ).items():
                row(
                    title,
                    1000 * seconds,
                    sizes[title] / 1e6,
                    f"{evaluate(detectors[title], CORPUS / 'datasets/coco').map:.4f}",
                )
