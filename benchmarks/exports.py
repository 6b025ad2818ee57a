"""Export time and memory, and int8 beside fp32: python -m benchmarks.exports"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

import darknet_py as dn
from benchmarks.common import DARKNET_PY, PHOTO, model_files, race_processes, row, table
from darknet_py.benchmark import race

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        table("Exporting yolov3, with its check", "Seconds", "Peak MB")
        export = [DARKNET_PY, "export", *model_files("yolov3", scratch), "--output"]
        commands = {suffix: [*export, f"out{suffix}"] for suffix in (".onnx", ".safetensors", ".py")}
        for suffix, figures in race_processes(commands, scratch, rounds=3).items():
            row(suffix, *figures)

        model, jobs = dn.load(*model_files("yolov4-tiny", scratch)), {}
        for precision, options in (("fp32", {}), ("int8", {"calibration": PHOTO.parent})):
            path = Path(scratch, f"{precision}.onnx")
            model.export(path, precision=precision, size=(416, 416), batch=1, **options)
            x = np.random.default_rng(0).random((1, 3, 416, 416), np.float32)
            jobs[precision] = partial(onnxruntime.InferenceSession(path).run, None, {"input": x})
        table("yolov4-tiny in ONNX Runtime", "ms", "File, MB")
        for precision, seconds in race(jobs, 5).items():
            row(precision, 1000 * seconds, Path(scratch, f"{precision}.onnx").stat().st_size / 1e6)
