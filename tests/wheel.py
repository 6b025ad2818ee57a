"""Builds the wheel, installs it without torch as the README shows, and runs it elsewhere: python -m tests.wheel"""

import re
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run(*command, folder, check=True):
    return subprocess.run(command, cwd=folder, check=check, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def needed_for_detection():
    return re.search(r"pip install --no-deps \.\npip install (.*)", (ROOT / "README.md").read_text("utf-8"))[1].split()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        # From a copy, so that no build folder of an earlier layout gets into the wheel.
        left_out = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__", "yolo*.weights")
        source = shutil.copytree(ROOT, Path(scratch, "source"), ignore=left_out)
        run(sys.executable, "-m", "build", "--outdir", scratch, folder=source)
        shutil.rmtree(source)
        venv.create(Path(scratch, "venv"), with_pip=True)
        pip, command = (Path(scratch, "venv", "bin", name) for name in ("pip", "darknet-py"))
        run(pip, "install", "--no-deps", *Path(scratch).glob("*.whl"), folder=scratch)
        run(pip, "install", *needed_for_detection(), folder=scratch)

        for arguments, expected in (
            ("demo", "7 detections"),
            ("detect shapes predictions/shapes.jpg --engine tuned --no-save", "circle"),
            ("info yolov3", "248,007,048 bytes"),
            ("export shapes --output model.onnx", "error: this needs torch"),
        ):
            output = run(command, *arguments.split(), folder=scratch, check=False).stdout
            assert expected in output, output
    print("The wheel works without torch, outside the checkout.")
