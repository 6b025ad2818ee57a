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
from darknet_py.engines.cpu import TunedEngine, compiler, dense_kernels, kernels, methods, program
from darknet_py.engines.cpu.input import Interleave, Resize
from darknet_py.engines.cpu.processor import Processor, host
from darknet_py.engines.cpu.winograd import Tile
from darknet_py.graph import ops
from darknet_py.graph.fusion import COPY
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
needs_int16 = pytest.mark.skipif(not host().int16_speed, reason="this processor has no int16 kernels")


def assert_matches(model, engine, tolerance=1e-4):
    x = torch.rand(model.network.input.shape)
    np.testing.assert_allclose(engine.forward(x.numpy())[0][0], model(x).detach(), atol=tolerance)


def force(monkeypatch, tile, int16):
    """Every convolution takes this tile if it can, and else the direct method."""

    def only_method(layer, _):
        fits = tile and layer.window == (3, 3) and layer.op.stride[0] == tile.stride
        return [methods.Method(layer, tile if fits else None, 3, 2, int16)]

    monkeypatch.setattr(methods, "methods", only_method)


@pytest.mark.parametrize("int16", [False, pytest.param(True, marks=needs_int16)])
@pytest.mark.parametrize("tile", [None, *methods.TILES], ids=str)
def test_every_method(tile, int16, monkeypatch):
    force(monkeypatch, tile, int16)
    model = dn.load(*write_model(BLOCK, "width=23 height=17 channels=3"))
    engine = TunedEngine(Frozen.of(model.snapshot(), (23, 17)), threads=2)
    used = " ".join(method for _, method, _ in engine.profile(np.zeros((1, 3, 17, 23), np.float32)))
    assert ("winograd" in used, "int16" in used) == (bool(tile), int16)
    assert_matches(model, engine, 3e-3 if int16 else 1e-4)


@pytest.mark.parametrize("int16", [False, True])
def test_maps_larger_than_the_cache_are_fetched_ahead_without_harm(int16):
    processor = replace(host(), costs=replace(host().costs, cache_bytes=1 << 15))
    model = dn.load(*write_model(f"{BLOCK} [conv] filters=64 size=1 activation=leaky", "width=61 height=47 channels=3"))
    engine = TunedEngine(Frozen.of(model.snapshot(), (61, 47)), 2, processor, int16)
    assert any(array.size > 3 and array[-1] == 0 for array in engine._plan.stages[0].program._arrays if array.ndim == 1)
    assert_matches(model, engine, 3e-3 if int16 else 1e-4)


@needs_int16
@pytest.mark.parametrize("tile", [None, Tile(4)], ids=str)
@pytest.mark.parametrize("scale", [0, 1e-30, 1e-20, 1, 1e19, 1e30])
@pytest.mark.parametrize("kind", ["saturated", "one channel", "random"])
def test_no_input_overflows_an_int16_sum(kind, scale, tile, monkeypatch):
    """Equal inputs and equal weights give the largest dot product that their lengths allow."""
    force(monkeypatch, tile, int16=True)
    model = dn.load(*write_model("[conv] filters=32 size=3 pad=1 activation=linear", "width=9 height=8 channels=301"))
    convolution, x = model.module_list[0].conv.requires_grad_(False), torch.ones(1, 301, 8, 9)
    convolution.bias.zero_()
    if kind == "random":
        x.normal_(generator=torch.Generator().manual_seed(0))
    else:
        convolution.weight.fill_(-0.01)
    if kind == "one channel":
        x[:, 1:] = convolution.weight[:, 1:] = 0
    (found,), _ = TunedEngine(Frozen.of(model.snapshot(), (9, 8)), threads=1).forward((x * scale).numpy())
    expected = model(x).detach().double().numpy() * scale
    np.testing.assert_allclose(found, expected, rtol=0, atol=0.01 * np.abs(expected).max())


@needs_int16
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_rounding_does_not_hide_what_is_not_finite(bad, monkeypatch):
    force(monkeypatch, None, int16=True)
    model = dn.load(*write_model("[conv] filters=32 size=1 activation=linear", "width=4 height=1 channels=40"))
    x = np.ones((1, 40, 1, 4), np.float32)
    x[0, 39, 0, 1] = bad
    (found,), _ = TunedEngine(Frozen.of(model.snapshot(), (4, 1)), threads=1).forward(x)
    assert np.isfinite(found[0]).any(axis=(0, 1)).tolist() == [True, False, True, True]


