"""Checking an engine against a recorded case, without torch."""

from dataclasses import replace

import numpy as np

from darknet_py.engines import Settings, start_engine
from darknet_py.graph import constant
from darknet_py.network import Network


class EveryLayer(Network):
    """Makes an engine return all layers, but for the heads."""

    @property
    def raw_outputs(self):
        return [layer.head_input or layer.output for layer in self.layers]


def run_engine(case, model, settings):
    inputs, state = case.inputs(), None
    engine = start_engine(model, inputs[0].shape[:1:-1], settings)
    for x in inputs:
        outputs, state = engine.forward(x, state)
    return outputs


def check_engine(case, model, name, device="auto"):
    network, settings = model.network, Settings(name, device)
    every_layer = EveryLayer(*(getattr(network, field) for field in Network.__dataclass_fields__))
    assert case.check_layers(run_engine(case, replace(model, network=every_layer), settings)) == []
    if len(case.record["boxes"]):  # This time with all that the engine fuses.
        image, raw = constant(case.inputs()[0]), map(constant, run_engine(case, model, settings))
        rows = [head.decode(head.slots(x), head.place(x, image)) for head, x in zip(network.heads, raw, strict=True)]
        assert case.check_boxes(np.concatenate([part.array[0] for part in rows])) == []
