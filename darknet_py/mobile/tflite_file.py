"""A `TfliteGraph` as a .tflite file's contents, through the schema of LiteRT."""

from collections.abc import Mapping
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from darknet_py.mobile.tflite_graph import Operator, Tensor, TfliteGraph
from darknet_py.support.arrays import Array

_TYPES = {np.float32: "FLOAT32", np.float16: "FLOAT16", np.int32: "INT32", np.int8: "INT8", np.bool_: "BOOL"}
_OPTIONS = {
    **dict.fromkeys(["MAX_POOL_2D", "AVERAGE_POOL_2D"], "Pool2D"),
    **dict.fromkeys(["SUM", "MEAN", "REDUCE_MAX"], "Reducer"),
    "CONV_2D": "Conv2D",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2D",
    "TRANSPOSE_CONV": "TransposeConv",
    "ADD": "Add",
    "SUB": "Sub",
    "MUL": "Mul",
    "DIV": "Div",
    "LEAKY_RELU": "LeakyRelu",
    "SOFTMAX": "Softmax",
    "CONCATENATION": "Concatenation",
    "SPACE_TO_DEPTH": "SpaceToDepth",
    "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighbor",
}
_ALIGNMENT = 16


def store_in_float16(graph: TfliteGraph) -> None:
    """The filters. A runtime either computes in float16, or widens them when it loads the file."""
    widenings = []
    for operator in graph.operators:
        if operator.kind.endswith(("CONV_2D", "CONV")):
            filters = operator.inputs[1]
            assert filters.array is not None
            half = Tensor(f"{filters.name}_float16", filters.shape, filters.array.astype(np.float16), np.float16)
            widenings.append(Operator("DEQUANTIZE", [half], filters))
            filters.array = None
    graph.operators[:0] = widenings


def tensors_of(graph: TfliteGraph) -> dict[Tensor, int]:
    """Each with its index in the file."""
    used = (tensor for operator in graph.operators for tensor in (*operator.inputs, operator.output))
    return {tensor: index for index, tensor in enumerate(dict.fromkeys([graph.input, *used]))}


def serialise(graph: TfliteGraph, metadata: Mapping[str, str]) -> bytes:
    indices, kinds = tensors_of(graph), list(dict.fromkeys(operator.kind for operator in graph.operators))
    contents: list[Array] = []

    def buffer(array: Array) -> int:
        contents.append(array.reshape(-1).view(np.uint8))
        return len(contents)

    subgraph = schema.SubGraphT(
        tensors=[_tensor(tensor, 0 if tensor.array is None else buffer(tensor.array)) for tensor in indices],
        inputs=[indices[graph.input]],
        outputs=[indices[tensor] for tensor in graph.outputs.values()],
        operators=[_operator(operator, kinds.index(operator.kind), indices) for operator in graph.operators],
        name="main",
    )
    signature = schema.SignatureDefT(
        inputs=[schema.TensorMapT("input", indices[graph.input])],
        outputs=[schema.TensorMapT(name, indices[tensor]) for name, tensor in graph.outputs.items()],
        signatureKey="serving_default",
    )
    codes = [getattr(schema.BuiltinOperator, kind) for kind in kinds]
    model = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), builtinCode=code) for code in codes],
        subgraphs=[subgraph],
        description="darknet-py",
        metadata=[
            schema.MetadataT(key, buffer(np.frombuffer(text.encode(), np.uint8))) for key, text in metadata.items()
        ],
        signatureDefs=[signature],
    )
    model.buffers = [schema.BufferT(), *map(_AlignedBuffer, contents)]
    builder = flatbuffers.Builder(min(sum(map(len, contents)) + (1 << 22), flatbuffers.Builder.MAX_BUFFER_SIZE))
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(memoryview(builder.Bytes)[builder.Head() :])


class _AlignedBuffer:
    """The schema asks for this alignment, but its Python code does not give it."""

    def __init__(self, content: Array) -> None:
        self._buffer = schema.BufferT(content)

    def Pack(self, builder: Any) -> Any:
        builder.Prep(_ALIGNMENT, len(self._buffer.data))
        return self._buffer.Pack(builder)


def _tensor(tensor: Tensor, buffer: int) -> Any:
    kind = getattr(schema.TensorType, _TYPES[tensor.dtype])
    written = schema.TensorT(shape=list(tensor.shape), type=kind, buffer=buffer, name=tensor.name, hasRank=True)
    if tensor.scales is not None:
        written.quantization = schema.QuantizationParametersT(
            scale=tensor.scales.astype(np.float32),
            zeroPoint=np.full(len(tensor.scales), tensor.zero_point, np.int64),
            quantizedDimension=tensor.axis,
        )
    return written


def _operator(operator: Operator, code: int, indices: Mapping[Tensor, int]) -> Any:
    written = schema.OperatorT(code, [indices[tensor] for tensor in operator.inputs], [indices[operator.output]])
    if name := _OPTIONS.get(operator.kind):
        written.builtinOptionsType = getattr(schema.BuiltinOptions, f"{name}Options")
        written.builtinOptions = getattr(schema, f"{name}OptionsT")(**operator.options)
    return written
