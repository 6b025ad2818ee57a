"""int8, through ONNX Runtime's quantiser."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

from darknet_py.export.onnx_model import title
from darknet_py.export.options import ExportOptions
from darknet_py.network import Network
from darknet_py.pictures.images import read_pixels
from darknet_py.pictures.resize import resize
from darknet_py.sources import pictures_in
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError

_MOST_PICTURES = 200
_QUANTISED = ["Conv", "Gemm", "LeakyRelu", "Relu", "Clip", "Add", "MaxPool", "Concat", "Resize", "Slice"]


class _Reader:
    """The quantiser's `CalibrationDataReader`."""

    def __init__(self, feeds: Iterator[dict[str, Array]]) -> None:
        self._feeds = feeds

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def quantise(model: onnx.ModelProto, network: Network, options: ExportOptions) -> onnx.ModelProto:
    """The heads, and the layers that feed them, stay in float: boxes need more than 256 steps."""
    if options.calibration is None or not Path(options.calibration).is_dir():
        raise DarknetError("int8 needs calibration, a folder of pictures like those that the model will see")
    if network.states:
        raise DarknetError("int8 cannot be calibrated for a recurrent network")
    paths = pictures_in(Path(options.calibration))
    if not paths:
        raise DarknetError(f"{options.calibration} has no pictures to calibrate on")
    ends = [network.layers[index] for layer, end in network.class_layers for index in range(layer.index, end.index + 1)]
    in_float = tuple(f"{name}/" for name in ("boxes", *map(title, ends)))
    chosen = paths[:: -(-len(paths) // _MOST_PICTURES)]
    with _unlogged(), tempfile.TemporaryDirectory() as folder:
        quantize_static(
            model,
            Path(folder, "int8.onnx"),
            _Reader({"input": _input(path, network, options)} for path in chosen),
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


def _input(path: Path, network: Network, options: ExportOptions) -> Array:
    pixels, size = read_pixels(path, network.input.channels), options.size or network.size
    x = np.empty((network.input.channels, size[1], size[0]), np.float32)
    resize(pixels, network.fit((pixels.shape[1], pixels.shape[0]), size, options.letterbox), x)
    return np.repeat(x[None], options.batch or 1, axis=0)
