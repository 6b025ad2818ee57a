"""A detector's outputs on a phone. Boxes and scores are apart, so that in int8 each has a scale of its own."""

from collections.abc import Sequence

import numpy as np

from darknet_py.graph import Value, apply, blank, concat, constant, ops, rewrite, walk
from darknet_py.heads import Head
from darknet_py.network import Network


def boxes_and_scores(network: Network, image: Value, raw: Sequence[Value], apart: bool) -> dict[str, Value]:
    """From the heads' inputs, `raw`. With `apart`, each part of a head gets a convolution of its own."""
    boxes, scores = [], []
    for layer, x, zeros in zip((each for each in network.layers if each.head), raw, network.head_padding, strict=True):
        head = layer.head
        assert head
        slots, place = head.slots(x), head.place(blank(x.shape), blank(image.shape))
        centre, size = (part / place.image for part in head.boxes(slots, place))
        own_scores = head.probabilities(slots) * head.objectness(slots)
        columns = [concat([centre, size]), apply(ops.Pad((0, zeros)), own_scores) if zeros else own_scores]
        rows = [part.rearrange((part.channels, -1), (1, 0)) for part in columns]
        if apart:
            rows = _with_own_convolutions(rows, head, slots, x)
        for value in walk(rows, set(walk([x]))):
            value.layer = layer.index
        boxes.append(rows[0])
        scores.append(rows[1])
    return {"boxes": concat(boxes), "scores": concat(scores)}


def _with_own_convolutions(rows: list[Value], head: Head, slots: Value, x: Value) -> list[Value]:
    activation, convolution = (x.op, x.inputs[0]) if isinstance(x.op, ops.Activation) else (None, x)
    is_elementwise = activation is None or activation.name in ("linear", "logistic")
    is_plain = isinstance(convolution.op, ops.Conv) and convolution.op.groups == 1
    if not (is_elementwise and is_plain and slots.inputs == (x,)):
        return rows
    source, *arrays = convolution.inputs
    channels = np.arange(x.channels).reshape(len(head.anchors), head.entries)
    given = {x: x}
    for value in walk(rows, [slots]):
        if isinstance(value.op, ops.Slice) and value.inputs == (slots,):
            chosen = channels[:, value.op.start : value.op.stop].ravel()
            part = apply(convolution.op, source, *(constant(each.array[chosen]) for each in arrays))
            part = apply(activation, part) if activation else part
            given[value] = part.rearrange((len(head.anchors), value.channels, -1), (1, 0, 2))
    return rewrite(rows, given=given)
