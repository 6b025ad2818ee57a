"""Each op in TFLite's built-in operators. Maps have their channels last."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from darknet_py.graph import Shape, Value, ops, walk
from darknet_py.graph.passes import is_depthwise, readers
from darknet_py.mobile.simplify import Cutout, MissingOpError, simplify, swaps
from darknet_py.support.arrays import Array

_SAME, _VALID = 0, 1
FUSED = {"relu": 1, "relu6": 3}
_ACTIVATIONS = (*FUSED, "leaky", "mish")
_MATH = {"sigmoid": "LOGISTIC"}
_REDUCTIONS = {"sum": "SUM", "mean": "MEAN", "max": "REDUCE_MAX"}
_AXES = (0, 3, 1, 2)
# What a map is padded with before its maximum is taken.
LOWEST = float(np.finfo(np.float32).min)


@dataclass(eq=False)
class Tensor:
    """A constant has an `array`. A quantised one has a zero point, and one scale or one for each slice of `axis`."""

    name: str
    shape: Shape
    array: Array | None = None
    dtype: type = np.float32
    scales: Array | None = None
    zero_point: int = 0
    axis: int = 0


@dataclass(eq=False)
class Operator:
    """`kind` and the keys of `options` are the schema's names. `value` is what it helps to compute."""

    kind: str
    inputs: list[Tensor]
    output: Tensor
    options: dict[str, Any] = field(default_factory=dict)
    value: Value | None = None


