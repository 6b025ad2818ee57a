"""Each op as layers of ncnn: a .param text, and the weights in a .bin file."""

import struct
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from darknet_py.graph import Shape, Value, ops, walk
from darknet_py.graph.passes import readers
from darknet_py.mobile.simplify import Cutout, MissingOpError, simplify, swaps
from darknet_py.support.arrays import Array

# A layer's settings, by their numbers in ncnn's docs/developer-guide/operators.md.
Settings = Mapping[int, int | float | list[int] | list[float]]

MAGIC = 7767517
_FLOAT32, _FLOAT16 = 0, 0x01306B47
_ARRAY_KEYS = -23300
# An activation's own layer, and the settings that make a convolution apply it.
_ACTIVATIONS: dict[str, tuple[str, Settings, Settings]] = {
    "relu": ("ReLU", {}, {9: 1}),
    "leaky": ("ReLU", {0: 0.1}, {9: 2, 10: [0.1]}),
    "relu6": ("Clip", {0: 0.0, 1: 6.0}, {9: 3, 10: [0.0, 6.0]}),
    "logistic": ("Sigmoid", {}, {9: 4}),
    "mish": ("Mish", {}, {9: 5}),
    "swish": ("Swish", {}, {}),
}
_BINARY = {"add": 0, "sub": 1, "mul": 2, "div": 3, "maximum": 4, "minimum": 5, "pow": 6}
_REVERSED = {**_BINARY, "sub": 7, "div": 8, "pow": 9}
_UNARY = {"abs": 0, "floor": 2, "sqrt": 5, "exp": 7}
_OWN_LAYERS = {"sigmoid": "Sigmoid", "tanh": "TanH", "step": "Threshold"}
_REDUCTIONS = {"sum": 0, "mean": 3, "max": 4}


@dataclass
class _Layer:
    kind: str
    name: str
    inputs: list[str]
    outputs: list[str]
    settings: Settings

    def __str__(self) -> str:
        words = [self.kind, self.name, len(self.inputs), len(self.outputs), *self.inputs, *self.outputs]
        for key, setting in self.settings.items():
            if isinstance(setting, list):
                words.append(f"{_ARRAY_KEYS - key}={','.join(map(_number, [len(setting), *setting]))}")
            else:
                words.append(f"{key}={_number(setting)}")
        return " ".join(map(str, words))


def write_ncnn(path: Path, image: Value, outputs: Mapping[str, Value], titles: Mapping[int, str], half: bool) -> None:
    """`path` is the .param file. With `half`, the filters are stored in float16."""
    graph = _Graph(
        image, dict(zip(outputs, simplify(list(outputs.values()), image, _ACTIVATIONS), strict=True)), titles, half
    )
    layers = _with_splits(graph.layers)
    lines = [MAGIC, f"{len(layers)} {sum(len(layer.outputs) for layer in layers)}", *layers]
    path.write_text("".join(f"{line}\n" for line in lines), encoding="ascii", newline="\n")
    with path.with_suffix(".bin").open("wb") as file:
        file.writelines(graph.weights)


