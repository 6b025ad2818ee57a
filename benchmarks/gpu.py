"""Checks and times the GPU engine: python -m benchmarks.gpu [check] [speed] [folders] [start]

With `--device cpu` it goes through the same steps on small inputs, which tests the script and measures nothing.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

import darknet_py as dn
from benchmarks.common import CORPUS, PHOTO, ROOT, model_files, row, table
from benchmarks.folders import link_pictures
from darknet_py.benchmark import race
from darknet_py.engines.device.capture import Recorder
from darknet_py.evaluate import evaluate
from darknet_py.model.summary import flops
from darknet_py.nn.boxes import edges
from darknet_py.pictures.boxes import suppress
from darknet_py.pictures.images import read_pixels
from darknet_py.train.trainer import train
from tests import corpus

parser = argparse.ArgumentParser()
parser.add_argument("parts", nargs="*", default=["check", "speed", "folders", "start"])
parser.add_argument("--device", default="cuda")
ARGS = parser.parse_args()
DEVICE, ON_GPU = ARGS.device, ARGS.device != "cpu"
SIDES = {"yolov3": 416, "yolov4": 416, "yolov4-tiny": 416, "yolov7": 640} if ON_GPU else {"yolov4-tiny": 64}
BATCHES = (1, 32 if ON_GPU else 2)
ENGINE = {"engine": "device", "device": DEVICE}
START = """
import sys, time, numpy, torch
start = time.perf_counter()
import darknet_py as dn
dn.Detector(*sys.argv[2:], engine="device", device=sys.argv[1], precision="fp16")(numpy.zeros((576, 768, 3), "u1"))
print(time.perf_counter() - start)
"""


def check(scratch):
    """The layer cases are in the tests, which use a GPU where there is one."""
    table("Check", "Result")
    faults = []
    for folder, images in corpus.trained(CORPUS):
        files = model_files(folder.name, scratch)
        if "random" in files[1].name:
            continue
        detector, found = dn.Detector(*files, **ENGINE), []
        for image, expected in images.items():
            boxes = detector(CORPUS / image)
            found += corpus.check_detections(np.column_stack([boxes.xyxy, boxes.confidence, boxes.class_id]), expected)
        row(f"{folder.name} against Darknet", found or "same")
        faults += found
        if ON_GPU and len(detector.names) == 80:
            half = dn.Detector(*files, **ENGINE, precision="fp16")
            scores = [evaluate(each, CORPUS / "datasets/coco").map for each in (detector, half)]
            row(f"{folder.name} mAP@0.5, fp32 and fp16", f"{scores[0]:.4f}, {scores[1]:.4f}")
            faults += [f"{folder.name} in fp16"] * (abs(scores[0] - scores[1]) > 0.003)
    subprocess.run(
        [sys.executable, ROOT / "examples/draw_shapes.py", f"{scratch}/shapes", "400" if ON_GPU else "20"], check=True
    )
    settings = {"data": f"{scratch}/shapes/shapes.data", "output": f"{scratch}/run", "iterations": 400 if ON_GPU else 2}
    best = train(ROOT / "cfg/shapes.cfg", **settings, device=DEVICE, say=len).history.best
    row("mAP@0.5 after a short training run", best)
    if faults or (ON_GPU and best < 0.5):
        sys.exit(f"failed: {faults or 'training'}")


def as_ports_run(model, pixels, side):
    """Eager fp16, with torchvision's NMS; or with ours on the host if torchvision is missing."""
    x = torch.from_numpy(pixels).to(DEVICE).permute(2, 0, 1)[None].half() / 255
    rows = model(F.interpolate(x, (side, side), mode="bilinear", align_corners=True))[0].float()
    slot, class_id = (rows[:, 4:5] * rows[:, 5:] > 0.25).nonzero().unbind(1)
    boxes, scores = torch.cat(edges(rows[slot, :4]), dim=1), rows[slot, 4] * rows[slot, 5 + class_id]
    if not find_spec("torchvision"):
        return suppress(*(part.cpu().numpy() for part in (boxes, scores, class_id)), 0.45)
    from torchvision.ops import batched_nms

    return boxes[batched_nms(boxes, scores, class_id, 0.45)].cpu()


def folded(files):
    """The plain model as a careful user prepares it: batch norm folded, fp16, channels last, cuDNN's best kernels."""
    torch.backends.cudnn.benchmark = True
    model = dn.load(*files).requires_grad_(False)
    for layer in model.module_list:
        if hasattr(layer, "bn"):
            layer.conv, layer.bn = torch.nn.utils.fuse_conv_bn_eval(layer.conv, layer.bn), torch.nn.Identity()
    return model.to(DEVICE, torch.half, memory_format=torch.channels_last)


