"""Sections that summarise a window, or change a map's size."""

from dataclasses import replace
from math import inf
from typing import Literal

from darknet_py.graph import HEIGHT, WIDTH, Value, apply, ops
from darknet_py.sections.builder import Builder
from darknet_py.sections.convolution import blur
from darknet_py.sections.registry import register_section
from darknet_py.support import limits


@register_section("maxpool", "max")
def maxpool(layer: Builder) -> Value:
    x, op = layer.input, _window(layer, "max")
    antialiasing, zero_others = layer.integer("antialiasing", 0, low=0), layer.flag("maxpool_zero_nonmax")
    out_channels = layer.integer("out_channels", 1)
    if layer.flag("maxpool_depth"):
        return _max_over_channels(x, out_channels)
    y = apply(replace(op, stride=(1, 1)) if antialiasing else op, x, name="pool")
    if zero_others:
        y = y * (1 - apply(ops.Residual(), y, -x).abs().step())
    return blur(y, antialiasing, op.stride)


@register_section("local_avgpool", "local_avg")
def local_avgpool(layer: Builder) -> Value:
    return apply(_window(layer, "mean"), layer.input, name="pool")


@register_section("avgpool", "avg")
def avgpool(layer: Builder) -> Value:
    return layer.input.mean(2, 3)


@register_section("upsample")
def upsample(layer: Builder) -> Value:
    stride, scale = layer.length("stride", 2, low=-limits.KERNEL_SIDE), layer.number("scale", 1)
    if stride == 0:
        raise layer.error("stride=0 leaves nothing; stride=2 doubles the map", "stride")
    if stride < 0:
        return apply(ops.Pool("mean", -stride, (-stride, -stride)), layer.input, name="pool") * (scale * stride**2)
    return apply(ops.Upsample(stride), layer.input, name="upsample") * scale


@register_section("crop", inert="flip angle saturation exposure shift")
def crop(layer: Builder) -> Value:
    y = apply(ops.Crop((layer.integer("crop_height", 1), layer.integer("crop_width", 1))), layer.input)
    return y if layer.flag("noadjust") else y * 2 - 1


def _window(layer: Builder, function: Literal["max", "mean"]) -> ops.Pool:
    stride = layer.length("stride", 1)
    size = layer.length("size", stride)
    total = layer.length("padding", size - 1, low=0)
    if total > 2 * (size - 1):
        raise layer.error(f"padding={total} leaves windows with no input; use at most {2 * (size - 1)}", "padding")
    strides = layer.length("stride_y", stride), layer.length("stride_x", stride)
    return ops.Pool(function, size, strides, (total // 2, total - total // 2))


def _max_over_channels(x: Value, out_channels: int) -> Value:
    if missing := -x.channels % out_channels:
        x = apply(ops.Pad(channels=(0, missing), value=-inf), x)
    stacked = x.rearrange((x.channels // out_channels, HEIGHT * out_channels, WIDTH))
    return stacked.max(1).rearrange((out_channels, HEIGHT // out_channels, WIDTH))
