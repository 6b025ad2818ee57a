"""The library inside other people's programs: their threads, signals, forks and global settings."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch

import darknet_py as dn
from darknet_py.zoo import DEMO_PICTURE
from tests.support import ROOT, picture, write_model

START = """
import os, random, signal, sys, threading, time
import numpy as np
import darknet_py as dn
from darknet_py.pictures.images import read_pixels
from darknet_py.zoo import DEMO_PICTURE

detector, photo = dn.Detector("shapes", engine=sys.argv[1], threads=2), read_pixels(DEMO_PICTURE)

def counts():
    results = [detector(photo), *detector([photo] * 3), *detector.stream([photo] * 3)]
    return {len(found) for found in results}
"""
cpu_engines = pytest.mark.parametrize("engine", ["tuned", "onnx"])


def output_of(script, engine="auto"):
    """In a process of its own, since a fault would crash or hang it."""
    command, environment = [sys.executable, "-c", START + script, engine], {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def expected():
    count = len(dn.Detector("shapes")(DEMO_PICTURE))
    assert count > 0
    return f"{{{count}}}\n"


@cpu_engines
def test_a_thread_goes_on_after_the_main_thread(engine, expected):
    script = "threading.Thread(target=lambda: (threading.main_thread().join(), print(counts()))).start()"
    assert output_of(script, engine) == expected


@cpu_engines
def test_a_stream_that_is_never_closed_lets_the_program_end(engine, expected):
    assert output_of("results = detector.stream([photo] * 99); print({len(next(results))})", engine) == expected


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_interrupts_leave_the_detector_usable(expected):
    script = """
signal.signal(signal.SIGALRM, signal.default_int_handler)
counts()
for _ in range(1500):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-3))
        large = np.zeros((3000, 4000, 3), np.uint8)  # Freeing it unmaps its pages.
        random.choice([detector, lambda x: list(detector.stream([x[:9], x[:9]]))])(large)
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        large = None
print(counts())
"""
    assert output_of(script, "tuned") == expected


@cpu_engines
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_during_calls_can_detect_and_exit(engine, expected):
    script = """
def keep_busy():
    while busy:
        counts()

busy, threads = True, [threading.Thread(target=keep_busy) for _ in range(3)]
for thread in threads:
    thread.start()
for _ in range(6):
    if not os.fork():
        signal.alarm(20)
        print(counts())
        sys.exit()
    if status := os.wait()[1]:
        print("status", status)
busy = False
"""
    assert output_of(script, engine) == expected * 6


def test_global_settings_stay_as_they_were():
    script = """
import logging, torch
from darknet_py.benchmark import import_without_telemetry
from darknet_py.train.trainer import train

def settings():
    absent = [name for name, module in sys.modules.items() if module is None]
    flags = torch.backends.cudnn.allow_tf32, torch.get_float32_matmul_precision(), torch.is_grad_enabled()
    randoms = torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()
    return absent, flags, randoms, torch.get_num_threads(), logging.root.handlers[:], signal.getsignal(signal.SIGTERM)

os.mkdir("set")
open("set/0.jpg", "wb").write(DEMO_PICTURE.read_bytes())
open("set/0.txt", "w").write("0 0.5 0.5 0.2 0.2")
torch.set_num_threads(3)
before = settings()
for engine in ("torch", "device"):
    dn.Detector("shapes", engine=engine, threads=1)(photo)
dn.load("shapes").export("int8.onnx", precision="int8", calibration="set")
train("shapes", data="set", output="run", iterations=1, batch=2, threads=1)
import_without_telemetry("openvino")
print([index for index, (now, then) in enumerate(zip(settings(), before)) if now != then])
print("darknet_py.cli.allocator" in sys.modules)
"""
    assert output_of(script) == "[]\nFalse\n"


@pytest.mark.parametrize("engine", ["tuned", "device"])
def test_a_refilled_tensor_is_streamed_and_kept_as_it_was(engine):
    detector, buffer = dn.Detector(*write_model(), engine=engine), torch.empty(48, 64, 3, dtype=torch.uint8)
    pictures = [picture(seed=seed) for seed in range(12)]
    frames = (buffer.copy_(torch.from_numpy(pixels)) for pixels in pictures)
    for found, pixels in zip(list(detector.stream(frames, keep_pictures=True)), pictures, strict=True):
        np.testing.assert_array_equal(found.picture(), pixels)
        np.testing.assert_allclose(found.confidence[:5], detector(pixels).confidence[:5], atol=1e-5)
