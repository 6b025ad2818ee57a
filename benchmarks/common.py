"""Models, pictures and process timing for the benchmarks."""

import os
import subprocess
import sys
from pathlib import Path
from statistics import median

from darknet_py import zoo
from darknet_py.benchmark import with_random_biases
from darknet_py.model import open_model
from darknet_py.weights.file import write_weights

ROOT = Path(__file__).parents[1]
CORPUS = Path(os.environ.get("CORPUS", ROOT.parent / "shared" / "corpus"))
PHOTO = CORPUS / "images" / "dog.jpg" if CORPUS.is_dir() else zoo.DEMO_PICTURE
DARKNET_PY = Path(sys.executable).with_name("darknet-py")


def model_files(name, scratch):
    """The cfg and the trained weights if they are at hand, else random ones. None if there is no such cfg."""
    if (CORPUS / "trained" / name / "model.weights").exists():
        return CORPUS / "trained" / name / "model.cfg", CORPUS / "trained" / name / "model.weights"
    cfg, weights = ROOT / "cfg" / f"{name}.cfg", ROOT / "weights" / f"{name}.weights"
    if not cfg.exists():
        print(f"{name} is left out: it needs the corpus", file=sys.stderr)
        return None
    return cfg, weights if weights.exists() else random_weights(cfg, scratch)


def random_weights(cfg, scratch):
    weights = Path(scratch, f"random-{cfg.stem}.weights")
    if not weights.exists():
        model = with_random_biases(open_model(cfg))
        write_weights(weights, model.header, model.network.stored, model.arrays)
    return weights


def run_process(command, folder):
    """Seconds and peak megabytes. A small launcher in between keeps this process's own size out of the peak."""
    launcher = (
        "import os, subprocess, sys, time; start = time.perf_counter(); "
        "child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL); "
        "_, status, usage = os.wait4(child.pid, 0); "
        "print(time.perf_counter() - start, usage.ru_maxrss); sys.exit(status > 0)"
    )
    done = subprocess.run(
        [sys.executable, "-S", "-c", launcher, *map(str, command)], cwd=folder, capture_output=True, check=True
    )
    seconds, kibibytes = map(float, done.stdout.split())
    return seconds, kibibytes * 1024 / 1e6


def race_processes(commands, folder, rounds):
    """Each command's median seconds and peak megabytes, taking turns."""
    runs = [[run_process(command, folder) for command in commands.values()] for _ in range(rounds)]
    return {name: tuple(map(median, zip(*own, strict=True))) for name, *own in zip(commands, *runs, strict=True)}


def table(*headings):
    print("\n| " + " | ".join(headings) + " |\n" + "| --- " * len(headings) + "|", flush=True)


def row(*cells):
    texts = (f"{cell:.3g}" if isinstance(cell, float) and cell < 999 else cell for cell in cells)
    print(
        "| " + " | ".join(f"{text:.0f}" if isinstance(text, float) else str(text) for text in texts) + " |", flush=True
    )
