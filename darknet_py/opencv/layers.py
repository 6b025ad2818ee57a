"""A network's sections as the layers that OpenCV's importer makes of them, with its names (darknet_io.cpp)."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from darknet_py.cfg import KeyReader
from darknet_py.graph import Value, ops
from darknet_py.heads import Head, Yolo
from darknet_py.network import Layer, Network
from darknet_py.support.arrays import Array

# The start of the name and the type, by section kind. Kinds that OpenCV does not read are named after themselves.
_KINDS = {
    "convolutional": ("conv", "Convolution"),
    "connected": ("fullyConnected", "InnerProduct"),
    "maxpool": ("pool", "Pooling"),
    "avgpool": ("avgpool", "Pooling"),
    "upsample": ("upsample", "Resize"),
    "shortcut": ("shortcut", "Eltwise"),
    "sam": ("sam", "Eltwise"),
    "scale_channels": ("scale_channels", "Scale"),
    "dropout": ("identity", "Identity"),
    "cost": ("identity", "Identity"),
}
_ACTIVATION_TYPES = {"leaky": "ReLU", "relu": "ReLU", "logistic": "Sigmoid", "tanh": "TanH", "silu": "Swish"}
_REGION_NMS = 0.4


@dataclass(frozen=True, eq=False)
class NetLayer:
    """OpenCV's `Layer`. Its output is `value`, in one of these forms.

    A map is (N, C, H, W), a permuted one (N, H, W, C), and a flat one (N, values). Rows are `head`'s decoding of it,
    with NMS at `nms` unless that is 0.
    """

    name: str
    type: str
    value: Value
    form: Literal["map", "permuted", "flat", "rows"] = "map"
    head: Head | None = None
    nms: float = 0
    blobs: tuple[Array, ...] = field(default=(), repr=False)
    preferableTarget: int = 0

    def outputNameToIndex(self, outputName: str) -> int:
        """Scripts ask this of the input layer, to recognise Faster R-CNN."""
        return -1


class Layers(NamedTuple):
    """By OpenCV's id, of which the input has 0; and the ids of those that no other layer reads."""

    by_id: list[NetLayer]
    unconnected: list[int]


def layers_of(network: Network, arrays: Mapping[str, Array]) -> Layers:
    namer = _Namer(arrays)
    by_id, last_ids, read = [NetLayer("_input", "", network.input)], list[int](), set[int]()
    for section in network.layers:
        keys = KeyReader(network.cfg.path, network.cfg.sections[section.index + 1], notes=[])
        sources = [network.layers[index] for index in network.sources(section)]
        read |= {source.index for source in sources}
        if section.kind != "route":
            read.add(section.index - 1)
        by_id += namer.layers(section, keys, sources)
        last_ids.append(len(by_id) - 1)
    return Layers(by_id, [last for index, last in enumerate(last_ids) if index not in read])


class _Namer:
    """OpenCV numbers its layers as it goes. Batch norm shares its convolution's number, and an activation the next."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._arrays, self._number, self._is_flat = arrays, 0, False

    def layers(self, section: Layer, keys: KeyReader, sources: list[Layer]) -> Iterator[NetLayer]:
        activation = keys.word("activation", "linear")
        result = section.output
        if activation != "linear":
            activated = (value for value in section.values if value.name == "activation")
            result = next((value.inputs[0] for value in activated), result)
        self._is_flat = section.kind == "connected" or (
            self._is_flat and section.kind in ("dropout", "softmax", "cost")
        )

        if section.head:
            yield from self._head(section, section.head, keys)
        elif section.kind == "route":
            yield from self._route(section, keys, sources)
        elif section.kind == "crop":
            yield self._next("crop", "Slice", section.values[0])
            if not keys.flag("noadjust"):
                yield self._next("adjust_crop", "Scale", result)
        elif section.kind in ("convolutional", "connected"):
            yield from self._weighted(section, keys, result)
        else:
            yield self._next(*_KINDS.get(section.kind, (section.kind, section.kind.title())), result)
        if activation != "linear":
            yield self._layer(activation, _ACTIVATION_TYPES.get(activation, activation.title()), section.output)

    def _weighted(self, section: Layer, keys: KeyReader, result: Value) -> Iterator[NetLayer]:
        norm = next((value for value in section.values if isinstance(value.op, ops.BatchNorm)), None)
        product = next(value for value in section.values if isinstance(value.op, ops.Conv | ops.Linear))
        kind, blobs = _KINDS[section.kind], self._blobs(*product.inputs[1:])
        if norm and keys.flag("batch_normalize"):
            _, scale, bias, mean, variance = norm.inputs
            yield self._layer(*kind, product, blobs)
            yield self._next("bn", "BatchNorm", result, self._blobs(mean, variance, scale, bias))
        else:
            yield self._next(*kind, result, blobs)

    def _route(self, section: Layer, keys: KeyReader, sources: list[Layer]) -> Iterator[NetLayer]:
        if keys.integer("groups", 1) > 1:
            for part in section.output.inputs if len(sources) > 1 else [section.output]:
                yield self._next("slice", "Slice", part)
        elif len(sources) == 1:
            yield self._next("identity", "Identity", section.output)
        if len(sources) > 1:
            yield self._next("concat", "Concat", section.output)

    def _head(self, section: Layer, head: Head, keys: KeyReader) -> Iterator[NetLayer]:
        assert section.head_input
        yield NetLayer(f"permute_{self._number}", "Permute", section.head_input, "permuted")
        name, nms = "detection_out", _REGION_NMS
        if isinstance(head, Yolo):
            name, nms = f"yolo_{self._number}", keys.number("nms_threshold", 0)
        anchors = np.array(head.anchors, np.float32).reshape(1, -1)
        yield NetLayer(name, "Region", section.head_input, "rows", head, nms, (anchors,))
        self._number += 1

    def _layer(self, start: str, kind: str, value: Value, blobs: tuple[Array, ...] = ()) -> NetLayer:
        return NetLayer(f"{start}_{self._number}", kind, value, "flat" if self._is_flat else "map", blobs=blobs)

    def _next(self, start: str, kind: str, value: Value, blobs: tuple[Array, ...] = ()) -> NetLayer:
        layer = self._layer(start, kind, value, blobs)
        self._number += 1
        return layer

    def _blobs(self, *values: Value) -> tuple[Array, ...]:
        """Read-only, since a change would not reach an engine that has packed them."""
        keys = [value.op.key for value in values if isinstance(value.op, ops.Stored)]
        arrays = [np.atleast_2d(self._arrays[key]) for key in keys if key in self._arrays]
        return tuple(np.broadcast_to(array, array.shape) for array in arrays)
