"""Checks and times the GPU engine in one run: python -m benchmarks.gpu [DEVICE]

With the device `cpu` it goes through the same steps on small inputs, which tests the script and measures nothing.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

import darknet_py as dn
from benchmarks.common import CORPUS, PHOTO, ROOT, model_files, row, table
from darknet_py.benchmark import race
from darknet_py.engines import Settings, start_engine
from darknet_py.engines.device.engine import captured
from darknet_py.evaluate import evaluate
from darknet_py.export.comparison import difference
from darknet_py.model.summary import flops
from darknet_py.nn.boxes import edges
from darknet_py.pictures.boxes import suppress
from darknet_py.pictures.images import read_pixels
from darknet_py.train.trainer import train
from tests import corpus

DEVICE = sys.argv[1] if sys.argv[1:] else "cuda"
ON_GPU = DEVICE != "cpu"
SIDES = {"yolov3": 416, "yolov4": 416, "yolov4-tiny": 416, "yolov7": 640} if ON_GPU else {"yolov4-tiny": 64}
ENGINE = {"engine": "device", "device": DEVICE}
START = """
import sys, time, numpy, torch
start = time.perf_counter()
import darknet_py as dn
dn.Detector(*sys.argv[2:], engine="device", device=sys.argv[1], precision="fp16")(numpy.zeros((576, 768, 3), "u1"))
print(time.perf_counter() - start)
"""


def finished(job):
    return lambda: (job(), ON_GPU and torch.cuda.synchronize())


def check(scratch):
    table("Check", "Result")
    faults = []
    for case in corpus.cases("layers"):
        model, state = dn.load(case.cfg, case.write_weights(Path(scratch, "case.weights"))), None
        engine = start_engine(model.snapshot(), case.inputs()[0].shape[:1:-1], Settings(**ENGINE))
        for x in case.inputs():
            (found, state), expected = engine.forward(x, state), model(torch.from_numpy(x), raw=bool(model.heads))
        pairs = zip(found, expected if model.heads else [expected], strict=True)
        faults += [case.name for ours, theirs in pairs if not difference(ours, theirs.detach().numpy()) <= 1e-3]
    row("layer cases that differ from the ModuleList", faults or "none")
    for folder, images in corpus.trained(CORPUS):
        files = model_files(folder.name, scratch)
        if "random" in files[1].name:
            continue
        detector = dn.Detector(*files, **ENGINE)
        for image, expected in images.items():
            found = detector(CORPUS / image)
            faults += corpus.check_detections(np.column_stack([found.xyxy, found.confidence, found.class_id]), expected)
        row(f"{folder.name} against Darknet", faults or "same")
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
    return faults + ["training"] * (ON_GPU and best < 0.5)


def as_ports_run(model, pixels, side):
    """Eager fp16, with torchvision's NMS; or with ours on the host if torchvision is missing."""
    x = torch.from_numpy(pixels.copy()).to(DEVICE).permute(2, 0, 1)[None].half() / 255
    rows = model(F.interpolate(x, (side, side), mode="bilinear", align_corners=True))[0].float()
    slot, class_id = (rows[:, 4:5] * rows[:, 5:] > 0.25).nonzero().unbind(1)
    boxes, scores = torch.cat(edges(rows[slot, :4]), dim=1), rows[slot, 4] * rows[slot, 5 + class_id]
    if not find_spec("torchvision"):
        return suppress(*(part.cpu().numpy() for part in (boxes, scores, class_id)), 0.45)
    from torchvision.ops import batched_nms

    return boxes[batched_nms(boxes, scores, class_id, 0.45)].cpu()


@torch.inference_mode()
def time_models(scratch):
    side = 8192 if ON_GPU else 64
    matrix = torch.rand(side, side, device=DEVICE, dtype=torch.half)
    peak = 2 * side**3 / race({"peak": finished(lambda: matrix @ matrix)}, 2)["peak"]
    graphed = captured if ON_GPU else lambda work: work
    table("Work, fp16", "Ours, ms", "Peers, ms", "Ratio to the fastest", f"Share of {peak / 1e12:.0f} TFLOP/s")
    for name, side in SIDES.items():
        files, pixels = model_files(name, scratch), read_pixels(PHOTO)
        detector, eager = dn.Detector(*files, **ENGINE, precision="fp16", size=side), dn.load(*files).to(DEVICE).half()
        peer = "eager" if find_spec("torchvision") else "eager, host NMS"
        races = {
            "array to detections": (
                1,
                {"ours": partial(detector, pixels), peer: partial(as_ports_run, eager, pixels, side)},
            )
        }
        plain = fold_batch_norm(dn.load(*files)).to(DEVICE, torch.half, memory_format=torch.channels_last)
        for batch in (1, 32 if ON_GPU else 2):
            x = torch.rand(batch, 3, side, side, device=DEVICE).to(torch.half, memory_format=torch.channels_last)
            torch.backends.cudnn.benchmark = True
            jobs = {
                "ours": graphed(partial(detector.engine.network, x)),
                "cuDNN graph": graphed(partial(plain, x, raw=True)),
            }
            if ON_GPU:
                torch.compiler.reset()
                jobs["torch.compile"] = partial(
                    torch.compile(plain, mode="reduce-overhead", dynamic=False), x, raw=True
                )
            races[f"forward, batch {batch}"] = batch, jobs
        shapes = eager.network.shapes((side, side))
        work = sum(flops(value, shapes) for value in shapes)
        for title, (batch, jobs) in races.items():
            times = race({key: finished(job) for key, job in jobs.items()}, 3)
            ours = times.pop("ours")
            peers = ", ".join(f"{key} {1000 * seconds:.2f}" for key, seconds in times.items())
            row(f"{name}: {title}", 1000 * ours, peers, min(times.values()) / ours, f"{batch * work / ours / peak:.1%}")


def fold_batch_norm(model):
    for layer in model.module_list:
        if hasattr(layer, "bn"):
            layer.conv, layer.bn = torch.nn.utils.fuse_conv_bn_eval(layer.conv, layer.bn), torch.nn.Identity()
    return model


def time_start(scratch):
    table("From importing torch to the first result", "Seconds")
    command = [sys.executable, "-c", START, DEVICE, *model_files(next(iter(SIDES)), scratch)]
    for cache in ("cold cache", "warm cache"):
        environment = {**os.environ, "DARKNET_PY_CACHE": f"{scratch}/cache"}
        row(cache, float(subprocess.run(command, env=environment, capture_output=True, check=True).stdout))


if __name__ == "__main__":
    warnings.simplefilter("ignore", dn.DarknetWarning)
    print(torch.cuda.get_device_name(DEVICE) if ON_GPU else "A dry run on the CPU", "with torch", torch.__version__)
    with tempfile.TemporaryDirectory() as folder:
        failed = check(folder)
        time_models(folder)
        time_start(folder)
    sys.exit(f"failed: {failed}" if failed else 0)
