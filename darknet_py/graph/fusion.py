"""Grouping element-wise ops with the op before them, so that an engine can apply them before a result is stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from darknet_py.graph import ops
from darknet_py.graph.passes import decompose_activations, readers
from darknet_py.graph.value import Value, walk

# Steps of (function, operands); the last gives the result. Operands are earlier steps, by position, except in
# ("operand", (n,)), the group's n-th operand, and in ("constant", (x,)).
Formula = tuple[tuple[str, tuple[Any, ...]], ...]
COPY: Formula = (("operand", (0,)),)


@dataclass
class Group:
    """`result` is an element-wise function of `operands`. If there is a `core`, the first operand is its output."""

    core: Value | None
    operands: list[Value]
    result: Value

    @property
    def inputs(self) -> list[Value]:
        return [*self.core.inputs, *self.operands[1:]] if self.core else self.operands

    @property
    def formula(self) -> Formula:
        steps: list[tuple[str, tuple[Any, ...]]] = [("operand", (n,)) for n in range(len(self.operands))]
        places = {operand: n for n, operand in enumerate(self.operands)}
        (result,) = decompose_activations([self.result], self.operands)
        for value in walk([result], places):
            places[value] = len(steps)
            if value.is_constant:
                steps.append(("constant", (float(value.array),)))
            else:
                function = value.op.function if isinstance(value.op, ops.Math) else "add"
                steps.append((function, tuple(places[source] for source in value.inputs)))
        return tuple(steps)


def fuse(outputs: Sequence[Value], has_epilogue: Callable[[Value], bool]) -> list[Group]:
    """Every computed value in a group, in an order that can run. An op takes others in only if it `has_epilogue`."""
    users = readers(outputs)
    groups: dict[Value, Group] = {}
    for value in walk(outputs):
        if not value.inputs:
            continue
        if not is_elementwise(value):
            groups[value] = Group(value, [value], value)
            continue
        maps = list(dict.fromkeys(source for source in value.inputs if source.shape))
        hosts = [
            groups[source]
            for source in maps
            if source in groups
            and set(users[source]) == {value}
            and source not in outputs
            and source.shape == value.shape
        ]
        group = next((host for host in hosts if host.core is None or has_epilogue(host.core)), None)
        if group is None:
            group = Group(None, maps, value)
        else:
            del groups[group.result]
            group.operands += [source for source in maps if source is not group.result and source not in group.operands]
            group.result = value
        groups[value] = group
    return list(groups.values())


def is_elementwise(value: Value) -> bool:
    """Whether each channel of a map follows from the same channel of other maps, and from plain numbers."""
    if isinstance(value.op, ops.Activation):
        parts = walk([value.op.result], [value.op.argument])
        return len(value.shape) == 4 and all(is_elementwise(part) if part.inputs else not part.shape for part in parts)
    if isinstance(value.op, ops.Residual) or (isinstance(value.op, ops.Math) and value.op.function != "pow"):
        return all(not x.shape or (len(x.shape) == 4 and x.channels == value.channels) for x in value.inputs)
    return False
