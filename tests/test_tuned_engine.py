"""What is particular to the tuned CPU engine. Its results are checked with the other engines'."""

import gc
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import darknet_py as dn
from darknet_py.engines.base import Frozen
from darknet_py.engines.cpu import TunedEngine, compiler, convolution, kernels, program
from darknet_py.engines.cpu.input import Interleave, Resize
from darknet_py.engines.cpu.processor import Processor, host
from darknet_py.engines.cpu.winograd import Tile
from darknet_py.zoo import DEMO_PICTURE
from tests.support import ROOT, cli, picture, write_model

BLOCK = """
[conv] filters=24 size=3 pad=1 activation=mish
[conv] filters=40 size=3 pad=1 activation=swish batch_normalize=1
[route] layers=0,1
[conv] filters=40 size=3 pad=1 activation=leaky [shortcut] from=1
[conv] filters=70 size=3 pad=1 stride=2 activation=logistic
[conv] filters=70 groups=70 size=5 pad=1 activation=relu6
[maxpool] size=5 stride=1 [upsample]
"""
X86 = host().x86


def assert_matches(model, engine):
    x = torch.rand(model.network.input.shape)
    np.testing.assert_allclose(engine.forward(x.numpy())[0][0], model(x).detach(), atol=1e-4)


@pytest.mark.parametrize("tile", convolution._TILES, ids=str)
def test_every_winograd_tile(tile, monkeypatch):
    def only_this_tile(self):
        fits = self.window == [3, 3] and self.op.stride[0] == tile.stride
        return [convolution.Method(tile if fits else None, 3, 2)]

    monkeypatch.setattr(convolution.ConvolutionPlanner, "_methods", only_this_tile)
    model = dn.load(*write_model(BLOCK, "width=23 height=17 channels=3"))
    engine = TunedEngine(Frozen.of(model.snapshot(), (23, 17)), threads=2)
    assert any("winograd" in method for _, method, _ in engine.profile(np.zeros((1, 3, 17, 23), np.float32)))
    assert_matches(model, engine)


@pytest.mark.parametrize("threads", [1, 3, 16])
@pytest.mark.parametrize(("name", "lanes", "registers"), [("x86-64", 4, 16), ("haswell", 8, 16), ("x86-64", 4, 32)])
@pytest.mark.skipif(not X86 or host().lanes < 8, reason="runs code for older x86 processors")
def test_other_vector_widths_and_thread_counts(name, lanes, registers, threads):
    processor = replace(host(), name=name, features="", lanes=lanes, registers=registers)
    model = dn.load(*write_model(BLOCK, "width=41 height=30 channels=3"))
    assert_matches(model, TunedEngine(Frozen.of(model.snapshot(), (41, 30)), threads, processor))


@pytest.mark.parametrize("triple", ["aarch64-unknown-linux-gnu", "arm64-apple-darwin"])
def test_kernels_compile_for_arm(triple):
    arm = Processor(triple, "generic", "", lanes=4, registers=32)
    swish = (("operand", (0,)), ("sigmoid", (0,)), ("mul", (0, 1)))
    for kernel in (
        *(
            program.Worker(),
            Resize(3),
            Interleave(3),
            kernels.Window("maximum", swish),
            kernels.Depthwise(9, swish),
        ),
        *(kernels.Direct(6, 4, swish, look_ahead=True), kernels.Winograd(Tile(4), 6, 4, swish)),
    ):
        assert b"kernel" in compiler.compile_for(arm, compiler.source_of(kernel, arm))


@pytest.mark.real_choice
def test_auto_picks_by_model_and_job():
    assert [dn.Detector("shapes", size=side).engine.name for side in (192, 32)] == ["tuned", "onnx"]
    assert dn.Classifier(*write_model("[lstm] output=4 [softmax]")).engine.name == "onnx"


def test_compiling_is_announced_once_and_a_damaged_cache_is_mended():
    Path("file").touch()
    script = f"import darknet_py as dn; print(list(dn.Detector('shapes')({str(DEMO_PICTURE)!r})))"

    def run(cache="cache"):
        environment = {**os.environ, "DARKNET_PY_CACHE": cache}
        done = subprocess.run(
            [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True
        )
        return done.stdout, "Compiling" in done.stderr

    result, announced = run()
    assert announced
    assert "circle" in result
    assert run() == (result, False)
    for entry in Path("cache/kernels").iterdir():
        entry.write_bytes(entry.read_bytes()[:-40])
    assert run() == run(cache="file/not-a-folder") == (result, True)
    assert run() == (result, False)


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads Linux's memory counters")
def test_memory_stays_flat_over_changing_sizes_and_reloads():
    def resident():
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    def work():
        for size in range(2000):
            detector(large[: 20 + size % 701, : 20 + size % 389], threshold=0.9)
        for _ in range(25):
            dn.Detector(*files, engine="tuned")(large)

    files, large = write_model(net="width=256 height=256 channels=3"), picture(800, 800)
    detector = dn.Detector(*files, engine="tuned")
    work()
    before = resident()
    work()
    assert resident() - before < 20 << 20


@pytest.mark.skipif(sys.platform == "win32", reason="uses mprotect")
@pytest.mark.parametrize("end", ["start", "end"])
def test_kernels_stay_inside_their_buffers(end):
    command = [sys.executable, "-X", "faulthandler", "-m", "tests.guarded", end]
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": str(ROOT)}, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "121\n"), done.stderr


def test_bench_profiles_layers_and_races_the_peers(capsys):
    status, out, _ = cli(capsys, "bench", "shapes", "--rounds", "1")
    assert status == 0
    assert all(word in out for word in ("convolutional", "GFLOP/s", "ONNX Runtime", "OpenVINO", "OpenCV"))
