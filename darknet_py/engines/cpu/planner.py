"""From a frozen graph to stages: programs of kernels, and between them whatever ONNX Runtime has to do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from math import ceil, prod
from typing import Literal

import numpy as np

from darknet_py.engines.base import Frozen
from darknet_py.engines.cpu.compiler import Kernel
from darknet_py.engines.cpu.convolution import ConvolutionPlanner, split, taps_of
from darknet_py.engines.cpu.input import JOB_WORDS, Interleave, Resize
from darknet_py.engines.cpu.kernels import Depthwise, Window
from darknet_py.engines.cpu.maps import ZEROS, Arena, Map, Part, channels_of, common_runs, round_up
from darknet_py.engines.cpu.methods import Convolution, quickest_method
from darknet_py.engines.cpu.processor import Processor
from darknet_py.engines.cpu.program import Program, Task, aligned_zeros
from darknet_py.graph import Value, ops, walk
from darknet_py.graph.fusion import COPY, Formula, Group, fuse
from darknet_py.graph.passes import gain_and_shift, is_depthwise, split_groups
from darknet_py.support.arrays import Array

# An input with more is not a picture, and NumPy copies it in.
MOST_CHANNELS = 4
_INPUT_BORDER = 3
_MOST_UNROLLED_TAPS = 121
_LONGEST_STRIP = 10
# A smaller network is done in the tenth of a millisecond that it takes to wake our threads.
_FEWEST_PRODUCTS = 20_000_000


@dataclass
class Stage:
    """Copy `uploads` into the arena, run `program`, copy `downloads` out, and then hand `delegated` values over.

    Outside the arena, values are (1, C, H, W) arrays, known by their position in the plan's list of values.
    """

    program: Program
    uploads: dict[int, Part]
    downloads: dict[int, Map]
    delegated: tuple[Callable[..., list[Array]], list[int], list[int]] | None = None
    delegated_layer: int = -1


def has_kernel(value: Value) -> bool:
    """Whether the engine computes this op itself."""
    if len(value.shape) != 4 or len(value.inputs[0].shape) != 4:
        return False
    match value.op:
        case ops.Conv():
            return not is_depthwise(value) or prod(value.inputs[1].shape[2:]) <= _MOST_UNROLLED_TAPS
        case ops.Pool():
            return value.op.function == "max"
        case ops.Resample():
            return value.inputs[0].shape[3] >= value.shape[3]
        case ops.Reduce("mean", (2, 3)) | ops.Pad(_, (0, 0), 0):
            return True
    return isinstance(value.op, ops.Linear | ops.BatchNorm | ops.Concat | ops.Slice | ops.Upsample)


def beats_onnx_runtime(graph: Frozen) -> bool:
    """Whether the engine should beat ONNX Runtime: it has enough convolution to do, and seldom hands work over."""
    groups = fuse(graph.outputs, _has_epilogue)
    handovers = sum(not ours for ours, _ in groupby(groups, _is_ours))
    convolutions = [group.core for group in groups if group.core and isinstance(group.core.op, ops.Conv)]
    # On a map of a few pixels the time goes to reading weights, which nothing here makes quicker.
    work = sum(prod(conv.shape) * prod(conv.inputs[1].shape[1:]) for conv in convolutions if prod(conv.shape[2:]) > 4)
    return len(convolutions) > 3 * handovers and work >= _FEWEST_PRODUCTS


def _is_ours(group: Group) -> bool:
    return group.core is None or has_kernel(group.core)


def _has_epilogue(value: Value) -> bool:
    return has_kernel(value) and isinstance(value.op, ops.Conv | ops.Linear | ops.BatchNorm)


class Plan:
    """All that a forward pass needs but an arena of `arena_size` floats and, for each thread, `scratch_size` more."""

    def __init__(self, graph: Frozen, processor: Processor, threads: int, int16: bool) -> None:
        planner = _Planner(graph, processor, threads, int16)
        planner.add_layers()
        self.stages, self.constants = planner.stages, planner.constants
        self.image, self.job = planner.image, planner.job
        self.states = [(planner.numbers[value], value.shape) for value in graph.inputs[1:]]
        self.outputs = [planner.numbers[value] for value in planner.outputs]
        self.arena_size, self.scratch_size = planner.arena.size + 64, round_up(planner.scratch, 16) + 16


class _Planner:
    def __init__(self, graph: Frozen, processor: Processor, threads: int, int16: bool) -> None:
        self.processor, self.threads, self.lanes = processor, threads, processor.lanes
        self.int16 = int16
        self.outputs = split_groups(graph.outputs, self.lanes)
        values = walk([*graph.inputs, *self.outputs])
        self.numbers = {value: number for number, value in enumerate(values)}
        self.arena = Arena(
            zeros=max(value.channels for value in values if len(value.shape) == 4) + 4 * self.lanes, threads=threads
        )
        self.scratch, self.layer = 0, -1
        self.stages: list[Stage] = []
        self.constants: dict[int, Array] = {}
        self.job = self.arena.reserve(2 * JOB_WORDS).start
        self._begin_stage()
        self.image = self._place_image(graph.inputs[0])
        self.maps: dict[Value, Map] = {graph.inputs[0]: [self.image]}
        self.last_use: dict[Value, int] = {}
        self.turn, self.is_output = 0, False

    def add_layers(self) -> None:
        groups = fuse(self.outputs, _has_epilogue)
        self.last_use = {value: turn for turn, group in enumerate(groups) for value in group.inputs}
        self.last_use |= dict.fromkeys(self.outputs, len(groups))
        for ours, run in groupby(groups, _is_ours):
            if ours:
                self._compute(list(run))
            else:
                self._delegate(list(run))
        self._download(self.outputs)

    def _place_image(self, image: Value) -> Part:
        _, channels, height, width = image.shape
        pitch = (width + 2 * _INPUT_BORDER) * channels
        first = self.arena.reserve((height + 2 * _INPUT_BORDER) * pitch).start + _INPUT_BORDER * (pitch + channels)
        offsets = np.add.outer(np.arange(height) * pitch, np.arange(width) * channels) + first
        if channels <= MOST_CHANNELS:
            shares = split(height, 4 * self.threads)
            tasks = [
                {"job_offset": self.job, "first_row": top, "rows": end - top, "pitch": pitch} for top, end in shares
            ]
            by_vectors = self.processor if width >= self.lanes else replace(self.processor, lanes=1)
            self.stages[0].program.add(-1, "resize", Resize(channels), tasks, self.processor)
            self.stages[0].program.add(-1, "input", Interleave(channels), tasks, by_vectors)
        return Part(offsets.astype(np.int32), channels, border=_INPUT_BORDER)

    # Stages

    def _begin_stage(self) -> None:
        self.stages.append(Stage(Program(self.processor), {}, {}))

    def _compute(self, groups: list[Group]) -> None:
        # Uploads come before the whole program, so their blocks are set aside now.
        results = {group.result for group in groups}
        for value in (value for group in groups for value in _maps_read(group)):
            if value not in self.maps and value not in results:
                part = self._new_part(value.shape[2:], value.channels, has_view=True)
                self.maps[value] = [part]
                self.stages[-1].uploads[self._on_host(value)] = part
        for group in groups:
            self.layer = (group.core or group.result).layer
            self.is_output = group.result in self.outputs
            self.maps[group.result] = self._group(group)
            self.turn += 1
            self._forget()

    def _delegate(self, groups: list[Group]) -> None:
        from darknet_py.engines.onnx_runtime import Session

        results = [group.result for group in groups]
        needed = dict.fromkeys(value for group in groups for value in group.inputs)
        inputs = [value for value in needed if not value.is_constant and value not in results]
        self._download(inputs)
        self.turn += len(groups)
        outputs = [value for value in results if self.last_use[value] >= self.turn]
        session = Session(inputs, outputs, self.threads, spin=False)
        self.stages[-1].delegated = session, [self.numbers[v] for v in inputs], [self.numbers[v] for v in outputs]
        self.stages[-1].delegated_layer = results[0].layer
        self._forget()
        self._begin_stage()

    def _download(self, values: Sequence[Value]) -> None:
        self.is_output = True
        for value in values:
            number = self._on_host(value)
            if value in self.maps:
                self.maps[value] = [self._regular(part) for part in self.maps[value]]
                self.stages[-1].downloads[number] = self.maps[value]

    def _on_host(self, value: Value) -> int:
        if value.is_constant:
            self.constants[self.numbers[value]] = value.array
        return self.numbers[value]

    def _forget(self) -> None:
        self.maps = {value: parts for value, parts in self.maps.items() if self.last_use.get(value, -1) >= self.turn}
        self.arena.keep_only(self.maps.values())

    # Ops

    def _group(self, group: Group) -> Map:
        sides, core = group.result.shape[2:], group.core
        operands = [_spread(self.maps[value], sides) for value in group.operands[1:]]
        if core is None:
            return self._elementwise([_spread(self.maps[group.operands[0]], sides), *operands], group.formula)
        x = self.maps[core.inputs[0]]
        match core.op:
            case ops.Conv() if is_depthwise(core):
                weight, *bias = (value.array for value in core.inputs[1:])
                return self._depthwise(core.op, x, weight[:, 0], bias[0] if bias else 0, sides, operands, group.formula)
            case ops.BatchNorm():
                gain, shift = gain_and_shift(core)
                return self._depthwise(ops.Conv(), x, gain[:, None, None], shift, sides, operands, group.formula)
            case ops.Conv() | ops.Linear():
                if any(len(parts) > 1 for parts in operands):
                    return self._elementwise([self._dense(core, [], COPY), *operands], group.formula)
                return self._dense(core, [parts[0] for parts in operands], group.formula)
            case ops.Pool():
                return [self._max_pool(core.op, part, sides) for part in x]
            case ops.Reduce():
                mean = (*COPY, ("constant", (1 / x[0].offsets.size,)), ("mul", (0, 1)))
                return [self._window("add", part.offsets.reshape(1, 1, -1), part.channels, [], mean) for part in x]
            case ops.Concat():
                return [part for value in core.inputs for part in self.maps[value]]
            case ops.Slice(start, stop):
                return channels_of(x, start, stop)
            case ops.Pad(channels):
                before, after = (Part(np.full(sides, ZEROS, np.int32), count) for count in channels)
                return [part for part in (before, *x, after) if part.channels]
            case ops.Upsample(stride):
                return [replace(part, offsets=part.offsets.repeat(stride, 0).repeat(stride, 1), border=0) for part in x]
            case ops.Resample():
                skip = core.inputs[0].shape[3] // sides[1]
                return [replace(p, offsets=p.offsets[::skip, ::skip][: sides[0], : sides[1]], border=0) for p in x]
        raise NotImplementedError(core)

    def _dense(self, core: Value, operands: list[Part], formula: Formula) -> Map:
        x, weight, *bias = core.inputs
        op, shape = (
            (core.op, weight.shape) if isinstance(core.op, ops.Conv) else (ops.Conv(), (core.channels, *x.shape[1:]))
        )
        processor = self.processor.for_channels(core.channels)
        method = quickest_method(Convolution(op, shape, core.shape[2:], processor, self.threads), self.int16)
        output = self.arena.new_part(core.shape[2:], core.channels, method.panels * method.width, self.is_output)
        convolution = ConvolutionPlanner(method, self.maps[x], [output, *operands])
        tasks = convolution.tasks(weight.array, bias[0].array if bias else None)
        self.stages[-1].program.add(self.layer, str(method), convolution.kernel(formula), tasks, processor)
        self.scratch = max(self.scratch, convolution.scratch)
        return [output]

    def _depthwise(
        self,
        op: ops.Conv,
        x: Map,
        weight: Array,
        bias: Array | int,
        sides: Sequence[int],
        others: list[Map],
        formula: Formula,
    ) -> Map:
        columns = np.column_stack([np.broadcast_to(bias, len(weight)), weight.reshape(len(weight), -1)])
        size, width = weight.shape[1], sides[1]
        strip = ceil(width / ceil(width / _LONGEST_STRIP))
        strips = np.minimum(np.arange(0, width, strip), width - strip)[:, None] + np.arange(
            strip
        )  # The last may overlap.
        result = []
        for start, stop in common_runs([x, *others]):
            source, *operands = (channels_of(parts, start, stop)[0] for parts in (x, *others))
            lanes = self.processor.for_channels(stop - start).lanes
            padded = np.pad(columns[start:stop], ((0, (start - stop) % lanes), (0, 0)))
            packed = aligned_zeros(len(padded) // lanes, columns.shape[1], lanes)
            packed[:] = padded.reshape(len(packed), lanes, -1).transpose(0, 2, 1)
            output = self._new_part(sides, stop - start, self.is_output)
            kernel = Depthwise(size, op.stride[1], op.dilation, strip, formula)
            taps = taps_of(source, op, (size, size), sides).reshape(*sides, size, size)[:, strips]
            pixel, tap = np.transpose([readers[0] for readers in kernel.columns.values()])
            reads = taps.transpose(0, 1, 3, 2, 4)[..., pixel, tap]
            ends = np.dstack([part.offsets for part in (output, *operands)])[:, strips]
            table = np.dstack([part.reshape(sides[0], len(strips), -1) for part in (reads, ends)])
            self._add_step("depthwise", kernel, table, stop - start, weights=packed)
            result.append(output)
        return result

    def _elementwise(self, maps: list[Map], formula: Formula) -> Map:
        if formula == COPY:
            return maps[0]
        runs = [[channels_of(parts, start, stop)[0] for parts in maps] for start, stop in common_runs(maps)]
        return [self._window("add", x.offsets[..., None], x.channels, others, formula) for x, *others in runs]

    def _max_pool(self, op: ops.Pool, part: Part, sides: Sequence[int]) -> Part:
        # Reading an edge cell again is the same as padding with minus infinity.
        rows, columns = (
            (np.arange(out)[:, None] * stride + np.arange(op.size) - op.padding[0]).clip(0, side - 1)
            for out, stride, side in zip(sides, op.stride, part.offsets.shape, strict=True)
        )
        if op.size <= 3:
            taps = part.offsets[rows[:, None, :, None], columns[None, :, None, :]].reshape(*sides, -1)
        else:  # Along the rows first, and then down: 2k reads a cell instead of k * k.
            across = self._window("maximum", part.offsets[:, columns], part.channels, [], COPY)
            taps = across.offsets[rows].transpose(0, 2, 1)
        return self._window("maximum", taps, part.channels, [], COPY)

    def _regular(self, part: Part) -> Part:
        """The part, or a copy of it, with the even steps that a NumPy view needs."""
        if any(np.diff(part.offsets, 2, axis).any() for axis in (0, 1)):
            return self._window("add", part.offsets[..., None], part.channels, [], COPY)
        return part

    def _window(
        self, function: Literal["maximum", "add"], taps: Array, channels: int, operands: list[Part], formula: Formula
    ) -> Part:
        method = "pool" if taps.shape[2] > 1 else "element-wise"
        output = self._new_part(taps.shape[:2], channels, self.is_output)
        table = np.dstack([taps, *(part.offsets for part in (output, *operands))])
        self._add_step(method, Window(function, formula), table, channels, taps=taps.shape[2])
        return output

    def _add_step(self, method: str, kernel: Kernel, table: Array, channels: int, **arguments: Array | int) -> None:
        """`table` is (lines, pixels or strips, offsets)."""
        table = np.ascontiguousarray(table.reshape(-1, table.shape[2]), np.int32)
        vectors = table.size * ceil(channels / self.lanes)
        shares = round_up(ceil(vectors / self.processor.costs.task_vectors), self.threads)
        tasks: list[Task] = [
            {"table": table[first:], "count": last - first, "channels": channels, **arguments}
            for first, last in split(len(table), shares)
        ]
        self.stages[-1].program.add(self.layer, method, kernel, tasks, self.processor.for_channels(channels))

    def _new_part(self, sides: Sequence[int], channels: int, has_view: bool) -> Part:
        pitch = round_up(channels, self.processor.for_channels(channels).lanes)
        return self.arena.new_part(sides, channels, pitch, has_view)


def _maps_read(group: Group) -> list[Value]:
    if group.core is None:
        return group.operands
    sources = group.core.inputs if isinstance(group.core.op, ops.Concat) else group.core.inputs[:1]
    return [*sources, *group.operands[1:]]


def _spread(parts: Map, sides: Sequence[int]) -> Map:
    return [replace(part, offsets=np.broadcast_to(part.offsets, sides)) for part in parts]
