"""One module for each layer of a network."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from darknet_py.graph import Value, ops, walk
from darknet_py.network import Layer
from darknet_py.nn.definitions import ACTIVATIONS, Function, define, weighted_recipe
from darknet_py.support.arrays import Array

# The graph's value that each module computes.
Origins = dict[nn.Module, Value]


class Step(NamedTuple):
    """`target` is a function or the name of an attribute, which is called unless `arguments` is None.

    An int argument picks one of the block's inputs or of the results so far. A float is itself.
    """

    target: str | Function
    arguments: tuple[int | float, ...] | None


class Block(nn.Module):
    """A few steps in a row, for a section that is more than a chain of modules."""

    def __init__(self, title: str, arity: int) -> None:
        super().__init__()
        self.title = title
        self.arity = arity
        self.steps: list[Step] = []
        self.names: dict[int, str] = {}
        self.result = 0

    def _get_name(self) -> str:
        return self.title

    def chain(self) -> list[Step]:
        """The steps that would pass one input through each child in turn."""
        return [Step(name, (index,)) for index, (name, _) in enumerate(self.named_children())]

    def forward(self, *inputs: Tensor) -> Tensor:
        results: list[Tensor] = list(inputs)
        for target, arguments in self.steps:
            found: Any = attribute(self, target) if isinstance(target, str) else target
            if arguments is not None:
                found = found(*[results[a] if isinstance(a, int) else a for a in arguments])
            results.append(found)
        return results[self.result]


def attribute(module: nn.Module, path: str) -> Any:
    """A nested attribute. For a pruned parameter it is the masked value, which torch refreshes only in `forward`."""
    *owners, name = path.split(".")
    for owner in owners:
        module = getattr(module, owner)
    if hasattr(module, f"{name}_mask"):
        return getattr(module, f"{name}_orig") * getattr(module, f"{name}_mask")
    return getattr(module, name)


def build_layer(
    layer: Layer, arrays: Mapping[str, Array], earlier: nn.ModuleList, origins: Origins
) -> tuple[nn.Module, list[Value]]:
    """The layer's module, and the values of earlier layers that it is called with. It adds to `origins`."""
    needed = dict.fromkeys([*(source for value in layer.values for source in value.inputs), layer.output])
    inputs = [value for value in needed if value.layer != layer.index and not isinstance(value.op, ops.Stored)]
    builder = _BlockBuilder(layer.kind.title().replace("_", ""), inputs, layer.index, arrays, earlier, origins)
    for value in layer.values:
        builder.add(value)
    for state, value in layer.states:
        builder.call(f"{state.name}.remember", value)
    block = builder.finish(layer.output)
    if block.steps and block.steps == block.chain() and block.result == len(block.steps):
        return nn.Sequential(OrderedDict(block.named_children())), inputs
    return block, inputs


class _BlockBuilder:
    def __init__(
        self,
        title: str,
        inputs: list[Value],
        index: int,
        arrays: Mapping[str, Array],
        earlier: nn.ModuleList,
        origins: Origins,
    ) -> None:
        self.block = Block(title, len(inputs))
        self.slots: dict[Value, int] = {value: slot for slot, value in enumerate(inputs)}
        self.index, self.arrays, self.earlier, self.origins = index, arrays, earlier, origins

    def add(self, value: Value) -> None:
        op = value.op
        if isinstance(op, ops.Stored | ops.Constant):
            return  # A step fetches it, if no module owns it.
        if recipe := weighted_recipe(value):
            # The stored arrays take the place of the module's own. Batch norm also has a counter, which is not stored.
            self._own(value, recipe() if isinstance(op, ops.BatchNorm) else recipe(device="meta"))
            derived = [v for v in value.inputs[1:2] if not isinstance(v.op, ops.Stored)]
            slot = self.call(value.name, value.inputs[0], *derived)
        elif isinstance(op, ops.Activation) and op.name not in ACTIVATIONS:
            slot = self.call(self._child(value, _formula(op, self.origins)), *value.inputs)
        elif isinstance(op, ops.Gather):
            slot = self.call(define(op), value.inputs[0], Value(ops.Constant(op.indices), (), op.indices.shape))
        else:
            function = define(op)
            slot = self.call(
                self._child(value, function) if isinstance(function, nn.Module) else function, *value.inputs
            )
        self.slots[value] = slot
        self.block.names[slot] = value.name

    def call(self, target: str | Function, *arguments: Value) -> int:
        return self._append(Step(target, tuple(map(self._argument, arguments))))

    def finish(self, output: Value) -> Block:
        self.block.result = int(self._argument(output))
        return self.block

    def _append(self, step: Step) -> int:
        self.block.steps.append(step)
        return self.block.arity + len(self.block.steps) - 1

    def _argument(self, value: Value) -> int | float:
        if value.is_constant and not value.shape:
            return float(str(value.array))  # The shortest decimal for the float32, so that 0.1 prints as 0.1.
        if value not in self.slots:
            if isinstance(value.op, ops.Stored):
                name = value.op.key.partition(".")[2]
                if "." not in name:
                    self.block.register_parameter(name, self._parameter(value.op))
            else:
                name = value.name or f"constant{len(list(self.block.buffers(recurse=False)))}"
                self.block.register_buffer(name, torch.from_numpy(value.array.copy()), persistent=False)
            self.slots[value] = self._append(Step(name, None))
        return self.slots[value]

    def _child(self, value: Value, module: nn.Module) -> str:
        self.origins[module] = value
        name = value.name or type(module).__name__.lower()
        taken = sum(child.rstrip("0123456789") == name for child, _ in self.block.named_children())
        name += str(taken + 1) if taken else ""
        self.block.add_module(name, module)
        return name

    def _own(self, value: Value, module: nn.Module) -> None:
        """Add the module, with the stored arrays that `value` depends on."""
        for source in walk(value.inputs[1:]):
            if isinstance(source.op, ops.Stored):
                name = source.op.key.rpartition(".")[2]
                if source.layer != self.index and isinstance(value.op, ops.BatchNorm):
                    module = self.earlier[source.layer].get_submodule("bn")  # Buffers cannot be tied one by one.
                elif name.startswith("running_"):
                    setattr(module, name, torch.from_numpy(self.arrays[source.op.key]))
                else:
                    setattr(module, name, self._parameter(source.op))
        self.origins[module] = value
        self.block.add_module(value.name, module)

    def _parameter(self, stored: ops.Stored) -> nn.Parameter:
        layer, _, name = stored.key.partition(".")
        if int(layer) != self.index:
            return self.earlier[int(layer)].get_parameter(name)
        return nn.Parameter(torch.from_numpy(self.arrays[stored.key]))


def _formula(activation: ops.Activation, origins: Origins) -> Block:
    title = activation.name.title().replace("_", "")
    builder = _BlockBuilder(title, [activation.argument], -1, {}, nn.ModuleList(), origins)
    for value in walk([activation.result], [activation.argument]):
        builder.add(value)
    return builder.finish(activation.result)
