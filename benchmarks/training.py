"""Training yolov3-tiny at 416 beside Debian's darknet, on drawn scenes: python -m benchmarks.training"""

import os
import re
import runpy
import subprocess
import tempfile
import time
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np
import torch

import darknet_py as dn
from benchmarks.common import ROOT, row, table
from darknet_py.datasets.reading import read_dataset
from darknet_py.train.data import Examples
from darknet_py.train.recipe import RecipeReader
from darknet_py.train.trainer import train

BATCH = 8


def prepare():
    scenes = runpy.run_path(str(ROOT / "examples" / "draw_shapes.py"))
    rng = np.random.default_rng(0)
    for number in range(32):
        image, labels = scenes["scene"](rng, (640, 480))
        image.save(f"{number}.jpg")
        np.savetxt(f"{number}.txt", labels, "%d %f %f %f %f")
    Path("train.list").write_text("".join(f"{number}.jpg\n" for number in range(32)))
    Path("valid.list").write_text("0.jpg\n")
    Path("obj.data").write_text("train=train.list\nvalid=valid.list\nbackup=.\n")
    text = (ROOT / "cfg" / "yolov3-tiny.cfg").read_text()
    Path("model.cfg").write_text(text.replace("\nbatch=1\n", f"\nbatch={BATCH}\n").replace("random=1", "random=0"))


def our_steps(folder):
    times = []
    train(
        "model.cfg",
        data="obj.data",
        output=folder,
        iterations=48,
        burn_in=1000,
        say=len,
        on_step=lambda now: times.append(time.perf_counter()),
    )
    return np.diff(times).tolist()


def darknets_steps():
    command = ["stdbuf", "-oL", "darknet", "detector", "train", "obj.data", "model.cfg"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        reports = filter(None, (re.search(r"rate, ([\d.]+) seconds", line) for line in process.stdout))
        seconds = [float(report[1]) for report in islice(reports, 2)]
        process.kill()
    return seconds


def loader_and_loss():
    """Seconds for a batch, each alone; the loader on one thread."""
    model = dn.load("model.cfg")
    examples = Examples(read_dataset("train.list", None), model.network, RecipeReader(model.network).augmentation(), 0)
    loss, times = dn.Loss(model), []
    raw = [x.detach().requires_grad_() for x in model(torch.rand(BATCH, 3, 416, 416), raw=True)]
    for step in range(9):
        start = time.perf_counter()
        batch = examples.batch(range(step * BATCH, (step + 1) * BATCH), (416, 416))
        middle = time.perf_counter()
        loss(raw, batch.labels).backward()
        times.append((middle - start, time.perf_counter() - middle))
    return np.median(times, axis=0).tolist()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        prepare()
        before, theirs, after = our_steps("first"), median(darknets_steps()), our_steps("second")
        ours, (loader, loss) = median(before + after), loader_and_loss()
    table("Ours, pictures/s", "Darknet, pictures/s", "Ratio", "Loader's share of a step", "Loss's share")
    row(BATCH / ours, BATCH / theirs, theirs / ours, f"{loader / ours:.1%}", f"{loss / ours:.1%}")
