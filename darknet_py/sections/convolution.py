"""Sections that multiply by stored weights."""

from dataclasses import replace
from math import prod

import numpy as np

from darknet_py.cfg import KeyReader
from darknet_py.graph import Shape, Value, apply, constant, ops, walk
from darknet_py.sections.builder import Builder
from darknet_py.sections.registry import register_section

_TRAINING_ONLY = "sway rotate stretch stretch_sway angle assisted_excitation grad_centr reverse dot stream wait_stream"


@register_section("convolutional", "conv", inert=_TRAINING_ONLY)
def convolutional(layer: Builder) -> Value:
    x, xnor = layer.input, layer.flag("xnor")
    op, size = geometry(layer, default_size=1)
    shape = kernel_shape(layer, x.channels, layer.integer("filters", 1), size, op)
    normalize = layer.flag("batch_normalize") | layer.flag("cbn")
    rows = layer.integer("numload", 0, low=0, high=shape[0]) or None
    transposed = layer.flag("flipped")
    if layer.flag("coordconv"):
        layer.warn("coordconv=1 is ignored, as on Darknet's CPU path", "coordconv")
    if "share_index" in layer:
        weight, after = _shared_arrays(layer, shape)
    else:
        after = store_bias_and_statistics(layer, "", "conv", shape[0], normalize, rows)
        weight = layer.store("conv.weight", shape, transposed=transposed, rows=rows)

    antialiasing = layer.integer("antialiasing", 0, low=0)
    unblurred = replace(op, stride=(1, 1)) if antialiasing else op
    y = convolve(layer, unblurred, x, weight, after, binary=layer.flag("binary"), xnor=xnor)
    activation = layer.activation("logistic")
    if not (layer.flag("bin_output") and xnor and not _is_combined_later(layer)):
        y = apply(activation, y, name="activation")
    return blur(y, antialiasing, op.stride)


@register_section("depthwise_convolutional")
def depthwise_convolutional(layer: Builder) -> Value:
    channels, size, stride = layer.input.channels, layer.length("size", 1), layer.length("stride", 1)
    if layer.integer("filters", channels) != channels:
        layer.warn(f"filters= is ignored; there is one for each of the {channels} input channels", "filters")
    op = ops.Conv((stride, stride), _padding(layer, size), groups=channels)
    return layer.activate(plain_convolution(layer, op, channels, size), "logistic")


def plain_convolution(layer: Builder, op: ops.Conv, filters: int, size: int) -> Value:
    """Of the section's input, with a bias or batch norm, and without the activation."""
    shape = kernel_shape(layer, layer.input.channels, filters, size, op)
    after = store_bias_and_statistics(layer, "", "conv", filters, layer.flag("batch_normalize"))
    return convolve(layer, op, layer.input, layer.store("conv.weight", shape), after)


@register_section("deconvolutional", "deconv")
def deconvolutional(layer: Builder) -> Value:
    x, filters, size = layer.input, layer.integer("filters", 1), layer.length("size", 1)
    op = ops.Deconv(layer.length("stride", 1), _padding(layer, size))
    after = store_bias_and_statistics(layer, "", "deconv", filters, layer.flag("batch_normalize"))
    weight = layer.store("deconv.weight", (x.channels, filters, size, size))
    return layer.activate(_weigh(layer, op, x, weight, after, "", "deconv"), "logistic")


@register_section("connected", "conn")
def connected(layer: Builder) -> Value:
    return layer.activate(
        Dense(layer, "", prod(layer.input.shape), layer.integer("output", 1))(layer.input), "logistic"
    )


@register_section("local")
def local(layer: Builder) -> Value:
    x, filters = layer.input, layer.integer("filters", 1)
    size, stride, pad = layer.length("size", 1), layer.length("stride", 1), layer.length("pad", 0, low=0)
    if pad and 2 * pad != size - 1:
        raise layer.error(f"pad={pad} counts pixels here, so it needs size={2 * pad + 1}", "pad")
    if pad:
        x = apply(ops.Pad(sides=(pad, pad)), x)
    *_, height, width = ops.Pool("max", size, (stride, stride)).shape(x.shape)
    bias = layer.store("bias", (1, filters, height, width), 0)
    weight = layer.store("weight", (height * width, filters, x.channels, size, size))
    return layer.activate(apply(ops.Local(stride, (height, width)), x, weight) + bias, "logistic")


@register_section("implicit", inert="mean std")
def implicit(layer: Builder) -> Value:
    weight = layer.store("weight", (1, layer.integer("filters", 128), layer.integer("atoms", 1), 1))
    return apply(ops.Repeat(), weight, layer.image)


def geometry(layer: Builder, default_size: int) -> tuple[ops.Conv, int]:
    """The convolution that a section's keys describe, and its kernel size."""
    size, stride = layer.length("size", default_size), layer.length("stride", 1)
    stride_y, stride_x = (max(0, layer.length(key, 0, low=-1)) or stride for key in ("stride_y", "stride_x"))
    padding, dilation = _padding(layer, size), layer.length("dilation", 1)
    if size == 1:
        dilation = 1
    if dilation > 1 and 2 * padding != size - 1:
        raise layer.error(f"dilation={dilation} needs pad=1 and an odd size; Darknet miscounts otherwise", "dilation")
    groups = layer.integer("groups", 1, low=0) or 1
    if "group" in layer and "groups" not in layer:
        written = layer.integer("group", 1)
        groups = written if layer.conventions.group_means_groups else 1
        meaning = "is read as groups=, as in some forks" if layer.conventions.group_means_groups else "is ignored"
        layer.warn(f"group= {meaning}. The size of the weights decides this", "group")
    if layer.flag("xnor") and layer.dialect.packs_xnor_bits:
        groups = 1
    return ops.Conv((stride_y, stride_x), padding * dilation, dilation, groups), size


