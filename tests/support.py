"""Small models for tests, written into the working directory."""

import struct
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import darknet_py as dn
from darknet_py.cli import main
from darknet_py.engines import ENGINES
from darknet_py.model import open_model

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "corpus"
DETECT = [sys.executable, "-m", "darknet_py", "detect", "model.cfg", "model.weights"]
EVERY_ENGINE = [engine for engine in ENGINES if engine != "auto"]

needs_corpus = pytest.mark.skipif(not SHARED.is_dir(), reason="the conformance corpus is not beside this checkout")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
ignore_warnings = pytest.mark.filterwarnings("ignore::darknet_py.DarknetWarning")

SMALL_DETECTOR = """
[convolutional] batch_normalize=1 filters=8 size=3 stride=2 pad=1 activation=leaky
[convolutional] batch_normalize=1 filters=16 size=3 stride=2 pad=1 activation=leaky
[convolutional] filters=14 size=1 activation=linear
[yolo] mask=0,1 num=2 anchors=6,8,14,10 classes=2
"""


def not_on_windows(reason):
    return pytest.mark.skipif(sys.platform == "win32", reason=reason)


def write_cfg(layers, net="width=32 height=32 channels=3", path="model.cfg"):
    """Each word becomes a line."""
    Path(path).write_text("\n".join(["[net]", *net.split(), *layers.split()]) + "\n", encoding="utf-8")
    return Path(path)


def write_floats(values, version=(0, 2, 5), wide=True, path="model.weights"):
    header = struct.pack("<3iQ" if wide else "<3iI", *version, 640)
    Path(path).write_bytes(header + np.asarray(values, "<f4").tobytes())
    return Path(path)


def random_floats(cfg, seed=0, dialect="alexeyab"):
    """Values for each stored array, in file order, at a scale that keeps signals alive."""
    generator, parts = np.random.default_rng(seed), [np.empty(0)]
    for stored in open_model(cfg, dialect=dialect).network.stored:
        bound = (4 / np.prod(stored.dims[1:][-3:])) ** 0.5 if stored.fill is None else 0.4
        parts.append((stored.fill or 0) + generator.uniform(-bound, bound, stored.floats_in_file))
    return np.concatenate(parts)


def write_model(layers=SMALL_DETECTOR, net="width=32 height=32 channels=3", seed=0):
    cfg = write_cfg(layers, net)
    return cfg, write_floats(random_floats(cfg, seed))


def run(layers, x, floats=None, version=(0, 2, 5), **options):
    """The model's output for a (C, H, W) input."""
    x = torch.as_tensor(np.asarray(x), dtype=torch.float32)[None]
    cfg = write_cfg(layers, "channels={} height={} width={}".format(*x.shape[1:]))
    model = dn.load(cfg, None if floats is None else write_floats(floats, version), **options)
    return model(x)[0].detach().numpy()


def picture(width=64, height=48, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def rows(found):
    return np.column_stack([found.xyxy, found.confidence, found.class_id])


def cli(capsys, *arguments):
    """The exit status, standard output and standard error."""
    status = main([str(argument) for argument in arguments])
    return status, *capsys.readouterr()


def trained(name):
    """The cfg and weights of one of the corpus's trained models."""
    folder = SHARED / "trained" / name
    weights = ROOT / "weights" / "yolov4-tiny.weights" if name == "yolov4-tiny" else folder / "model.weights"
    if not weights.exists():
        pytest.skip(f"{weights} is missing")
    return folder / "model.cfg", weights


def write_model_and_pictures():
    Path("in").mkdir()
    for seed in range(3):
        Image.fromarray(picture(seed=seed)).save(f"in/{seed}.png")
    Path("in/notes.txt").write_text("not a picture")
    return write_model()
