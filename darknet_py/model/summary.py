"""The facts about a network that `info` shows."""

from collections.abc import Mapping
from math import prod
from typing import Any

from darknet_py.graph import Shape, Value, ops
from darknet_py.network import Layer, Network
from darknet_py.weights import Header


def flops(value: Value, shapes: Mapping[Value, Shape]) -> int:
    """Multiplications and additions, counted as Darknet counts them: only in layers with weights."""
    match value.op:
        case ops.Conv() | ops.Linear():
            return 2 * prod(shapes[value]) * prod(value.inputs[1].shape[1:])
        case ops.Deconv():
            return 2 * prod(shapes[value.inputs[0]][2:]) * prod(value.inputs[1].shape)
        case ops.Local():
            return 2 * prod(value.inputs[1].shape)
    return 0


def summarise(network: Network, header: Header) -> dict[str, Any]:
    shapes = network.shapes(network.size)
    layers = [_layer(layer, shapes) for layer in network.layers]
    width, height = network.size
    return {
        "cfg": str(network.cfg.path),
        "dialect": network.dialect,
        "width": width,
        "height": height,
        "channels": network.input.channels,
        "resize": network.resize_rule(),
        "classes": network.classes,
        "parameters": sum(layer["parameters"] for layer in layers),
        "gflops": sum(layer["gflops"] for layer in layers),
        "weights_bytes": len(bytes(header)) + 4 * network.floats_in_file,
        "layers": layers,
    }


def _layer(layer: Layer, shapes: Mapping[Value, Shape]) -> dict[str, Any]:
    return {
        "index": layer.index,
        "kind": layer.kind,
        "line": layer.line,
        "details": _details(layer),
        "shape": list(layer.output.shape[1:]),
        "parameters": sum(prod(array.dims) for array in layer.stored if ".running_" not in array.key),
        "gflops": sum(flops(value, shapes) for value in layer.values) / 1e9,
    }


def _details(layer: Layer) -> str:
    if layer.head:
        return f"{len(layer.head.anchors)} boxes a cell, {layer.head.classes} classes"
    words = []
    for value in layer.values:
        match value.op:
            case ops.Conv(stride, _, _, groups):
                words += [_window(value.inputs[1].shape[2], stride), f"{groups} groups" if groups > 1 else ""]
            case ops.Pool(_, size, stride):
                words.append(_window(size, stride))
            case ops.BatchNorm():
                words.append("bn")
            case ops.Activation(name):
                words.append(name)
    inputs = [source for value in layer.values for source in value.inputs] + [layer.output]
    sources = list(dict.fromkeys(value.layer for value in inputs if 0 <= value.layer < layer.index))
    if layer.kind in ("route", "shortcut", "sam", "scale_channels"):
        words.insert(0, f"from {', '.join(map(str, sources))}")
    return " ".join(filter(None, dict.fromkeys(words)))


def _window(size: int, stride: ops.Pair) -> str:
    return f"{size}x{size}" + (
        "" if stride == (1, 1) else f"/{stride[0]}" if len(set(stride)) == 1 else f"/{stride[::-1]}"
    )
