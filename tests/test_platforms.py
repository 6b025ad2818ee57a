"""What differs between processors and systems, as far as any of them can test it."""

import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from PIL import Image

from darknet_py.engines.cpu import compiler, dense_kernels, methods, program
from darknet_py.engines.cpu.processor import Processor
from darknet_py.engines.device import capture
from darknet_py.graph import ops
from darknet_py.graph.fusion import COPY
from darknet_py.outputs.names import file_name
from darknet_py.support import cores
from darknet_py.support.errors import is_out_of_memory
from tests.layouts import write
from tests.support import DETECT, picture, write_model

ARM = Processor("aarch64-unknown-linux-gnu", "generic", "+neon", lanes=4, registers=32)


def assembly(kernel):
    machine, module = compiler.optimised(ARM, compiler.source_of(kernel, ARM))
    return machine.emit_assembly(module)


@pytest.mark.parametrize("size", [1, 3])
def test_arms_inner_loop_multiplies_by_lane_and_spills_nothing(size):
    layer = methods.Convolution(ops.Conv(padding=size // 2), (256, 128, size, size), (52, 52), ARM, threads=4)
    method = methods.quickest_method(layer, int16=False)
    common = method.rows, method.vectors, COPY, False, False
    kernel = dense_kernels.Winograd(*common, method.tile, 128) if method.tile else dense_kernels.Direct(*common, True)
    loop = max(assembly(kernel).split("\n.LBB"), key=lambda block: block.count("fmla"))
    assert len(re.findall(r"fmla.*\.s\[\d\]", loop)) == 4 * method.rows * method.vectors
    assert not re.search(r"q\d+, \[sp|\bdup\b", loop)


def test_arms_worker_yields_flushes_and_orders_its_memory():
    text = assembly(program.Worker())
    assert all(word in text for word in ("yield", "FPCR", "ldar", "ldaxr", "stlxr"))


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": 300000, "cpu/cpu.cfs_period_us": 100000}, 3),
        ({"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_a_containers_quota(files, count, monkeypatch):
    for name, text in files.items():
        write(name, text)
    monkeypatch.setattr(cores, "_CGROUP", Path())
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert cores.allowed_cores() == count


def test_piped_output_has_any_letters():
    write_model()
    write("model.names", "狐", "狗")
    Image.fromarray(picture()).save("кот.png")
    done = subprocess.run([*DETECT, "кот.png"], capture_output=True, env={**os.environ, "PYTHONIOENCODING": "cp1252"})
    assert done.returncode == 0, done.stderr
    assert re.search("кот.png.*[狐狗]", done.stdout.decode(), re.DOTALL)


def test_windows_devices_are_not_file_names():
    assert [file_name(name) for name in ("CON", "nul.txt", "com1", "cone")] == ["%43ON", "%6Eul.txt", "%63om1", "cone"]


def test_windows_words_for_a_full_memory():
    assert is_out_of_memory(RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 9 bytes."))


def test_each_card_records_on_its_own_stream_under_one_lock_and_shares_a_pool(monkeypatch):
    current, captures = [], []

    class Graph:
        def capture_begin(self, pool, capture_error_mode):
            captures.append((current[-1], pool, capture._CAPTURING.locked()))

        def capture_end(self):
            pass

        def pool(self):
            return "pool"

    @contextmanager
    def on(stream):
        current.append(stream)
        yield

    monkeypatch.setattr(capture, "_capture_stream", lambda device: device.index)
    monkeypatch.setattr(torch.cuda, "stream", on)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    first, second = (capture.Recorder(torch.device("cuda", index)) for index in (0, 1))
    for recorder in (first, second, first):
        recorder.record(list)
    assert captures == [(0, None, True), (1, None, True), (0, "pool", True)]
