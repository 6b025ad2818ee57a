"""Sections that move values without changing them."""

from darknet_py.graph import HEIGHT, WIDTH, Value, apply, ops
from darknet_py.sections.builder import Builder
from darknet_py.sections.registry import register_section

_TO_DEPTH, _TO_SPACE = (2, 4, 0, 1, 3), (2, 3, 0, 4, 1)


@register_section("reorg")
def reorg(layer: Builder) -> Value:
    if not layer.section.options:
        raise layer.error("without stride= does nothing in Darknet, but is a space-to-depth in YOLOR; give stride=")
    x, s, reverse = layer.input, layer.length("stride", 1), layer.flag("reverse")
    flatten, extra = layer.flag("flatten"), layer.integer("extra", 0, low=0)
    result = _reorganised(x, s, reverse)
    if flatten:
        return x.rearrange((-1, x.channels) if reverse else (x.channels, -1), (1, 0), result)
    if extra:
        return apply(ops.Pad(channels=(0, extra)), x.flatten())
    if reverse:
        return x.rearrange((s, s, x.channels // s**2, HEIGHT, WIDTH), _TO_SPACE, result)
    # Not a space-to-depth: reorg_cpu views its input in the shape of an upsampled map. YOLOv2 learnt this scramble.
    return x.rearrange((x.channels // s**2, HEIGHT, s, WIDTH, s), _TO_DEPTH, result)


@register_section("reorg3d")
def reorg3d(layer: Builder) -> Value:
    x, s, reverse = layer.input, layer.length("stride", 1), layer.flag("reverse")
    result = _reorganised(x, s, reverse)
    if reverse:
        return x.rearrange((s, s, x.channels // s**4, HEIGHT * s, WIDTH * s), _TO_SPACE, result)
    return x.rearrange((x.channels, HEIGHT // s, s, WIDTH // s, s), _TO_DEPTH, result)


@register_section("dropout", inert="dropblock dropblock_size_rel dropblock_size_abs")
def dropout(layer: Builder) -> Value:
    probability = min(1, max(0, layer.number("probability", layer.dialect.dropout_probability)))
    return apply(ops.Dropout(probability), layer.input, name="dropout")


@register_section("cost", inert="type scale ratio noobj thresh")
@register_section("contrastive", inert="classes temperature yolo_layer cls_normalizer max_delta contrastive_neg_max")
@register_section("empty", "silence")
def identity(layer: Builder) -> Value:
    return layer.input


def _reorganised(x: Value, s: int, reverse: bool) -> ops.Dims:
    if reverse:
        return (x.channels // s**2, HEIGHT * s, WIDTH * s)
    return (x.channels * s**2, HEIGHT // s, WIDTH // s)
