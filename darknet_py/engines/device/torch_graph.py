"""A network as torch ops. No shape depends on the data, so a CUDA graph can hold them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from darknet_py.graph import Value, ops, walk
from darknet_py.graph.passes import decompose_activations
from darknet_py.nn.definitions import ACTIVATIONS, define


class TorchGraph:
    """Computes a frozen graph's `outputs` from `inputs`, channels-last."""

    def __init__(
        self, inputs: Sequence[Value], outputs: Sequence[Value], device: torch.device, dtype: torch.dtype
    ) -> None:
        self._inputs = inputs
        self._outputs = decompose_activations(outputs, inputs, lambda name: name not in ACTIVATIONS)
        values = walk(self._outputs, inputs)
        self._constants = {value: _tensor(value, device, dtype) for value in values if value.is_constant}
        self._steps = [(value, define(value.op)) for value in values if not value.is_constant]
        self._indices = {v: torch.tensor(v.op.indices, device=device) for v in values if isinstance(v.op, ops.Gather)}
        self._last_reader = {source: value for value, _ in self._steps for source in value.inputs}

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        known: dict[Value, Tensor | float] = {**self._constants, **dict(zip(self._inputs, inputs, strict=True))}
        for value, function in self._steps:
            indices = [self._indices[value]] if value in self._indices else []
            known[value] = function(*(known[source] for source in value.inputs), *indices)
            for source in value.inputs:
                if self._last_reader[source] is value and source not in self._outputs:
                    known.pop(source, None)
        return [torch.as_tensor(known[value]) for value in self._outputs]


def _tensor(value: Value, device: torch.device, dtype: torch.dtype) -> Tensor | float:
    if not value.shape:
        return float(value.array)
    layout = torch.channels_last if len(value.shape) == 4 else torch.contiguous_format
    return torch.from_numpy(value.array.copy()).to(device, dtype).contiguous(memory_format=layout)