def random_batch(batch, side):
    return torch.rand(batch, side, side, 3, device=DEVICE, dtype=torch.half).permute(0, 3, 1, 2)


def compiled(model, x):
    torch.compiler.reset()
    return partial(torch.compile(model, mode="reduce-overhead", dynamic=False), x, raw=True)


def fill_compile_cache(files, side, batch):
    with torch.no_grad():
        compiled(folded(files), random_batch(batch, side))()


def graphed(work):
    work()
    return Recorder(torch.device(DEVICE)).record(work)


def raced(jobs):
    """Milliseconds until the card has finished."""
    finished = {name: lambda job=job: (job(), ON_GPU and torch.cuda.synchronize()) for name, job in jobs.items()}
    for job in [*finished.values()] * 3:  # torch.compile records its graph in the second call.
        job()
    return {name: 1000 * seconds for name, seconds in race(finished, 3).items()}


@torch.no_grad()
def speed(scratch):
    files, pixels = {name: model_files(name, scratch) for name in SIDES}, read_pixels(PHOTO).copy()
    if ON_GPU:  # Side by side, since each takes up to a minute.
        with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
            jobs = [pool.submit(fill_compile_cache, files[name], SIDES[name], n) for name, n in product(SIDES, BATCHES)]
            [job.result() for job in jobs]
    matrix = torch.randn((8192 if ON_GPU else 64,) * 2, device=DEVICE, dtype=torch.half)
    peak = 2 * len(matrix) ** 3 / raced({"peak": lambda: matrix @ matrix})["peak"]
    table("Work, fp16", "Ours, ms", "Peers, ms", "Ratios", f"Share of {peak / 1e9:.0f} TFLOP/s")

    def report(title, work, jobs):
        times = raced(jobs)
        ours = times.pop("ours")
        peers = ", ".join(f"{peer} {theirs:.3g}" for peer, theirs in times.items())
        row(
            title,
            ours,
            peers,
            ", ".join(f"{theirs / ours:.2f}" for theirs in times.values()),
            f"{work / ours / peak:.0%}",
        )

    for name, side in SIDES.items():
        half, full = (dn.Detector(*files[name], **ENGINE, precision=each, size=side) for each in ("fp16", "fp32"))
        plain, eager = folded(files[name]), dn.load(*files[name]).to(DEVICE).half()
        shapes = eager.network.shapes((side, side))
        work = sum(flops(value, shapes) for value in shapes)
        jobs = {"ours": partial(half, pixels), "port": partial(as_ports_run, eager, pixels, side)}
        report(f"{name}: array to detections", work, {**jobs, "ours in fp32": partial(full, pixels)})
        for batch in BATCHES:
            x = random_batch(batch, side)
            jobs = {"ours": graphed(partial(half.engine.network, x)), "cuDNN": graphed(partial(plain, x, raw=True))}
            report(
                f"{name}: forward, batch {batch}",
                batch * work,
                jobs | ({"compile": compiled(plain, x)} if ON_GPU else {}),
            )


def folders(scratch):
    table("Pictures a second, through `stream`", "JPEG files", "Arrays")
    count = 2000 if ON_GPU else 4
    link_pictures(Path(scratch, "in"), count)
    for name, precision in product([name for name in ("yolov3", "yolov4-tiny") if name in SIDES], ("fp32", "fp16")):
        detector, rates = dn.Detector(*model_files(name, scratch), **ENGINE, precision=precision, size=SIDES[name]), []
        for source in (f"{scratch}/in", [read_pixels(PHOTO)] * count):
            for _ in range(2):  # The first round meets each batch size for the first time.
                start = time.perf_counter()
                rate = sum(1 for _ in detector.stream(source)) / (time.perf_counter() - start)
            rates.append(round(rate))
        row(f"{name}, {precision}", *rates)


def start(scratch):
    name = next(iter(SIDES))
    table(f"{name}, from after importing torch to the first result", "Seconds")
    command = [sys.executable, "-c", START, DEVICE, *model_files(name, scratch)]
    environment = {**os.environ, "DARKNET_PY_CACHE": f"{scratch}/cache", "TRITON_CACHE_DIR": f"{scratch}/triton"}
    for cache in ("cold cache", "warm cache"):
        row(cache, float(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout))


if __name__ == "__main__":
    warnings.simplefilter("ignore", dn.DarknetWarning)
    print(torch.cuda.get_device_name(DEVICE) if ON_GPU else "A dry run on the CPU", "with torch", torch.__version__)
    with tempfile.TemporaryDirectory() as folder:
        for part in ARGS.parts:
            {"check": check, "speed": speed, "folders": folders, "start": start}[part](folder)
