"""A list of kernel calls, and the threads that run it without returning to Python."""

import ctypes
import os
import sys
from _thread import start_new_thread
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from queue import SimpleQueue
from typing import Any

import numpy as np

from darknet_py.engines.cpu.code import Code, Int, Words
from darknet_py.engines.cpu.compiler import Kernel, address_of, parameters
from darknet_py.engines.cpu.processor import Processor
from darknet_py.support.arrays import Array

Task = Mapping[str, Array | int]

_TASK_WORDS = 16
_WORDS_PER_LINE = 8
_SPINS_BEFORE_YIELDING = 300
_ENTRY = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)
_CALLBACK = ctypes.CFUNCTYPE(None)


@dataclass(frozen=True)
class Worker(Kernel):
    """One thread's loop over a program. The tasks of a step are independent, and a step needs the ones before.

    A thread starts at its own share of each step, where its cache is warm, and goes on to whatever nobody has
    claimed. So a thread that is slow, late or absent holds up no more than the task that it has begun.
    """

    def emit(
        self,
        code: Code,
        tasks: Words,
        starts: Words,
        steps: Int,
        counters: Words,
        thread: Int,
        threads: Int,
        give_way: Int,
        after_step: Int,
    ) -> None:
        finished, claims = counters, counters + _WORDS_PER_LINE
        with code.flushing_denormals():
            for step in code.range(steps):
                first, count = starts[step], starts[step + 1] - starts[step]
                for turn in code.range(threads):
                    owner = (thread + turn) % threads
                    start, stop = (first + share * count // threads for share in (owner, owner + 1))
                    claimed = claims + (step * threads + owner) * _WORDS_PER_LINE
                    with code.when(finished.peek(0) < first + count), code.when(claimed.peek(0) < stop - start):
                        finished.increase(0, self._take_tasks(code, tasks + start * _TASK_WORDS, stop - start, claimed))
                spins = code.variable(code.integer(0))
                with code.repeat() as again:
                    code.relax()
                    spins.set(spins.get() + 1)
                    with code.when(spins.get() > _SPINS_BEFORE_YIELDING):
                        code.call(give_way)
                    again.append(finished.peek(0) < first + count)
                with code.when(after_step > 0):
                    code.call(after_step)

    def _take_tasks(self, code: Code, records: Words, count: Int, claimed: Words) -> Int:
        """Run those of one share that nobody has claimed. Returns how many they were."""
        done = code.variable(code.integer(0))
        with code.repeat() as again:
            index = claimed.increase(0, 1)
            with code.when(index < count):
                record = records + index * _TASK_WORDS
                code.call(record[0], record + 1, code.arena, code.scratch)
                done.set(done.get() + 1)
            again.append(index + 1 < count)
        return done.get()


class Program:
    """`steps` has, for each, the layer that it belongs to and a word on its method."""

    def __init__(self, processor: Processor) -> None:
        self.steps: list[tuple[int, str]] = []
        self._worker = _ENTRY(address_of(Worker(), processor))
        self._records: list[list[int]] = []
        self._starts = [0]
        self._tables: tuple[Array, Array] | None = None
        self._arrays: list[Array] = []  # The records hold only their addresses.

    def add(self, layer: int, method: str, kernel: Kernel, tasks: Iterable[Task], processor: Processor) -> None:
        entry = address_of(kernel, processor)
        for task in tasks:
            arguments = [task[name] for name in parameters(type(kernel))]
            self._arrays += [argument for argument in arguments if isinstance(argument, np.ndarray)]
            words = [entry, *(address(a) if isinstance(a, np.ndarray) else a for a in arguments)]
            self._records.append(words + [0] * (_TASK_WORDS - len(words)))
        self._starts.append(len(self._records))
        self.steps.append((layer, method))

    def run(
        self, arena: Array, scratches: Array, inputs: object = None, after_step: Callable[[], None] | None = None
    ) -> None:
        """Run with one thread for each row of `scratches`. `inputs` are the arrays that the arena has addresses of."""
        tasks, starts = self._tables = self._tables or (
            np.array(self._records, np.int64),
            np.array(self._starts, np.int64),
        )
        counters = np.zeros((1 + len(self.steps) * len(scratches)) * _WORDS_PER_LINE, np.int64)
        callback = _CALLBACK(after_step) if after_step else None

        def work(thread: int) -> None:
            tick = _function_address(callback) if callback and not thread else 0
            common = address(tasks), address(starts), len(self.steps), address(counters)
            words = np.array([*common, thread, len(scratches), _give_way(), tick], np.int64)
            self._worker(address(words), address(arena), address(scratches[thread]))

        # A helper that comes late finds every task claimed. After Ctrl-C, the helpers finish the pass on their own.
        _helpers(os.getpid()).start([partial(work, thread) for thread in range(1, len(scratches))], inputs)
        work(0)


class _Helpers:
    """Unlike a `ThreadPoolExecutor`, these threads outlast the main thread."""

    def __init__(self) -> None:
        self._jobs = SimpleQueue[tuple[Callable[[], None], object]]()
        self._count = 0

    def start(self, jobs: list[Callable[[], None]], inputs: object) -> None:
        """`inputs` are kept alive until the jobs have run."""
        while self._count < len(jobs):
            start_new_thread(self._help, ())  # `Thread.start` is not safe from Ctrl-C.
            self._count += 1
        for job in jobs:
            self._jobs.put((job, inputs))

    def _help(self) -> None:
        while True:
            job, inputs = self._jobs.get()
            job()
            del job, inputs


def address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def aligned_zeros(*shape: int) -> Array:
    """float32, starting at a cache line."""
    size = int(np.prod(shape))
    buffer = np.zeros(size + 16, np.float32)
    skip = -address(buffer) % 64 // 4
    return buffer[skip : skip + size].reshape(shape)


@cache
def _helpers(process: int) -> _Helpers:
    """A forked process has none of its parent's threads."""
    return _Helpers()


@cache
def _give_way() -> int:
    if sys.platform == "win32":
        return _function_address(ctypes.windll.kernel32.SwitchToThread)
    return _function_address(ctypes.CDLL(None).sched_yield)


def _function_address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0
