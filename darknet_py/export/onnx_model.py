"""A model as an ONNX file's contents."""

import json
from collections.abc import Sequence

import numpy as np

from darknet_py.engines.base import Frozen
from darknet_py.export.options import ExportOptions
from darknet_py.graph import Value
from darknet_py.model import Model
from darknet_py.model.exported import FACTS_KEY, facts_of
from darknet_py.network import Layer
from darknet_py.onnx_writer.graph import OnnxGraph
from darknet_py.onnx_writer.messages import element_type, proto


def title(layer: Layer) -> str:
    """What the names of a layer's nodes start with."""
    return f"{layer.index}_{layer.kind}"


def build_onnx(model: Model, options: ExportOptions, layers: Sequence[Layer] = ()) -> proto.ModelProto:
    """With `layers`, their outputs replace the network's."""
    network = model.network
    size = options.size or network.size
    decoded = [] if options.raw or layers else [layer.output for layer in network.layers if layer.head]
    raw = [layer.output for layer in layers] or network.raw_outputs
    frozen = Frozen.of(model, size, [*raw, *decoded])
    originals = [
        network.input,
        *(old for old, _ in network.states),
        *raw,
        *decoded,
        *(new for _, new in network.states),
    ]
    original = dict(zip([*frozen.inputs, *frozen.outputs], originals, strict=True))
    dynamic = not (options.size or options.end_to_end) and network.takes_other_sizes
    larger = network.shapes([2 * side for side in size]) if dynamic else None
    graph = OnnxGraph(dynamic, {layer.index: title(layer) for layer in network.layers})
    batch: int | str = 1 if options.end_to_end else options.batch or "batch"

    def dims(value: Value, name: str) -> list[int | str]:
        """The lengths that change with the input's size get names."""
        other = larger[original[value]] if larger else value.shape
        axes = zip(value.shape[1:], other[1:], ("channels", "height", "width"), strict=False)
        return [batch, *(length if length == changed else name + axis for length, changed, axis in axes)]

    def cast(tensor: str, dtype: type) -> str:
        return graph.node("Cast", tensor, to=element_type(dtype)) if options.precision == "fp16" else tensor

    for index, value in enumerate(frozen.inputs):
        name = f"state{index - 1}" if index else "input"
        graph.add_input(value, name, dims(value, f"{name}_" if index else ""))
        graph.names[value] = cast(name, np.float16)

    # Half precision cannot tell neighbouring pixels of a large picture apart, so the decoding stays in float32.
    graph.float_type = np.float16 if options.precision == "fp16" else np.float32
    heads, rows = frozen.outputs[: len(raw)], frozen.outputs[len(raw) : len(raw) + len(decoded)]
    states = frozen.outputs[len(raw) + len(decoded) :]
    graph.names |= {value: cast(graph.tensor(value), np.float32) for value in dict.fromkeys([*heads, *states])}
    graph.float_type = np.float32

    if rows:
        count = "boxes" if dynamic else sum(value.shape[1] for value in rows)
        graph.add_output(_joined(graph, rows, network.head_padding), "output", [batch, count, 5 + network.classes])
    else:
        for index, value in enumerate(heads):
            name = f"output{index}" if len(heads) > 1 else "output"
            graph.add_output(graph.names[value], name, dims(value, f"{name}_"))
    for index, value in enumerate(states):
        graph.add_output(graph.names[value], f"next_state{index}", dims(value, f"state{index}_"))

    built = graph.model()
    facts = facts_of(model, size, options.letterbox, any_size=dynamic)
    if options.end_to_end:
        facts |= {"threshold": options.threshold, "nms": options.nms}
    if options.raw and network.heads:
        facts["obstacle"] = "undecoded outputs"
    texts = {"names": json.dumps(facts["names"]), "resize": facts["resize"], "size": "{}x{}".format(*size)}
    for key, text in {**texts, FACTS_KEY: json.dumps(facts)}.items():
        built.metadata_props.add(key=key, value=text)
    return built


def _joined(graph: OnnxGraph, rows: Sequence[Value], padding: Sequence[int]) -> str:
    tensors = [graph.tensor(value) for value in rows]
    graph.scope = "boxes"
    padded = [
        graph.node("Pad", tensor, graph.ints(0, 0, 0, 0, 0, zeros)) if zeros else tensor
        for tensor, zeros in zip(tensors, padding, strict=True)
    ]
    return graph.node("Concat", *padded, axis=1) if len(padded) > 1 else padded[0]