class _Graph:
    def __init__(self, image: Value, outputs: Mapping[str, Value], titles: Mapping[int, str], half: bool) -> None:
        self.layers = [_Layer("Input", "input", [], ["input"], _sides(image.shape[1:]))]
        self.weights: list[bytes] = []
        self._half, self._blobs, self._counts = half, {image: "input"}, Counter[str]()
        self._readers, self._outputs = readers(list(outputs.values())), list(outputs.values())
        self._scope = "boxes"
        for value in walk(outputs.values(), [image]):
            if not value.is_constant:
                self._scope = titles.get(value.layer, self._scope)
                self._blobs[value] = self._define(value)
        for name, value in outputs.items():
            self._name_output(self._blob(value), name)

    def _name_output(self, blob: str, name: str) -> None:
        producer = next((layer for layer in self.layers[1:] if layer.outputs == [blob]), None)
        is_shared = sum(self._blobs.get(value) == blob for value in self._outputs) > 1
        if producer and not is_shared and not any(blob in layer.inputs for layer in self.layers):
            producer.outputs = [name]
        else:
            self.layers.append(_Layer("Noop", name, [blob], [name], {}))

    def _add(self, kind: str, inputs: list[str], settings: Settings) -> str:
        self._counts[self._scope] += 1
        name = f"{self._scope}/{self._counts[self._scope]}"
        self.layers.append(_Layer(kind, name, inputs, [name], settings))
        return name

    def _blob(self, value: Value) -> str:
        if value not in self._blobs:
            self.weights.append(value.array.astype("<f4").tobytes())
            self._blobs[value] = self._add("MemoryData", [], _sides((1, 1, 1, *value.shape)[-3:]))
        return self._blobs[value]

    def _define(self, value: Value) -> str:
        op, x = value.op, value.inputs[0]

        def layer(kind: str, settings: Settings) -> str:
            return self._add(kind, [self._blob(x)], settings)

        match op:
            case ops.Conv() | ops.Deconv():
                return self._convolution(value, op)
            case ops.Activation(name):
                kind, settings, fused = _ACTIVATIONS[name]
                if fused and isinstance(x.op, ops.Conv) and self._readers[x] == [value] and x not in self._outputs:
                    producer = next(each for each in reversed(self.layers) if each.name == self._blobs[x])
                    producer.settings = {**producer.settings, **fused}
                    return producer.name
                return layer(kind, settings)
            case ops.Math(function) if function in _BINARY:
                return self._binary(function, *value.inputs)
            case ops.Math(function):
                return (
                    layer("UnaryOp", {0: _UNARY[function]}) if function in _UNARY else layer(_OWN_LAYERS[function], {})
                )
            case ops.Reduce("mean", (2, 3)):
                return self._reshape(layer("Pooling", {0: 1, 4: 1}), value.shape[1:])
            case ops.Reduce(function, axes):
                return layer("Reduction", {0: _REDUCTIONS[function], 1: 0, 3: [axis - 1 for axis in axes], 4: 1, 5: 1})
            case ops.Softmax():
                return layer("Softmax", {0: 0, 1: 1})
            case ops.Pool(function, size, stride, (before, _)):
                below, right = op.padding_after(x.shape)
                padding = {3: before, 13: before, 14: right, 15: below, 5: 1}
                return layer("Pooling", {0: int(function == "mean"), 1: size, 2: stride[1], 12: stride[0], **padding})
            case ops.Upsample(stride):
                return layer("Interp", {0: 1, 1: float(stride), 2: float(stride), 3: value.shape[2], 4: value.shape[3]})
            case ops.Pad(channels, (before, after), filling):
                sides = {0: before, 1: after, 2: before, 3: after}
                return layer(
                    "Padding", {**sides, 5: float(np.nan_to_num(np.float32(filling))), 7: channels[0], 8: channels[1]}
                )
            case ops.Concat():
                return self._add("Concat", list(map(self._blob, value.inputs)), {0: 0})
            case ops.Slice(start, stop):
                return layer("Crop", {9: [start], 10: [stop], 11: [0]})
            case Cutout((top, left), (height, width)):
                return layer("Crop", {9: [top, left], 10: [top + height, left + width], 11: [1, 2]})
            case ops.Rearrange() if len(value.shape) <= 4:
                return self._rearrange(self._blob(x), swaps(value, channels_last=False), value.shape[1:])
        raise MissingOpError(value, type(op).__name__)

    def _convolution(self, value: Value, op: ops.Conv | ops.Deconv) -> str:
        x, weight, *bias = value.inputs
        blob, filters = self._blob(x), weight.array
        settings = {
            0: value.channels,
            1: weight.shape[3],
            11: weight.shape[2],
            4: op.padding,
            5: len(bias),
            6: filters.size,
        }
        self._store_filters(filters if isinstance(op, ops.Conv) else filters.swapaxes(0, 1))
        self.weights += [each.array.astype("<f4").tobytes() for each in bias]
        if isinstance(op, ops.Deconv):
            return self._add("Deconvolution", [blob], {**settings, 3: op.stride})
        settings |= {2: op.dilation, 3: op.stride[1], 13: op.stride[0]}
        if op.groups > 1:
            return self._add("ConvolutionDepthWise", [blob], {**settings, 7: op.groups})
        return self._add("Convolution", [blob], settings)

    def _store_filters(self, filters: Array) -> None:
        content = filters.astype("<f2" if self._half else "<f4").tobytes()
        self.weights += [struct.pack("<I", _FLOAT16 if self._half else _FLOAT32), content, bytes(-len(content) % 4)]

    def _binary(self, function: str, a: Value, b: Value) -> str:
        for x, number, kinds in ((a, b, _BINARY), (b, a, _REVERSED)):
            if number.is_constant and number.array.size == 1:
                return self._add("BinaryOp", [self._blob(x)], {0: kinds[function], 1: 1, 2: number.array.item()})
        return self._add("BinaryOp", [self._blob(a), self._blob(b)], {0: _BINARY[function]})

    def _rearrange(self, blob: str, views: list[Shape], shape: Shape) -> str:
        """With few axes and few steps, since each may copy the values."""
        reached: Shape = ()
        for outer, first, second, inner in views:
            before, after = (outer,) * (outer > 1), (inner,) * (inner > 1)
            blob = self._add("Permute", [self._reshape(blob, (*before, first, second, *after))], {0: 2 if after else 1})
            reached = *before, second, first, *after
        return blob if reached == shape else self._reshape(blob, shape)

    def _reshape(self, blob: str, shape: Shape) -> str:
        return self._add("Reshape", [blob], _sides(shape))


def _sides(shape: Shape) -> Settings:
    """Width, height, depth and channels, of which a smaller blob has only some."""
    return dict(zip((0, 1, 11, 2) if len(shape) == 4 else (0, 1, 2), reversed(shape), strict=False))


def _number(number: float) -> str:
    """ncnn tells a float by its form, and reads 15 characters of it."""
    return f"{number:.8e}" if isinstance(number, float) else str(number)


def _with_splits(layers: list[_Layer]) -> list[_Layer]:
    """In ncnn a blob has one reader, so that layers can work in place."""
    uses, taken = Counter(blob for layer in layers for blob in layer.inputs), defaultdict[str, "count[int]"](count)
    result = []
    for layer in layers:
        layer.inputs = [f"{blob}.{next(taken[blob])}" if uses[blob] > 1 else blob for blob in layer.inputs]
        result.append(layer)
        if uses[blob := layer.outputs[0]] > 1:
            result.append(_Layer("Split", f"{blob}.split", [blob], [f"{blob}.{n}" for n in range(uses[blob])], {}))
    return result
