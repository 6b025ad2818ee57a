"""ONNX's protobuf messages, without the rest of the onnx package."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np


def _load_messages() -> ModuleType:
    """`import onnx` takes 0.4 s, mostly for number formats that we do not use. A whole small detection takes less."""
    package = find_spec("onnx")
    assert package
    assert package.origin
    spec = spec_from_file_location("onnx.onnx_ml_pb2", Path(package.origin).with_name("onnx_ml_pb2.py"))
    assert spec
    assert spec.loader
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    from onnx import onnx_ml_pb2 as proto
else:
    proto = _load_messages()

__all__ = ["element_type", "make_node", "make_tensor_info", "proto", "write_model"]

_GRAPH_TAG = proto.ModelProto.GRAPH_FIELD_NUMBER << 3 | 2  # 2 says that a length follows.
_ELEMENT_TYPES = {"float32": "FLOAT", "float16": "FLOAT16", "int64": "INT64", "uint8": "UINT8", "bool": "BOOL"}


def element_type(dtype: Any) -> int:
    return int(proto.TensorProto.DataType.Value(_ELEMENT_TYPES[np.dtype(dtype).name]))


def make_node(kind: str, inputs: Sequence[str], outputs: Sequence[str], **attributes: Any) -> proto.NodeProto:
    node, types = proto.NodeProto(op_type=kind, input=inputs, output=outputs, name=outputs[0]), proto.AttributeProto
    for name, value in attributes.items():
        match value:
            case int():
                node.attribute.add(name=name, type=types.INT, i=value)
            case float():
                node.attribute.add(name=name, type=types.FLOAT, f=value)
            case str():
                node.attribute.add(name=name, type=types.STRING, s=value.encode())
            case _:
                node.attribute.add(name=name, type=types.INTS, ints=value)
    return node


def make_tensor_info(name: str, dims: Sequence[int | str], dtype: Any = np.float32) -> proto.ValueInfoProto:
    info = proto.ValueInfoProto(name=name)
    info.type.tensor_type.elem_type = element_type(dtype)
    for dim in dims:
        info.type.tensor_type.shape.dim.add(**{"dim_param" if isinstance(dim, str) else "dim_value": dim})
    return info


def write_model(model: proto.ModelProto, file: BinaryIO) -> None:
    """One array at a time. Serialising the whole takes twice the model's memory again, and half an export's time."""

    def graph_pieces() -> Iterator[bytes]:  # Messages in a row read as one.
        yield _without(model.graph, "initializer")
        yield from (proto.GraphProto(initializer=[tensor]).SerializeToString() for tensor in model.graph.initializer)

    length = sum(map(len, graph_pieces()))
    *digits, last = (length >> shift & 0x7F for shift in range(0, length.bit_length(), 7))
    file.write(_without(model, "graph") + bytes([_GRAPH_TAG, *(digit | 0x80 for digit in digits), last]))
    file.writelines(graph_pieces())


def _without(message: Any, name: str) -> bytes:
    others = {field.name: value for field, value in message.ListFields() if field.name != name}
    return bytes(type(message)(**others).SerializeToString())