class TfliteGraph:
    """With `for_int8`, it avoids divisions where it can."""

    def __init__(self, image: Value, outputs: Mapping[str, Value], titles: Mapping[int, str], for_int8: bool) -> None:
        results = simplify(list(outputs.values()), image, _ACTIVATIONS)
        self.input, self.operators = Tensor("input", _stored(image.shape)), list[Operator]()
        self._tensors, self._counts, self._for_int8 = {image: self.input}, Counter[str](), for_int8
        self._readers, self._results = readers(results), results
        self._scope, self._value = "boxes", image
        for value in walk(results, [image]):
            if not value.is_constant:
                self._scope, self._value = titles.get(value.layer, self._scope), value
                self._tensors[value] = self._define(value)
        self.outputs: dict[str, Tensor] = {}
        for name, value in zip(outputs, results, strict=True):
            tensor = self._tensor(value)
            if tensor is self.input or tensor in self.outputs.values() or tensor.array is not None:
                tensor = self._add("RESHAPE", [tensor, self._ints(tensor.shape)], tensor.shape)
            tensor.name, self.outputs[name] = name, tensor

    def _add(self, kind: str, inputs: Sequence[Tensor], shape: Shape, **options: Any) -> Tensor:
        output = Tensor(self._name(kind.lower()), shape)
        self.operators.append(Operator(kind, list(inputs), output, options, self._value))
        return output

    def _name(self, word: str) -> str:
        self._counts[self._scope] += 1
        return f"{self._scope}/{word}_{self._counts[self._scope]}"

    def _constant(self, values: ArrayLike, dtype: type = np.float32) -> Tensor:
        array: Array = np.asarray(values, dtype, order="C")
        return Tensor(self._name("constant"), array.shape, array, dtype)

    def _ints(self, values: ArrayLike) -> Tensor:
        return self._constant(values, np.int32)

    def _tensor(self, value: Value) -> Tensor:
        if not value.is_constant:
            return self._tensors[value]
        array = value.array
        return self._constant(array if array.ndim == 0 else np.moveaxis(np.array(array, ndmin=4), 1, 3))

    def _define(self, value: Value) -> Tensor:
        op, shape = value.op, _stored(value.shape)
        if isinstance(op, ops.Math | ops.Concat):
            inputs = list(map(self._tensor, value.inputs))
            if isinstance(op, ops.Concat):
                return self._add("CONCATENATION", inputs, shape, axis=3 if len(shape) == 4 else 1)
            if op.function == "step":
                is_above = self._add("GREATER", [*inputs, self._constant(0)], shape)
                is_above.dtype = np.bool_
                return self._add("CAST", [is_above], shape)
            return self._add(_MATH.get(op.function, op.function.upper()), inputs, shape)

        x = self._tensor(value.inputs[0])
        match op:
            case ops.Conv():
                return self._convolution(value, op, x)
            case ops.Deconv():
                return self._deconvolution(value, op, x)
            case ops.Activation():
                return self._activation(value, op.name, x)
            case ops.Reduce(function, axes):
                return self._add(_REDUCTIONS[function], [x, self._ints([_AXES[n] for n in axes])], shape, keepDims=True)
            case ops.Softmax():
                return self._add("SOFTMAX", [x], shape, beta=1.0)
            case ops.Pool():
                return self._pool(op, x, shape)
            case ops.Upsample():
                return self._add("RESIZE_NEAREST_NEIGHBOR", [x, self._ints(shape[1:3])], shape, halfPixelCenters=True)
            case ops.Pad(channels, sides, filling):
                return self._pad(x, [sides, sides, channels], filling)
            case ops.Slice(start):
                return self._slice(x, (0, 0, 0, start), shape)
            case Cutout(corner):
                return self._slice(x, (0, *corner, 0), shape)
            case ops.Rearrange() if len(shape) <= 4:
                return self._rearrange(x, swaps(value, channels_last=True), shape)
        raise MissingOpError(value, type(op).__name__)

    def _convolution(self, value: Value, op: ops.Conv, x: Tensor) -> Tensor:
        shape, weight = _stored(value.shape), value.inputs[1].array
        reach = [(size - 1) * op.dilation + 1 for size in weight.shape[2:]]
        x, padding = self._padded(x, shape, reach, op.stride, op.padding, 0)
        options = {"padding": padding, "strideH": op.stride[0], "strideW": op.stride[1]}
        options |= {"dilationHFactor": op.dilation, "dilationWFactor": op.dilation}
        if is_depthwise(value):
            inputs = [x, self._constant(weight.transpose(1, 2, 3, 0)), self._bias(value)]
            return self._add("DEPTHWISE_CONV_2D", inputs, shape, **options, depthMultiplier=1)
        return self._add("CONV_2D", [x, self._constant(np.moveaxis(weight, 1, 3)), self._bias(value)], shape, **options)

    def _deconvolution(self, value: Value, op: ops.Deconv, x: Tensor) -> Tensor:
        _, height, width, channels = shape = _stored(value.shape)
        whole = 1, height + 2 * op.padding, width + 2 * op.padding, channels
        inputs = [self._ints(whole), self._constant(value.inputs[1].array.transpose(1, 2, 3, 0)), x, self._bias(value)]
        y = self._add("TRANSPOSE_CONV", inputs, whole, padding=_VALID, strideH=op.stride, strideW=op.stride)
        return self._slice(y, (0, op.padding, op.padding, 0), shape) if op.padding else y

    def _bias(self, value: Value) -> Tensor:
        return self._constant(value.inputs[2].array if value.inputs[2:] else np.zeros(value.channels))

    def _activation(self, value: Value, name: str, x: Tensor) -> Tensor:
        source = value.inputs[0]
        if name == "leaky":
            return self._add("LEAKY_RELU", [x], x.shape, alpha=0.1)
        if name == "mish":
            return self._mish(x)
        if isinstance(source.op, ops.Conv) and self._readers[source] == [value] and source not in self._results:
            next(each for each in self.operators if each.output is x).options["fusedActivationFunction"] = FUSED[name]
            return x
        return self._add(name.upper(), [x], x.shape)

    def _mish(self, x: Tensor) -> Tensor:
        """x * (2 / (1 + u * u) - 1), with u = 1 - sigmoid(x). Unlike exp(x), each step fits int8 and float16."""

        def step(kind: str, *operands: Tensor | float) -> Tensor:
            return self._add(kind, [n if isinstance(n, Tensor) else self._constant(n) for n in operands], x.shape)

        u = step("SUB", 1, step("LOGISTIC", x))
        below = step("ADD", step("MUL", u, u), 1)
        if self._for_int8:
            root = step("RSQRT", below)
            return step("MUL", x, step("SUB", step("MUL", step("MUL", root, root), 2), 1))
        return step("MUL", x, step("SUB", step("DIV", 2, below), 1))

    def _pool(self, op: ops.Pool, x: Tensor, shape: Shape) -> Tensor:
        is_max = op.function == "max"
        padded, padding = self._padded(x, shape, (op.size, op.size), op.stride, op.padding[0], LOWEST * is_max)
        window = {"filterHeight": op.size, "filterWidth": op.size, "strideH": op.stride[0], "strideW": op.stride[1]}
        y = self._add("MAX_POOL_2D" if is_max else "AVERAGE_POOL_2D", [padded], shape, padding=padding, **window)
        if is_max or padded is x:
            return y
        starts = [np.arange(out) * stride - op.padding[0] for out, stride in zip(shape[1:3], op.stride, strict=True)]
        inside = [
            np.minimum(at + op.size, side) - np.maximum(at, 0) for at, side in zip(starts, x.shape[1:3], strict=True)
        ]
        return self._add("MUL", [y, self._constant(op.size**2 / np.outer(*inside)[None, ..., None])], shape)

    def _padded(
        self, x: Tensor, shape: Shape, reach: Sequence[int], stride: ops.Pair, before: int, filling: float
    ) -> tuple[Tensor, int]:
        """The input of a window, and its padding mode. SAME puts an odd cell last, and Darknet may not."""
        axes = list(zip(x.shape[1:3], shape[1:3], reach, stride, strict=True))
        totals = [max(0, (out - 1) * step + span - side) for side, out, span, step in axes]
        if not before and not any(totals):
            return x, _VALID
        if all(out == ceil(side / step) for side, out, _, step in axes) and {n // 2 for n in totals} == {before}:
            return x, _SAME
        return self._pad(x, [*((before, max(0, total - before)) for total in totals), (0, 0)], filling), _VALID

    def _pad(self, x: Tensor, widths: Sequence[ops.Pair], filling: float) -> Tensor:
        shape = (1, *(side + sum(extra) for side, extra in zip(x.shape[1:], widths, strict=True)))
        inputs = [x, self._ints([(0, 0), *widths])]
        if filling:
            return self._add("PADV2", [*inputs, self._constant(max(filling, LOWEST))], shape)
        return self._add("PAD", inputs, shape)

    def _slice(self, x: Tensor, corner: Shape, shape: Shape) -> Tensor:
        return self._add("SLICE", [x, self._ints(corner), self._ints(shape)], shape)

    def _rearrange(self, x: Tensor, views: Sequence[Shape], shape: Shape) -> Tensor:
        if len(x.shape) == len(shape) == 4 and (block := x.shape[1] // shape[1]) > 1:
            folded = 1, x.shape[1] // block, x.shape[2] // block, x.shape[3] * block**2
            if shape == folded and views == [(shape[1], block, shape[2], block * x.shape[3])]:
                return self._add("SPACE_TO_DEPTH", [x], shape, blockSize=block)
        for outer, first, second, inner in views:
            inputs = [self._reshape(x, (outer, first, second, inner)), self._ints([0, 2, 1, 3])]
            x = self._add("TRANSPOSE", inputs, (outer, second, first, inner))
        return self._reshape(x, shape)

    def _reshape(self, x: Tensor, shape: Shape) -> Tensor:
        return x if x.shape == shape else self._add("RESHAPE", [x, self._ints(shape)], shape)


def _stored(shape: Shape) -> Shape:
    return (1, *shape[2:], shape[1]) if len(shape) == 4 else shape
