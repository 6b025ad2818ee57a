"""A `TfliteGraph` in full int8, by LiteRT's quantisation specification. Only its input and outputs stay floats."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from darknet_py.mobile.equalise import equalise
from darknet_py.mobile.simplify import MissingOpError
from darknet_py.mobile.tflite_file import serialise, tensors_of
from darknet_py.mobile.tflite_graph import LOWEST, Operator, Tensor, TfliteGraph
from darknet_py.support.arrays import Array
from darknet_py.support.cores import allowed_cores
from darknet_py.support.errors import DarknetError

Range = tuple[float, float]
# Tensors that have one scale.
Group = tuple[Tensor, ...]

# For each, the place of its input and the axis of its filters.
_CONVOLUTIONS = {"CONV_2D": (0, 0), "DEPTHWISE_CONV_2D": (0, 3), "TRANSPOSE_CONV": (2, 0)}
# These only move values, so their inputs and their output have one scale.
_MOVING = (
    "AVERAGE_POOL_2D CONCATENATION MAX_POOL_2D MAXIMUM MINIMUM PAD PADV2 REDUCE_MAX RESHAPE RESIZE_NEAREST_NEIGHBOR "
    "SLICE SPACE_TO_DEPTH TRANSPOSE"
).split()
_FIXED: dict[str, Range] = {"LOGISTIC": (0, 255 / 256), "SOFTMAX": (0, 255 / 256), "TANH": (-1, 127 / 128)}
_RESCALING = "ABS ADD EXP LEAKY_RELU MEAN MUL RELU RELU6 RSQRT SUB SUM".split()
# Beyond this, the logistic function has reached its ends in int8.
_LARGEST_LOGIT = 6.3


def quantise(graph: TfliteGraph, inputs: Iterable[Array], heads: Collection[int]) -> None:
    """Calibrate on `inputs`, which have their channels last. `heads` are the layers that decode boxes."""
    for operator in graph.operators:
        if operator.kind not in (*_CONVOLUTIONS, *_MOVING, *_FIXED, *_RESCALING):
            assert operator.value
            raise MissingOpError(operator.value, f"{operator.kind} in int8")
    seen = _measure(graph, inputs)
    gains = equalise(graph, {tensor: np.abs(figures).max(axis=(0, 1)) for tensor, figures in seen.items()})
    seen = {tensor: figures * gains[tensor] for tensor, figures in seen.items()}
    groups, ranges = _sharing_scales(graph), _ranges(graph, seen, heads)
    known = _known_ranges(graph, groups, has_boxes=bool(heads))
    for group in dict.fromkeys(groups.values()):
        measured = [ranges[tensor] for tensor in group if tensor in ranges] or [_range_of(group[0].array)]
        for tensor in group:
            _set_range(tensor, known.get(group) or _union(measured))

    operators = []
    for operator in graph.operators:
        operators.append(operator)
        if operator.kind in _CONVOLUTIONS:
            _quantise_filters(operator, seen)
        elif (fixed := _FIXED.get(operator.kind)) and len(groups[operator.output]) == 1:
            _set_range(operator.output, fixed)
        elif fixed:
            shared, operator.output = operator.output, replace(operator.output, name=f"{operator.output.name}_fixed")
            _set_range(operator.output, fixed)
            operators.append(Operator("QUANTIZE", [operator.output], shared))
    graph.operators = operators
    _add_float_ends(graph)


def _measure(graph: TfliteGraph, inputs: Iterable[Array]) -> dict[Tensor, Array]:
    """For each computed tensor, each channel's mean, lowest and highest value: (pictures, 3, channels)."""
    computed = {tensor: index for tensor, index in tensors_of(graph).items() if tensor.array is None}
    interpreter = Interpreter(
        model_content=serialise(graph, {}),
        num_threads=allowed_cores(),
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    found = []
    for x in inputs:
        interpreter.set_tensor(computed[graph.input], x)
        interpreter.invoke()
        found.append([_figures(interpreter.get_tensor(index)) for index in computed.values()])
    return {tensor: np.array(seen) for tensor, *seen in zip(computed, *found, strict=True)}


def _figures(values: Array) -> list[Array]:
    if not np.isfinite(values).all():
        raise DarknetError("on a calibration picture, the network gives values that are not finite")
    pixels = np.where(values == LOWEST, 0, values).reshape(-1, values.shape[-1])
    return [pixels.mean(axis=0), pixels.min(axis=0), pixels.max(axis=0)]


def _ranges(graph: TfliteGraph, figures: Mapping[Tensor, Array], heads: Collection[int]) -> dict[Tensor, Range]:
    """A typical picture's range leaves finer steps than that of all. But in a head, the extremes are objects."""
    ranges: dict[Tensor, Range] = {graph.input: (0, 1)}
    for operator in graph.operators:
        seen = figures[operator.output]
        lows, highs = seen.min(axis=(1, 2)), seen.max(axis=(1, 2))
        is_head = operator.value and operator.value.layer in heads
        ranges[operator.output] = (lows.min(), highs.max()) if is_head else (lows.mean(), highs.mean())
    return ranges


def _sharing_scales(graph: TfliteGraph) -> dict[Tensor, Group]:
    groups: dict[Tensor, Group] = {graph.input: (graph.input,)}
    for operator in graph.operators:
        operands = [] if operator.kind in _CONVOLUTIONS else [x for x in operator.inputs if x.dtype is np.float32]
        groups |= {tensor: (tensor,) for tensor in (*operands, operator.output) if tensor not in groups}
        if operator.kind in _MOVING:
            joined = tuple(
                dict.fromkeys(member for tensor in (*operands, operator.output) for member in groups[tensor])
            )
            groups |= dict.fromkeys(joined, joined)
    return groups


def _known_ranges(graph: TfliteGraph, groups: Mapping[Tensor, Group], has_boxes: bool) -> dict[Group, Range]:
    """Those that follow from the meaning of the values, whatever the pictures showed."""
    readers = defaultdict[Group, set[str]](set)
    for operator in graph.operators:
        for tensor in operator.inputs:
            if tensor in groups and operator.kind not in _MOVING:
                readers[groups[tensor]].add(operator.kind)
    known = {group: (-_LARGEST_LOGIT, _LARGEST_LOGIT) for group, kinds in readers.items() if kinds == {"LOGISTIC"}}
    for tensor in graph.outputs.values():
        known.pop(groups[tensor], None)
        if has_boxes:
            known[groups[tensor]] = 0, 1
    return known


def _set_range(tensor: Tensor, limits: Range) -> None:
    low, high = min(limits[0], 0), max(limits[1], 0)
    scale = max(high - low, 1e-6) / 255
    tensor.dtype, tensor.scales, tensor.zero_point = np.int8, np.array([scale]), round(-128 - low / scale)
    if tensor.array is not None:
        steps = np.rint(tensor.array.astype(np.float64) / scale) + tensor.zero_point
        tensor.array = np.asarray(steps.clip(-128, 127), np.int8)


def _quantise_filters(operator: Operator, figures: Mapping[Tensor, Array]) -> None:
    place, axis = _CONVOLUTIONS[operator.kind]
    x, filters, bias = operator.inputs[place], operator.inputs[1], operator.inputs[-1]
    assert x.scales is not None
    assert filters.array is not None
    assert bias.array is not None
    others = tuple(n for n in range(4) if n != axis)
    largest = np.abs(filters.array).max(axis=others, keepdims=True)
    # A dead filter has tiny weights, in whose units its bias would not fit 32 bits.
    scales = np.maximum(largest / 127, (np.abs(bias.array) / x.scales / 2**30).reshape(largest.shape)).clip(min=1e-12)
    steps = np.rint(filters.array / scales)
    if x in figures and x.shape[3] == filters.shape[3] and operator.kind != "TRANSPOSE_CONV":
        # The rounding shifts each filter's mean output, and the bias can take that back.
        shifts = (steps * scales - filters.array) * figures[x][:, 0].mean(axis=0)
        bias.array = bias.array - shifts.sum(axis=others)
    filters.array, filters.dtype = steps.astype(np.int8), np.int8
    filters.scales, filters.axis = scales.ravel(), axis
    bias.scales, bias.dtype = filters.scales * x.scales, np.int32
    bias.array = np.rint(bias.array / bias.scales).astype(np.int32)


def _add_float_ends(graph: TfliteGraph) -> None:
    def as_floats(tensor: Tensor) -> Tensor:
        floats, tensor.name = Tensor(tensor.name, tensor.shape), f"{tensor.name}_int8"
        return floats

    inner, graph.input = graph.input, as_floats(graph.input)
    graph.operators.insert(0, Operator("QUANTIZE", [graph.input], inner))
    for name, inner in graph.outputs.items():
        graph.outputs[name] = as_floats(inner)
        graph.operators.append(Operator("DEQUANTIZE", [inner], graph.outputs[name]))


def _range_of(array: Array | None) -> Range:
    assert array is not None
    return float(array.min()), float(array.max())


def _union(ranges: Iterable[Range]) -> Range:
    lows, highs = zip(*ranges, strict=True)
    return min(lows), max(highs)
