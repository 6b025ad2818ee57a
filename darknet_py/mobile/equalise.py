"""Evening out a map's channels before it is rounded to int8, where all of them share one scale.

A weak channel is made stronger by the convolution that writes it, and weaker again by those that read it. The result
stays the same, as long as only operators lie between them for which f(a * x) = a * f(x).
"""

from collections.abc import Mapping

import numpy as np

from darknet_py.mobile.tflite_graph import FUSED, Operator, Tensor, TfliteGraph
from darknet_py.support.arrays import Array

_KEEPING_CHANNELS = ("AVERAGE_POOL_2D", "LEAKY_RELU", "MAX_POOL_2D", "RELU", "RESIZE_NEAREST_NEIGHBOR", "PAD")
_LARGEST_GAIN = 16
_UNCHANGED = 0


def equalise(graph: TfliteGraph, peaks: Mapping[Tensor, Array]) -> dict[Tensor, Array]:
    """Change the filters, and return each channel's gain. `peaks` has each channel's largest magnitude."""
    channels = _trace_channels(graph)
    shares = np.zeros(1 + max(numbers.max() for numbers in channels.values()))
    for tensor, numbers in channels.items():
        np.maximum.at(shares, numbers, peaks[tensor] / max(peaks[tensor].max(), 1e-30))
    # The square root leaves half of the imbalance, since the rest moves into the readers' filters.
    all_gains = (1 / np.sqrt(shares).clip(min=1 / _LARGEST_GAIN)).astype(np.float32)
    all_gains[_UNCHANGED] = 1
    gains = {tensor: all_gains[numbers] for tensor, numbers in channels.items()}
    for operator in filter(_is_plain_convolution, graph.operators):
        x, filters, bias = operator.inputs
        gain = gains[operator.output]
        filters.array = filters.array / gains[x] * (gain[:, None, None, None] if operator.kind == "CONV_2D" else gain)
        bias.array = bias.array * gain
    return gains


def _trace_channels(graph: TfliteGraph) -> dict[Tensor, Array]:
    """Numbers the channels of each computed tensor. Those with one number must get one gain."""
    channels = {graph.input: np.full(graph.input.shape[-1], _UNCHANGED)}
    leaders = [_UNCHANGED]

    def leader(number: int) -> int:
        while leaders[number] != number:
            number = leaders[number]
        return number

    def tie(some: Array, others: Array | int) -> None:
        for pair in np.broadcast(some, others):
            first, second = sorted(map(leader, pair))
            leaders[second] = first

    for operator in graph.operators:
        kind, width = operator.kind, operator.output.shape[-1]
        sources = [channels[tensor] for tensor in operator.inputs if tensor in channels]
        if _is_plain_convolution(operator):
            numbers = np.arange(width) + len(leaders)
            leaders += numbers.tolist()
            if operator.options.get("fusedActivationFunction") == FUSED["relu6"]:
                tie(numbers, _UNCHANGED)
        elif kind in _KEEPING_CHANNELS and [len(source) for source in sources] == [width]:
            numbers = sources[0]
        elif kind == "ADD" and [len(source) for source in sources] == [width, width]:
            tie(numbers := sources[0], sources[1])
        elif kind == "CONCATENATION" and operator.options["axis"] == 3 and len(sources) == len(operator.inputs):
            numbers = np.concatenate(sources)
        elif kind == "SLICE" and sources:
            numbers = sources[0][np.asarray(operator.inputs[1].array)[3] :][:width]
        else:
            numbers = np.full(width, _UNCHANGED)
            for source in sources:
                tie(source, _UNCHANGED)
        channels[operator.output] = numbers
    for tensor in graph.outputs.values():
        tie(channels[tensor], _UNCHANGED)
    final = np.array(list(map(leader, range(len(leaders)))))
    return {tensor: final[numbers] for tensor, numbers in channels.items()}


def _is_plain_convolution(operator: Operator) -> bool:
    if operator.kind not in ("CONV_2D", "DEPTHWISE_CONV_2D"):
        return False
    x, filters, _ = operator.inputs
    return x.array is None and x.shape[3] == filters.shape[3]
