"""int8, through ONNX Runtime's quantiser."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

from darknet_py.export.calibration import calibration_inputs
from darknet_py.export.onnx_model import title
from darknet_py.export.options import ExportOptions
from darknet_py.network import Network
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError

_QUANTISED = ["Conv", "Gemm", "LeakyRelu", "Relu", "Clip", "Add", "MaxPool", "Concat", "Resize", "Slice"]


class _Reader:
    """The quantiser's `CalibrationDataReader`."""

    def __init__(self, feeds: Iterator[dict[str, Array]]) -> None:
        self._feeds = feeds

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def quantise(model: onnx.ModelProto, network: Network, options: ExportOptions) -> onnx.ModelProto:
    """The heads, and the layers that feed them, stay in float: boxes need more than 256 steps."""
    if network.states:
        raise DarknetError("int8 cannot be calibrated for a recurrent network")
    ends = [network.layers[index] for layer, end in network.class_layers for index in range(layer.index, end.index + 1)]
    in_float = tuple(f"{name}/" for name in ("boxes", *map(title, ends)))
    with _unlogged(), tempfile.TemporaryDirectory() as folder:
        # Given a model and not a file, the quantiser draws from the host's random numbers on Windows.
        onnx.save(model, Path(folder, "float.onnx"))
        quantize_static(
            Path(folder, "float.onnx"),
            Path(folder, "int8.onnx"),
            _Reader({"input": x.repeat(options.batch or 1, axis=0)} for x in calibration_inputs(network, options)),
            QuantFormat.QDQ,
            op_types_to_quantize=_QUANTISED,
            nodes_to_exclude=[node.name for node in model.graph.node if node.name.startswith(in_float)],
            per_channel=True,
            # x86 without VNNI adds pairs of products in 16 bits, which weights of more than 7 bits would saturate.
            reduce_range=True,
            # The ranges of a typical picture leave finer steps than the extremes of all of them.
            extra_options={"CalibMovingAverage": True, "TensorQuantOverrides": _eight_bit_weights(model)},
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
        )
        return onnx.load(Path(folder, "int8.onnx"))


def _eight_bit_weights(model: onnx.ModelProto) -> dict[str, list[dict[str, int]]]:
    """Depthwise kernels add no such pairs, and small networks need the eighth bit there."""
    shapes = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    return {
        node.input[1]: [{"axis": 0, "reduce_range": False}]
        for node in model.graph.node
        for attribute in node.attribute
        if attribute.name == "group" and attribute.i > 1 and shapes.get(node.input[1], ())[:2] == (attribute.i, 1)
    }


@contextmanager
def _unlogged() -> Iterator[None]:
    """The quantiser advises pre-processing, which a frozen graph has had. To do so it would set up the root logger."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