@pytest.mark.parametrize(
    ("name", "features", "lanes", "wanted", "unwanted"),
    [
        ("cascadelake", "+avx512f,+avx512bw,+avx512vnni", 16, "vpdpwssd", "vpmaddwd"),
        ("sapphirerapids", "+avx512f,+avx512bw,+avx512vnni", 16, "vpdpwssd", "vpmaddwd"),
        ("alderlake", "+avx2,+avxvnni", 8, "vpdpwssd", "vpmaddwd"),
        ("haswell", "+avx2", 8, "vpmaddwd", "vpdpwssd"),
    ],
)
def test_int16_products_use_the_processors_best_instruction(name, features, lanes, wanted, unwanted):
    processor = Processor("x86_64-unknown-linux-gnu", name, features, lanes, registers=2 * lanes)
    kernel = dense_kernels.Winograd(6, lanes // 4, COPY, int16=True, fetches_maps=True, tile=Tile(2), pitch=32)
    machine, module = compiler.optimised(processor, compiler.source_of(kernel, processor))
    assembly = machine.emit_assembly(module)
    assert (assembly.count(wanted), assembly.count(unwanted)) == (6 * lanes // 4, 0)


def test_int16_is_chosen_only_where_it_is_quicker():
    def chooses_int16(weight, processor):
        layer = methods.Convolution(ops.Conv(), weight, (52, 52), processor, threads=2)
        return methods.quickest_method(layer, int16=True).int16

    vnni = Processor("x86_64-unknown-linux-gnu", "znver5", "+avx512bw,+avx512vnni", lanes=16, registers=32)
    assert chooses_int16((128, 256, 1, 1), vnni)
    assert not chooses_int16((32, 3, 3, 3), vnni)
    assert not chooses_int16((128, 256, 1, 1), replace(vnni, features="+avx512bw"))
    assert not chooses_int16((128, 256, 1, 1), Processor("aarch64-unknown-linux-gnu", "generic", "", 4, 32))


def test_int16_is_for_the_tuned_engine(capsys):
    with pytest.raises(dn.DarknetError, match="int16 is for the tuned engine"):
        dn.Detector("shapes", engine="onnx", precision="int16")
    status, out, _ = cli(capsys, "detect", "shapes", DEMO_PICTURE, "--precision", "int16")
    assert (status, "circle" in out) == (0, True)


@pytest.mark.parametrize("threads", [1, 3, 16])
@pytest.mark.parametrize(("name", "lanes", "registers"), [("x86-64", 4, 16), ("haswell", 8, 16), ("x86-64", 4, 32)])
@pytest.mark.skipif(not X86 or host().lanes < 8, reason="runs code for older x86 processors")
def test_other_vector_widths_and_thread_counts(name, lanes, registers, threads):
    processor = replace(host(), name=name, features="", lanes=lanes, registers=registers)
    model = dn.load(*write_model(BLOCK, "width=41 height=30 channels=3"))
    assert_matches(model, TunedEngine(Frozen.of(model.snapshot(), (41, 30)), threads, processor))


@pytest.mark.parametrize(("name", "lanes"), [("x86-64", 4), ("haswell", 8)])
@pytest.mark.parametrize("tile", [None, Tile(6)], ids=str)
@pytest.mark.skipif(not X86 or host().lanes < 8, reason="runs code for older x86 processors")
def test_int16_without_vnni(name, lanes, tile, monkeypatch):
    force(monkeypatch, tile, int16=True)
    processor = replace(host(), name=name, features="+avx2" * (lanes == 8), lanes=lanes, registers=16)
    model = dn.load(*write_model(BLOCK, "width=41 height=30 channels=3"))
    assert_matches(model, TunedEngine(Frozen.of(model.snapshot(), (41, 30)), 3, processor), 3e-3)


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
            kernels.Depthwise(3, 1, 1, 8, swish),
        ),
        dense_kernels.Direct(6, 4, swish, int16=False, fetches_maps=False, look_ahead=True),
        dense_kernels.Winograd(6, 4, swish, int16=False, fetches_maps=True, tile=Tile(4), pitch=64),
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


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's memory counters")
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
