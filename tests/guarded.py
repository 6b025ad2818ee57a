"""Runs the tuned engine with a forbidden page at one end of each of its buffers: python -m tests.guarded start|end

A kernel that reads or writes past that end kills the process.
"""

import ctypes
import mmap
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

from darknet_py.engines import Settings, start_engine
from darknet_py.engines.cpu import convolution, engine, planner, program
from darknet_py.engines.cpu.processor import host
from darknet_py.engines.cpu.winograd import Tile
from darknet_py.model import open_model
from darknet_py.pictures.resize import Fit
from tests import corpus
from tests.support import picture, write_model
from tests.test_tuned_engine import BLOCK, force

AT_END = sys.argv[1] == "end"


def guarded(shape, dtype, alignment=1):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    inside = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * mmap.PAGESIZE), np.uint8)
    for offset in (0, mmap.PAGESIZE + inside):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(program.address(memory) + offset), mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (inside - size) // alignment * alignment * AT_END
    return memory[start : start + size].view(dtype).reshape(shape)


def copy_of(array):
    copy = guarded(array.shape, array.dtype)
    copy[...] = array
    return copy


def add_with_guarded_tables(self, layer, method, kernel, tasks, processor, add=program.Program.add):
    def guard(argument):  # A view of packed weights is guarded already, and its kernel may go on past it.
        return copy_of(argument) if isinstance(argument, np.ndarray) and argument.base is None else argument

    add(self, layer, method, kernel, ({name: guard(each) for name, each in task.items()} for task in tasks), processor)


def run(files, threads):
    model = open_model(*files)
    size, channels = model.network.size, model.network.input.channels
    tuned, plain = (start_engine(model, size, Settings(name, "cpu", threads=threads)) for name in ("tuned", "onnx"))
    x = np.random.default_rng(0).random((1, channels, *size[::-1]), np.float32)
    for found, expected in zip(tuned.forward(copy_of(x))[0], plain.forward(x)[0], strict=True):
        assert "xnor" in files[0].read_text() or np.allclose(found, expected, rtol=1e-2, atol=1e-2), files[0]
    for sides in ((1, 1), (37, 5)) if channels <= 3 else ():
        tuned.infer([copy_of(picture(*sides)[..., :channels])], [Fit.of(sides, size, "letterbox")])


warnings.simplefilter("ignore")
for module in (convolution, engine, planner):
    module.aligned_zeros = lambda *shape: guarded(shape, np.float32, alignment=64)
program.Program.add = add_with_guarded_tables
cases = list(corpus.cases("layers"))
for case in cases:
    run((case.cfg, case.write_weights(Path("case.weights"))), threads=1)
for width, height, threads in ((23, 17, 1), (41, 30, 3), (7, 64, 2), (96, 5, 1)):
    run(write_model(BLOCK, f"width={width} height={height} channels=3"), threads)
if host().int16_speed:
    for tile in (None, Tile(4)):
        force(pytest.MonkeyPatch(), tile, int16=True)
        run(write_model(BLOCK, "width=23 height=17 channels=3"), threads=2)
print(len(cases))