def kernel_shape(layer: Builder, channels: int, filters: int, size: int, op: ops.Conv) -> Shape:
    if channels % op.groups or filters % op.groups:
        raise layer.error(
            f"groups={op.groups} must divide both its {channels} input channels and its {filters} filters", "groups"
        )
    return (filters, channels // op.groups, size, size)


def store_bias_and_statistics(
    layer: Builder, prefix: str, owner: str, channels: int, normalize: bool, rows: int | None = None
) -> list[Value]:
    """[bias], or batch norm's [scale, bias, mean, variance]."""
    bias = layer.store(f"{prefix}{'bn' if normalize else owner}.bias", (channels,), 0, rows=rows)
    return store_statistics(layer, prefix, bias, rows) if normalize else [bias]


def store_statistics(layer: Builder, prefix: str, bias: Value, rows: int | None = None) -> list[Value]:
    """The inputs of a `BatchNorm` after the first."""
    unread = layer.flag("dontloadscales")
    fills = {"weight": 1, "running_mean": 0, "running_var": 0 if unread else 1}
    scale, mean, variance = (
        layer.store(f"{prefix}bn.{name}", bias.shape, fill, rows=0 if unread else rows) for name, fill in fills.items()
    )
    return [scale, bias, mean, variance]


def convolve(
    layer: Builder,
    op: ops.Conv,
    x: Value,
    weight: Value,
    after: list[Value],
    prefix: str = "",
    *,
    binary: bool = False,
    xnor: bool = False,
) -> Value:
    if binary or xnor:
        weight = _sign(weight) * weight.abs().mean(1, 2, 3)
    if xnor:
        x = _sign(x)
    if xnor and layer.dialect.packs_xnor_bits and op.padding:
        # A bit cannot be 0, so AlexeyAB's packed convolution sees a border of -1.
        x, op = apply(ops.Pad(sides=(op.padding, op.padding), value=-1), x), replace(op, padding=0)
    return _weigh(layer, op, x, weight, after, prefix, "conv")


def blur(x: Value, antialiasing: int, stride: ops.Pair) -> Value:
    """With `antialiasing`, a fixed low-pass filter takes over its section's stride."""
    if not antialiasing:
        return x
    taps = np.array([0.5, 0.5] if antialiasing == 2 else [0.25, 0.5, 0.25])
    kernel = np.broadcast_to(np.outer(taps, taps).astype(np.float32), (x.channels, 1, len(taps), len(taps)))
    return apply(ops.Conv(stride, padding=len(taps) - 2, groups=x.channels), x, constant(kernel), name="blur")


class Dense:
    """A connected block without its activation. Making it claims its arrays; calling it adds its ops."""

    def __init__(self, layer: Builder, prefix: str, inputs: int, outputs: int) -> None:
        normalize = layer.flag("batch_normalize")
        bias = layer.store(f"{prefix}{'bn' if normalize else 'linear'}.bias", (outputs,), 0)
        transposed = layer.conventions.transposed_matrices
        self.weight = layer.store(f"{prefix}linear.weight", (outputs, inputs), transposed=transposed)
        self.after = store_statistics(layer, prefix, bias) if normalize else [bias]
        self.layer, self.prefix = layer, prefix

    def __call__(self, x: Value) -> Value:
        return _weigh(self.layer, ops.Linear(), x, self.weight, self.after, self.prefix, "linear")


def _weigh(layer: Builder, op: ops.Op, x: Value, weight: Value, after: list[Value], prefix: str, name: str) -> Value:
    if len(after) == 1:
        return apply(op, x, weight, *after, name=prefix + name)
    return apply(
        ops.BatchNorm(layer.dialect.epsilon), apply(op, x, weight, name=prefix + name), *after, name=f"{prefix}bn"
    )


def _padding(layer: Builder, size: int) -> int:
    padding = layer.length("padding", 0, low=0)
    return size // 2 if layer.flag("pad") else padding


def _sign(x: Value) -> Value:
    return x.step() * 2 - 1


def _shared_arrays(layer: Builder, shape: Shape) -> tuple[Value, list[Value]]:
    source = layer.layers("share_index")[0]
    parameters = [v for user in source.values if user.name in ("conv", "bn") for v in user.inputs[1:]]
    stored = [value for value in walk(parameters) if isinstance(value.op, ops.Stored)]
    if source.kind != "convolutional" or stored[0].shape != shape:
        raise layer.error(
            f"share_index must name a [convolutional] of the same size, channels and filters, unlike {source}",
            "share_index",
        )
    return stored[0], stored[1:]


def _is_combined_later(layer: Builder) -> bool:
    """Whether a later section needs this one's values and not just their signs (calculate_binary_weights)."""
    combining = ("shortcut", "sam", "scale_channels")
    for index, section in enumerate(layer.later, start=layer.index + 1):
        options = KeyReader(layer.path, section, notes=[])
        references = options.integers("layers") if section.kind == "route" else []
        if section.kind in combining:
            references = [-1, *options.integers("from")[:1]]
        if layer.index in references or layer.index - index in references:
            return True
    return False
