"""Sections that combine the outputs of earlier ones."""

from darknet_py.graph import Value, apply, concat, ops
from darknet_py.sections.builder import Builder
from darknet_py.sections.registry import register_section

_TAKE_FLAT_INPUT = {"connected", "conn", "softmax", "soft", "rnn", "gru", "lstm", "detection"}


@register_section("route")
def route(layer: Builder) -> Value:
    groups = layer.integer("groups", 1)
    part = layer.integer("group_id", 0, low=0, high=groups - 1)
    parts = []
    for source in layer.sources("layers"):
        width, left_over = divmod(source.channels, groups)
        if left_over:
            raise layer.error(f"groups={groups} does not divide a source's {source.channels} channels", "groups")
        parts.append(source.slice(part * width, (part + 1) * width))
    if len({p.shape[2:] for p in parts}) > 1 and layer.later and layer.later[0].kind in _TAKE_FLAT_INPUT:
        parts = [p.flatten() for p in parts]
    return concat(parts)


@register_section("shortcut")
def shortcut(layer: Builder) -> Value:
    x, sources = layer.input, layer.sources("from")
    alpha, beta = layer.number("alpha", 1), layer.number("beta", 1)
    if not layer.dialect.scales_shortcuts and (alpha, beta) != (1, 1):
        layer.warn("alpha and beta are ignored, as in AlexeyAB's fork; the pjreddie dialect applies them")
        alpha = beta = 1
    if layer.conventions.written_by_alexeyab and any(source.shape[2:] != x.shape[2:] for source in sources):
        layer.warn("maps of unequal size are sampled as in pjreddie's fork; AlexeyAB's would abort or misalign them")

    own, *weights = _shortcut_weights(layer, 1 + len(sources), x.channels)
    y = x * own
    if alpha != 1:  # It scales only the cells that the source reaches.
        y = y * (line_up(sources[0] * 0 + (alpha - 1), x) + 1)
    for source, weight in zip(sources, weights, strict=True):
        y = apply(ops.Residual(), y, line_up(source, x) * weight * beta)
    return layer.activate(y)


@register_section("sam")
def sam(layer: Builder) -> Value:
    x, source = layer.input, layer.sources("from")[0]
    if x.shape != source.shape:
        raise layer.error(f"cannot multiply {ops.describe(x.shape)} by {ops.describe(source.shape)}", "from")
    return layer.activate(x * source)


@register_section("scale_channels")
def scale_channels(layer: Builder) -> Value:
    x, source = layer.input, layer.sources("from")[0]
    needed = (1, 1, *source.shape[2:]) if layer.flag("scale_wh") else (1, source.channels, 1, 1)
    if x.shape != needed:
        raise layer.error(f"needs a {ops.describe(needed)} input for its source, not {ops.describe(x.shape)}", "from")
    return layer.activate(source * x)


def line_up(source: Value, x: Value) -> Value:
    """`source` in the shape of `x`: surplus channels are dropped and missing ones are zero."""
    source = source.slice(0, min(source.channels, x.channels))
    if source.shape[2:] != x.shape[2:]:
        source = apply(ops.Resample(), source, x)
    if source.channels < x.channels:
        source = apply(ops.Pad(channels=(0, x.channels - source.channels)), source)
    return source


def _shortcut_weights(layer: Builder, count: int, channels: int) -> list[Value | float]:
    kind = layer.choice("weights_type", "none", ("none", "per_feature", "per_layer", "per_channel"))
    normalization = layer.choice("weights_normalization", "none", ("none", "relu", "avg_relu", "softmax"))
    if kind == "none":
        return [1.0] * count
    weights = layer.store("weight", (1, count, channels if kind == "per_channel" else 1, 1), 1)
    if normalization != "none":
        weights = (weights - weights.max(1)).exp() if normalization == "softmax" else weights.maximum(0.001)
        weights = weights / (weights.sum(1) + 0.0001)
    return [weights.slice(index, index + 1).flatten() for index in range(count)]
