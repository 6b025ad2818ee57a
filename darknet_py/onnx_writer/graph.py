"""Each op in ONNX, with standard operators only."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from darknet_py.graph import Shape, Value, ops, walk
from darknet_py.onnx_writer.messages import element_type, make_node, make_tensor_info, proto
from darknet_py.support.arrays import Array

OPSET, IR_VERSION = 17, 8
_MATH = {"maximum": "Max", "minimum": "Min"}
_LEAKS = {"leaky": 0.1, "revleaky": 0.1, "relie": 0.01}
_SAME_NAME = {"relu": "Relu", "elu": "Elu"}


class OnnxGraph:
    """Collects the nodes for graphs whose stored arrays have been frozen.

    Unless `dynamic`, heights and widths are those of the values' shapes. The batch size is always free.
    """

    def __init__(self, dynamic: bool = False, titles: Mapping[int, str] | None = None) -> None:
        self.dynamic = dynamic
        self.titles = titles or {}
        self.nodes: list[proto.NodeProto] = []
        self.arrays: dict[str, Array] = {}
        self.inputs: list[proto.ValueInfoProto] = []
        self.outputs: list[proto.ValueInfoProto] = []
        self.names: dict[Value, str] = {}
        self.scope = "graph"
        self.float_type: type = np.float32
        self._counts = Counter[str]()

    def add_input(self, value: Value, name: str, dims: Sequence[int | str] | None = None) -> None:
        self.names[value] = name
        self.inputs.append(make_tensor_info(name, dims or ("batch", *value.shape[1:])))

    def add_output(self, tensor: str, name: str, dims: Sequence[int | str], dtype: type = np.float32) -> None:
        self.nodes.append(make_node("Identity", [tensor], [name]))
        self.outputs.append(make_tensor_info(name, dims, dtype))

    def tensor(self, output: Value) -> str:
        """The name of a value's tensor. Writes the nodes that it still needs."""
        for value in walk([output], self.names):
            self.scope = self.titles.get(value.layer, self.scope)
            self.names[value] = self._define(value, *(self.names[source] for source in value.inputs))
        return self.names[output]

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = self._fresh_name(kind)
        self.nodes.append(make_node(kind, inputs, [name], **attributes))
        return name

    def constant(self, values: ArrayLike, dtype: type | None = None) -> str:
        name = self._fresh_name("constant")
        self.arrays[name] = np.asarray(values, dtype or self.float_type, order="C")
        return name

    def ints(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def take_arrays(self, larger_than: int) -> dict[str, Array]:
        """Remove large constants, for a runtime that can be handed them without a copy through the model."""
        return {name: self.arrays.pop(name) for name in list(self.arrays) if self.arrays[name].size > larger_than}

    def model(self) -> proto.ModelProto:
        """The finished model. The arrays move into it."""
        model = proto.ModelProto(ir_version=IR_VERSION, producer_name="darknet-py")
        model.opset_import.add(version=OPSET)
        model.graph.MergeFrom(proto.GraphProto(name="darknet", node=self.nodes, input=self.inputs, output=self.outputs))
        for name in dict.fromkeys(name for node in self.nodes for name in node.input if name in self.arrays):
            array = self.arrays.pop(name)
            model.graph.initializer.add(
                name=name, data_type=element_type(array.dtype), dims=array.shape, raw_data=array.tobytes()
            )
        return model

    def _fresh_name(self, kind: str) -> str:
        name = f"{self.scope}/{kind}"
        self._counts[name] += 1
        return name if self._counts[name] == 1 else f"{name}_{self._counts[name]}"

    def _define(self, value: Value, *inputs: str) -> str:
        op, node, ints = value.op, self.node, self.ints
        x = inputs[0] if inputs else ""
        match op:
            case ops.Constant():
                return self.constant(op.array)
            case ops.Conv():
                window = {"kernel_shape": value.inputs[1].shape[2:], "strides": op.stride, "pads": [op.padding] * 4}
                return node("Conv", *inputs, **window, dilations=[op.dilation] * 2, group=op.groups)
            case ops.Deconv():
                window = {
                    "kernel_shape": value.inputs[1].shape[2:],
                    "strides": [op.stride] * 2,
                    "pads": [op.padding] * 4,
                }
                return node("ConvTranspose", *inputs, **window)
            case ops.Linear():
                return node("Reshape", node("Gemm", node("Flatten", x), *inputs[1:], transB=1), ints(0, -1, 1, 1))
            case ops.Local():
                return self._local(op, x, inputs[1], value.inputs[0].shape, value.inputs[1].shape)
            case ops.BatchNorm(epsilon):
                return node("BatchNormalization", *inputs, epsilon=epsilon)
            case ops.Activation():
                return self._activation(op, x)
            case ops.Math("step"):
                return node("Cast", node("Greater", x, self.constant(0)), to=element_type(self.float_type))
            case ops.Math():
                return node(_MATH.get(op.function, op.function.title()), *inputs)
            case ops.Residual():
                return node("Add", *inputs)
            case ops.Reduce("mean", (2, 3)):
                return node("GlobalAveragePool", x)
            case ops.Reduce("sum"):
                return node("ReduceSum", x, ints(*op.axes))
            case ops.Reduce():
                return node(f"Reduce{op.function.title()}", x, axes=op.axes)
            case ops.Softmax(1):
                return node("Softmax", x, axis=1)
            case ops.Softmax():
                dims = node("Concat", ints(0, op.groups, -1), node("Shape", x, start=2), axis=0)
                return node("Reshape", node("Softmax", node("Reshape", x, dims), axis=2), node("Shape", x))
            case ops.Pool():
                after = [op.padding[1]] * 2 if self.dynamic else op.padding_after(value.inputs[0].shape)
                pads = [op.padding[0]] * 2 + after
                kind = "MaxPool" if op.function == "max" else "AveragePool"
                return node(kind, x, kernel_shape=[op.size] * 2, strides=op.stride, pads=pads)
            case ops.Upsample():
                rule = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
                return node("Resize", x, "", self.constant([1, 1, op.stride, op.stride], np.float32), **rule)
            case ops.Resample():
                return self._resample(*inputs)
            case ops.Crop():
                start = node("Div", node("Sub", node("Shape", x, start=2), ints(*op.sides)), ints(2))
                return node("Slice", x, start, node("Add", start, ints(*op.sides)), ints(2, 3))
            case ops.Pad():
                pads = [n for end in (0, 1) for n in (0, op.channels[end], op.sides[end], op.sides[end])]
                return node("Pad", x, ints(*pads), self.constant(op.value))
            case ops.Concat():
                return node("Concat", *inputs, axis=1)
            case ops.Slice():
                return node("Slice", x, ints(op.start), ints(op.stop), ints(1))
            case ops.Gather():
                return node("Gather", x, self.constant(op.indices, np.int64), axis=1)
            case ops.Rearrange():
                y = node("Reshape", x, self._dims(op.view, value.inputs[0]))
                y = node("Transpose", y, perm=[0, *(axis + 1 for axis in op.order)]) if op.order else y
                return node("Reshape", y, self._dims(op.result, value.inputs[0])) if op.result else y
            case ops.ShapeLike():
                return node("Reshape", x, node("Shape", inputs[1]))
            case ops.Repeat():
                return node("Expand", x, node("Concat", node("Shape", inputs[1], end=1), ints(1, 1, 1), axis=0))
            case ops.Cells() | ops.Extent() if not self.dynamic:
                return self.constant(op.evaluate(np.broadcast_to(0, value.inputs[0].shape)))
            case ops.Cells():
                width = self._length(x, 3)
                cell = self._range(node("Mul", self._length(x, 2), width))
                return self._as_pairs(node("Mod", cell, width), node("Div", cell, width))
            case ops.Extent():
                return self._as_pairs(self._length(x, 3), self._length(x, 2))
        raise NotImplementedError(f"{op} has no ONNX definition")

    def _activation(self, op: ops.Activation, x: str) -> str:
        if op.name in _LEAKS:
            return self.node("LeakyRelu", x, alpha=_LEAKS[op.name])
        if op.name in _SAME_NAME:
            return self.node(_SAME_NAME[op.name], x)
        if op.name == "relu6":
            return self.node("Clip", x, self.constant(0), self.constant(6))
        if op.name == "mish":  # The pattern that TensorRT and OpenVINO fuse.
            return self.node("Mul", x, self.node("Tanh", self.node("Softplus", x)))
        names = {op.argument: x}
        for value in walk([op.result], names):
            names[value] = self._define(value, *(names[source] for source in value.inputs))
        return names[op.result]

    def _length(self, x: str, axis: int) -> str:
        return self.node("Shape", x, start=axis, end=axis + 1)

    def _range(self, length: str) -> str:
        return self.node("Range", self.constant(0, np.int64), self.node("Squeeze", length), self.constant(1, np.int64))

    def _as_pairs(self, xs: str, ys: str) -> str:
        both = self.node("Cast", self.node("Concat", xs, ys, axis=0), to=element_type(np.float32))
        return self.node("Reshape", both, self.ints(1, 2, 1, -1))

    def _dims(self, dims: ops.Dims, x: Value) -> str:
        if not self.dynamic or all(isinstance(n, int) for n in dims):
            return self.ints(0, *(n if isinstance(n, int) else x.shape[n.axis] * n.times // n.over for n in dims))
        parts = [self.ints(0)]
        for n in dims:
            if isinstance(n, int):
                parts.append(self.ints(n))
            else:
                scaled = self.node("Mul", self._length(self.names[x], n.axis), self.ints(n.times))
                parts.append(self.node("Div", scaled, self.ints(n.over)))
        return self.node("Concat", *parts, axis=0)

    def _resample(self, x: str, like: str) -> str:
        node, one = self.node, self.ints(1)
        y = node("Pad", x, self.ints(0, 0, 0, 0, 0, 0, 1, 1))  # Cells that get nothing read this border.
        for axis in (2, 3):
            have, want = self._length(x, axis), self._length(like, axis)
            skip, spread = node("Max", node("Div", have, want), one), node("Max", node("Div", want, have), one)
            cell = self._range(want)
            between = node("Mul", node("Mod", cell, spread), have)
            source = node("Add", node("Mul", node("Div", cell, spread), skip), between)
            y = node("Gather", y, node("Min", source, have), axis=axis)
        return y

    def _local(self, op: ops.Local, x: str, weight: str, x_shape: Shape, weight_shape: Shape) -> str:
        positions, filters, *window = weight_shape
        cells = np.arange(prod(x_shape)).reshape(x_shape[1:])
        patches = sliding_window_view(cells, window)[0, :: op.stride, :: op.stride].reshape(positions, -1, 1)
        gathered = self.node("Gather", self.node("Flatten", x), self.constant(patches, np.int64), axis=1)
        self.arrays[weight] = self.arrays[weight].reshape(positions, filters, -1)
        products = self.node("MatMul", weight, gathered)
        return self.node("Reshape", self.node("Transpose", products, perm=[0, 2, 1, 3]), self.ints(0, -1, *op.sides))
