"""Running a plan."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from darknet_py.engines.base import Engine, Frozen, State, join_batch, split_state
from darknet_py.engines.cpu.input import JOB_WORDS, NO_INPUT, InputJob
from darknet_py.engines.cpu.planner import MOST_CHANNELS, Plan
from darknet_py.engines.cpu.processor import Processor, host
from darknet_py.engines.cpu.program import address, aligned_zeros
from darknet_py.pictures.resize import Fit
from darknet_py.support.arrays import Array
from darknet_py.support.errors import ShapeError

# Tells the program where its input is, and returns the arrays that must live until it has run.
Loader = Callable[[Array], object]


class _Workspace:
    """The memory of one caller at a time. Only `with` on a plain lock is safe from Ctrl-C."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.memory: tuple[Array, Array] | None = None


class TunedEngine(Engine):
    """One caller gets all `threads`. Several share them, each with an arena of its own, and one set of weights."""

    name = "tuned"

    def __init__(self, graph: Frozen, threads: int, processor: Processor | None = None, int16: bool = False) -> None:
        self._plan = Plan(graph, processor or host(), threads, int16)
        self.threads = threads
        self._workspaces = [_Workspace() for _ in range(threads)]
        self._process = os.getpid()

    def forward(self, x: Array, state: State | None = None) -> tuple[list[Array], State]:
        return self._run_each([partial(self._copy, item) for item in x], state)

    def infer(
        self, pictures: Sequence[Array], fits: Sequence[Fit], state: State | None = None, callers: int = 1
    ) -> tuple[list[Array], State]:
        if self._plan.image.channels > MOST_CHANNELS:
            return super().infer(pictures, fits, state)
        return self._run_each([partial(self._resize, *job) for job in zip(pictures, fits, strict=True)], state, callers)

    def profile(self, x: Array) -> list[tuple[int, str, float]]:
        """The layer, the method and the seconds of each step of one forward pass."""
        steps, times = list[tuple[int, str]](), list[float]()
        for stage in self._plan.stages:
            steps += stage.program.steps
            if stage.delegated:
                steps.append((stage.delegated_layer, "ONNX Runtime"))

        def load(arena: Array) -> object:
            times.append(time.perf_counter())
            return self._copy(x[0], arena)

        self._run(load, [], 1, lambda: times.append(time.perf_counter()))
        return [(*step, seconds) for step, seconds in zip(steps, np.diff(times).tolist(), strict=True) if step[0] >= 0]

    def _run_each(self, loaders: Sequence[Loader], state: State | None, callers: int = 1) -> tuple[list[Array], State]:
        items = [self._run(load, [part[n : n + 1] for part in state or ()], callers) for n, load in enumerate(loaders)]
        return split_state(join_batch(items), len(self._plan.states))

    def _run(
        self, load: Loader, state: State, callers: int, after_step: Callable[[], None] | None = None
    ) -> list[Array]:
        if self._process != os.getpid():  # A lock that was held during a fork is never released.
            self._workspaces, self._process = [_Workspace() for _ in self._workspaces], os.getpid()
        plan, workspaces = self._plan, self._workspaces
        workspace = next(
            (workspace for workspace in workspaces if not workspace.lock.locked()),
            workspaces[threading.get_native_id() % len(workspaces)],
        )
        with workspace.lock:
            memory, workspace.memory = workspace.memory, None  # After Ctrl-C, helpers may still be writing to it.
            arena, scratches = memory or (
                aligned_zeros(plan.arena_size),
                aligned_zeros(self.threads, plan.scratch_size),
            )
            threads = max(1, self.threads // max(callers, sum(workspace.lock.locked() for workspace in workspaces)))
            outputs = self._run_stages(arena, scratches[:threads], load(arena), state, after_step)
            workspace.memory = arena, scratches
        return outputs

    def _run_stages(
        self, arena: Array, scratches: Array, inputs: object, state: State, after_step: Callable[[], None] | None
    ) -> list[Array]:
        plan = self._plan
        arrays = dict(plan.constants)
        for index, (number, shape) in enumerate(plan.states):
            arrays[number] = state[index] if state else np.zeros(shape, np.float32)
        for stage in plan.stages:
            for number, part in stage.uploads.items():
                part.view(arena)[...] = arrays[number][0]
            if stage.program.steps:
                stage.program.run(arena, scratches, inputs, after_step)
            for number, parts in stage.downloads.items():
                views = [part.view(arena) for part in parts]
                arrays[number] = (views[0].copy(order="K") if len(views) == 1 else np.concatenate(views))[None]
            if stage.delegated:
                session, numbers, outputs = stage.delegated
                arrays.update(zip(outputs, session(*(arrays[number] for number in numbers)), strict=True))
                if after_step:
                    after_step()
        return [arrays[number] for number in plan.outputs]

    def _copy(self, x: Array, arena: Array) -> object:
        image, planes = self._plan.image, np.ascontiguousarray(x, np.float32)
        if planes.shape != (image.channels, *image.offsets.shape):
            raise ShapeError(
                f"the engine takes inputs of shape {(image.channels, *image.offsets.shape)}, not {x.shape}"
            )
        if image.channels > MOST_CHANNELS:
            image.view(arena)[...] = planes
        job = NO_INPUT._replace(origin=image.offsets[0, 0], width=x.shape[2], height=x.shape[1], planes=address(planes))
        self._set_job(arena, job)
        return planes

    def _resize(self, pixels: Array, fit: Fit, arena: Array) -> object:
        image, (columns, rows) = self._plan.image, fit.taps()
        if fit.scaled != fit.target:
            image.view(arena)[...] = fit.border
        job = InputJob(
            image.offsets[rows.start, columns.start],
            width=len(columns.near),
            height=len(rows.near),
            planes=0,
            pixels=address(pixels),
            row_stride=pixels.strides[0],
            column_stride=pixels.strides[1],
            channel_stride=pixels.strides[2],
            lefts=address(columns.near),
            rights=address(columns.far),
            across=address(columns.share),
            tops=address(rows.near),
            bottoms=address(rows.far),
            down=address(rows.share),
        )
        self._set_job(arena, job)
        return pixels, columns, rows

    def _set_job(self, arena: Array, job: InputJob[int]) -> None:
        arena[self._plan.job :][: 2 * JOB_WORDS].view(np.int64)[:] = job
