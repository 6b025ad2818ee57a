"""A network as fused kernels. Ops that have none run in torch."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from darknet_py.engines.device.capture import Recorder
from darknet_py.engines.device.fused.convolution import LARGEST_FILTER, Convolution
from darknet_py.engines.device.fused.launch import Launch, as_map, new_map
from darknet_py.engines.device.fused.tuning import Tuner, compiling_in_parallel
from darknet_py.engines.device.fused.window import LARGEST_WINDOW, Epilogue, Sliding, elementwise, slide
from darknet_py.engines.device.torch_graph import TorchGraph
from darknet_py.graph import Value, ops
from darknet_py.graph.fusion import Group, fuse
from darknet_py.graph.passes import chain_pools, is_depthwise

Step = Launch | Convolution

# A head has an odd number of channels, such as 255. Padding its pixels lets a kernel store whole vectors.
_PITCH_MULTIPLE = 8


class FusedGraph:
    """Computes a frozen graph's `outputs` from `inputs`. Producers write straight into concatenated maps."""

    def __init__(
        self, inputs: Sequence[Value], outputs: Sequence[Value], dtype: torch.dtype, recorder: Recorder
    ) -> None:
        self._inputs, self._outputs = inputs, chain_pools(outputs, inputs, largest=5)
        self._device, self._dtype = recorder.device, dtype
        self._groups = fuse(self._outputs, lambda core: not isinstance(core.op, ops.Concat | ops.Slice))
        self._last_reader = {value: group for group in self._groups for value in group.inputs}
        self._homes = _homes(self._groups)
        self._tuner = Tuner(recorder)
        self._weights: dict[Value, tuple[Tensor, Tensor]] = {}
        self._torch_ops: dict[Value, tuple[TorchGraph, list[Value]]] = {}
        self._constants = {value: self._upload(value) for value in self._outputs if value.is_constant}
        for group in self._groups:
            self._load_arrays(group)

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        """The first call at a batch size times each convolution's methods, unless an earlier process has."""
        outputs = self._run(inputs, self._tuner.run)
        self._tuner.save()
        return outputs

    def compile(self, *inputs: Tensor) -> None:
        """Compile, side by side, the kernels that a call with these inputs would compile one by one."""
        compiling_in_parallel(lambda: self._run(inputs, self._tuner.compile))

    def _load_arrays(self, group: Group) -> None:
        core, maps = group.core, group.operands[1:] if group.core else group.operands
        if core and isinstance(core.op, ops.Concat):
            maps = list(core.inputs)
        elif core and not _has_kernel(core):
            variables = [value for value in dict.fromkeys(core.inputs) if not value.is_constant]
            self._torch_ops[core] = TorchGraph(variables, [core], self._device, self._dtype), variables
        elif core:
            maps = [core.inputs[0], *maps]
            if isinstance(core.op, ops.Conv):
                _, weight, *bias = core.inputs
                filters = self._upload(weight)
                if is_depthwise(core):
                    filters = filters[:, 0].permute(1, 2, 0).contiguous()
                biases = bias[0].array if bias else np.zeros(core.channels, np.float32)
                self._weights[core] = filters, torch.tensor(biases, device=self._device)
        self._constants |= {value: self._upload(value) for value in maps if value.is_constant}

    def _upload(self, constant: Value) -> Tensor:
        tensor = torch.tensor(constant.array, device=self._device)
        return new_map(tensor.new_empty(0, dtype=self._dtype), *tensor.shape).copy_(tensor)

    def _run(self, inputs: Sequence[Tensor], run: Callable[[Step], None]) -> list[Tensor]:
        known = self._constants | dict(zip(self._inputs, inputs, strict=True))
        batch = len(inputs[0])

        def read(value: Value, like: Value) -> Tensor:
            return as_map(known[value].expand(batch, *like.shape[1:]))

        def target(value: Value, channels: int | None = None) -> Tensor:
            if value not in known and value in self._homes:
                concat, start = self._homes[value]
                known[value] = target(concat).narrow(1, start, value.channels)
            elif value not in known:
                known[value] = new_map(inputs[0], batch, channels or value.channels, *value.shape[2:])
            return known[value]

        for group in self._groups:
            core, result = group.core, group.result
            if core and isinstance(core.op, ops.Concat) and len(core.shape) == 4:
                for source, start in _parts(core):
                    if self._homes.get(source) != (core, start):
                        run(elementwise(read(source, source), Epilogue(target(core).narrow(1, start, source.channels))))
            elif core in self._torch_ops and core is result:
                known[result] = self._in_torch(result, known)
            else:
                operands = [read(value, result) for value in group.operands[1:]]
                padded = -(-result.channels // _PITCH_MULTIPLE) * _PITCH_MULTIPLE
                is_padded = result in self._outputs and _is_dense(core) and not operands
                epilogue = Epilogue(target(result, padded if is_padded else None), group.formula, operands)
                if core is None:
                    run(elementwise(read(group.operands[0], result), epilogue))
                elif core in self._torch_ops:
                    run(elementwise(self._in_torch(core, known).expand_as(epilogue.out), epilogue))
                else:
                    run(self._step(core, read(core.inputs[0], core.inputs[0]), epilogue))
                known[result] = epilogue.out[:, : result.channels]
            for value in group.inputs:
                if self._last_reader[value] is group and value not in self._outputs:
                    known.pop(value, None)
        return [known[value] for value in self._outputs]

    def _in_torch(self, core: Value, known: dict[Value, Tensor]) -> Tensor:
        graph, variables = self._torch_ops[core]
        return graph(*(known[value] for value in variables))[0]

    def _step(self, core: Value, x: Tensor, epilogue: Epilogue) -> Step:
        match core.op:
            case ops.Conv(stride, padding, dilation) if is_depthwise(core):
                window = Sliding(core.inputs[1].shape[2], stride, padding, dilation)
                return slide(window, x, epilogue, *self._weights[core])
            case ops.Conv():
                return Convolution(core.op, x, *self._weights[core], epilogue)
            case ops.Pool(_, size, stride, (before, _)):
                return slide(Sliding(size, stride, before), x, epilogue)
            case ops.Upsample(stride):
                return slide(Sliding(upsampling=stride), x, epilogue)
        raise NotImplementedError(core)


def _has_kernel(core: Value) -> bool:
    match core.op:
        case ops.Conv() if is_depthwise(core):
            return core.inputs[1].is_constant and core.inputs[1].shape[2] <= LARGEST_WINDOW
        case ops.Pool("max", size):
            return size <= LARGEST_WINDOW
    return _is_dense(core) or isinstance(core.op, ops.Upsample)


def _is_dense(core: Value | None) -> bool:
    if core is None or not isinstance(core.op, ops.Conv):
        return False
    return core.op.groups == 1 and core.inputs[1].is_constant and core.inputs[1].shape[2] <= LARGEST_FILTER


def _parts(concat: Value) -> list[tuple[Value, int]]:
    """Each input, with its first channel in the result."""
    starts = np.cumsum([0, *(source.channels for source in concat.inputs)]).tolist()
    return list(zip(concat.inputs, starts, strict=False))


def _homes(groups: Sequence[Group]) -> dict[Value, tuple[Value, int]]:
    """For each value that a kernel writes and a concatenation takes: the first such, and the value's place in it."""
    written, homes = set[Value](), dict[Value, tuple[Value, int]]()
    for group in groups:
        core = group.core
        is_concat = core is not None and isinstance(core.op, ops.Concat) and len(core.shape) == 4
        if core and is_concat:
            for source, start in _parts(core):
                if source in written:
                    homes.setdefault(source, (core, start))
        if is_concat or core is None or core is not group.result or _has_kernel(core):
            written.add(group.result)
    return homes
