"""Sections as the PyTorch ports compute them. Each port's dialect picks those that it has."""

from dataclasses import replace

from darknet_py.graph import HEIGHT, WIDTH, Value, apply, concat, ops
from darknet_py.heads import Yolo
from darknet_py.sections.activations import ACTIVATIONS, FOREIGN_NAMES, named_formula
from darknet_py.sections.builder import Builder
from darknet_py.sections.convolution import plain_convolution
from darknet_py.sections.detection import YOLO_TRAINING_KEYS, decode, yolo_options
from darknet_py.sections.registry import Definition, SectionKind
from darknet_py.sections.routing import line_up


def _hard_sigmoid(x: Value) -> Value:
    return (x + 3).clamp(0, 6) / 6


_ACTIVATIONS = {"h_swish": named_formula("h_swish", lambda x: x * _hard_sigmoid(x))}


def _kind(name: str, define: Definition, ignored: str = "", inert: str = "") -> dict[str, SectionKind]:
    """`ignored` keys mean something in Darknet, but perhaps not here. `inert` ones are for training."""

    def define_and_ignore(layer: Builder) -> Value:
        layer.asked.update(ignored.split())
        return define(layer)

    return {name: SectionKind((name,), define_and_ignore, frozenset(inert.split()))}


def _activate(layer: Builder, x: Value) -> Value:
    name = layer.word("activation", "linear")
    if name not in layer.dialect.activations:
        if name not in ("linear", "none"):
            layer.warn(f"activation={name} means linear, as in {layer.dialect.name}'s port", "activation")
        name = "linear"
    return apply(_ACTIVATIONS.get(name) or ACTIVATIONS[FOREIGN_NAMES.get(name, name)], x, name="activation")


def _convolution(layer: Builder, filters: int, groups: int) -> Value:
    size, stride = layer.length("size", 1), layer.length("stride", 1)
    padding = (size - 1) // 2 if layer.dialect.always_pads else size // 2 if layer.flag("pad") else 0
    return _activate(layer, plain_convolution(layer, ops.Conv((stride, stride), padding, 1, groups), filters, size))


def _convolutional(layer: Builder) -> Value:
    groups = layer.integer("groups", 1) if layer.dialect.reads_groups else 1
    return _convolution(layer, layer.integer("filters", 1), groups)


def _depthwise(layer: Builder) -> Value:
    return _convolution(layer, layer.integer("filters", layer.input.channels), layer.input.channels)


def _maxpool(layer: Builder) -> Value:
    x, stride = layer.input, layer.length("stride", 1)
    size = layer.length("size", stride)
    if (size, stride) == (2, 1):  # The zeros take part in the maximum.
        x = apply(ops.Pad(sides=(0, 1)), x)
    return apply(ops.Pool("max", size, (stride, stride), ((size - 1) // 2,) * 2), x, name="pool")


def _shortcut(layer: Builder) -> Value:
    terms = [layer.input, *(line_up(source, layer.input) for source in layer.sources("from"))]
    if layer.dialect.weighs_shortcuts and layer.text("weights_type"):
        weights = layer.store("weight", (1, len(terms), 1, 1), 0, rows=0).sigmoid() * (2 / len(terms))
        terms = [term * weights.slice(index, index + 1) for index, term in enumerate(terms)]
    total, *others = terms
    for term in others:
        total = apply(ops.Residual(), total, term)
    return total


def _yolo(layer: Builder) -> Value:
    dialect = layer.dialect
    head = replace(
        Yolo(**yolo_options(layer)),
        scale_x_y=2.0 if dialect.squashes_sizes else 1.0,
        distance_power=None,
        new_coords=dialect.reads_new_coords and "new_coords" in layer,
        squashes_sizes=dialect.squashes_sizes,
    )
    return decode(layer, replace(head, has_certain_class=dialect.trusts_a_single_class and head.classes == 1))


def _first_halves(layer: Builder) -> Value:
    return concat([source.slice(0, source.channels // 2) for source in layer.sources("layers")])


def _slice_after_joining(layer: Builder) -> Value:
    x, groups = concat(layer.sources("layers")), layer.integer("groups", 1)
    part, width = layer.integer("group_id", 0, low=0, high=groups - 1), x.channels // groups
    return x.slice(part * width, (part + 1) * width)


def _second_half_of_previous(layer: Builder) -> Value:
    if "groups" in layer and len(layer.sources("layers")) == 1:
        return layer.input.slice(layer.input.channels // 2)
    return concat(layer.sources("layers"))


def _space_to_depth(layer: Builder) -> Value:
    """Four blocks of channels, from the (row, column) offsets (0, 0), (1, 0), (0, 1) and (1, 1)."""
    halves = HEIGHT // 2, WIDTH // 2
    return layer.input.rearrange((-1, halves[0], 2, halves[1], 2), (4, 2, 0, 1, 3), (-1, *halves))


def _implicit(fill: float) -> Definition:
    def define(layer: Builder) -> Value:
        array = layer.store("weight", (1, layer.integer("filters", 1), 1, 1), fill, rows=0)
        return apply(ops.Repeat(), array, layer.image)

    return define


def _squeeze_and_excite(layer: Builder) -> Value:
    x, reduction = layer.input, layer.integer("reduction", 4, high=layer.input.channels)
    if layer.integer("filters", x.channels) != x.channels:
        raise layer.error(f"needs filters={x.channels}, the channels of its input", "filters")
    squeeze = layer.store("squeeze.weight", (x.channels // reduction, x.channels))
    excite = layer.store("excite.weight", (x.channels, x.channels // reduction))
    hidden = apply(ops.Linear(), x.mean(2, 3), squeeze, name="squeeze").maximum(0)
    return x * _hard_sigmoid(apply(ops.Linear(), hidden, excite, name="excite"))


EVERY_PORT = {
    **_kind("convolutional", _convolutional, "pad groups"),
    **_kind("maxpool", _maxpool),
    **_kind("shortcut", _shortcut, "activation weights_type weights_normalization"),
    **_kind("yolo", _yolo, "new_coords", inert=YOLO_TRAINING_KEYS),
}
ULTRALYTICS = {**EVERY_PORT, **_kind("route_lhalf", _first_halves)}
WONGKINYIU = {
    **ULTRALYTICS,
    **_kind("reorg", _space_to_depth),
    **_kind("implicit_add", _implicit(0)),
    **_kind("implicit_mul", _implicit(1)),
    **_kind("shift_channels", lambda layer: layer.input + layer.sources("from")[0]),
    **_kind("control_channels", lambda layer: layer.input * layer.sources("from")[0]),
}
ERIKLINDERNOREN = {**EVERY_PORT, **_kind("route", _slice_after_joining)}
SPURSLIPU = {
    **EVERY_PORT,
    **_kind("depthwise", _depthwise),
    **_kind("se", _squeeze_and_excite),
    **_kind("route", _second_half_of_previous, "groups group_id"),
}
