"""Ops that keep channels apart: max pooling, depthwise convolution, upsampling and element-wise formulas."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from darknet_py.engines.device.fused.formula import aligned, as_text, divide, is_within, store_epilogue, wait_for_inputs
from darknet_py.engines.device.fused.launch import Launch, as_map, kernel, overlap_arguments, pitch, vector_length
from darknet_py.graph.fusion import COPY, Formula

# The loop over a window is unrolled.
LARGEST_WINDOW = 7
_BLOCK = 256


class Epilogue(NamedTuple):
    """What a kernel does with its result: `out` becomes the `formula` of that result and of the maps `operands`."""

    out: Tensor
    formula: Formula = COPY
    operands: Sequence[Tensor] = ()

    @property
    def vector_length(self) -> int:
        return vector_length(self.out, *self.operands)

    @property
    def arguments(self) -> dict[str, Any]:
        return {
            "out": self.out,
            "out_pitch": pitch(self.out),
            "out_height": self.out.shape[2],
            "out_width": self.out.shape[3],
            "operands": tuple(self.operands),
            "operand_pitches": tuple(map(pitch, self.operands)),
            "FORMULA": as_text(self.formula),
        }


class Sliding(NamedTuple):
    """Output cell `i` reads the input cells `(i * stride + tap * dilation - padding) // upsampling`."""

    size: int = 1
    stride: tuple[int, int] = (1, 1)
    padding: int = 0
    dilation: int = 1
    upsampling: int = 1


def elementwise(x: Tensor, epilogue: Epilogue, bias: Tensor | None = None) -> Launch:
    return slide(Sliding(), x, epilogue, bias=bias)


def slide(
    window: Sliding, x: Tensor, epilogue: Epilogue, weight: Tensor | None = None, bias: Tensor | None = None
) -> Launch:
    """Each window's maximum, or with a (size, size, channels) `weight` its weighted sum."""
    x, out = as_map(x), epilogue.out
    vector = min(vector_length(x), epilogue.vector_length)
    arguments = {
        "x": x,
        "weight": weight,
        "bias": bias,
        "vectors": out.numel() // vector,
        "channels": x.shape[1],
        "x_pitch": pitch(x),
        "height": x.shape[2],
        "width": x.shape[3],
        "stride_y": window.stride[0],
        "stride_x": window.stride[1],
        "padding": window.padding,
        "dilation": window.dilation,
        "SIZE": window.size,
        "UPSAMPLING": window.upsampling,
        "POINTWISE": window == Sliding(),
        "VECTOR": vector,
        "BLOCK": _BLOCK if window.size == 1 else _BLOCK // 2,
    }
    grid = (triton.cdiv(arguments["vectors"], arguments["BLOCK"]),)
    return Launch(_slide, grid, arguments | epilogue.arguments | overlap_arguments(x.device))


@kernel
def _slide(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    vectors: tl.int32,
    channels: tl.int32,
    x_pitch: tl.int32,
    out_pitch: tl.int32,
    height: tl.int32,
    width: tl.int32,
    out_height: tl.int32,
    out_width: tl.int32,
    stride_y: tl.int32,
    stride_x: tl.int32,
    padding: tl.int32,
    dilation: tl.int32,
    operands: tl.tuple,
    operand_pitches: tl.tuple,
    SIZE: tl.constexpr,
    UPSAMPLING: tl.constexpr,
    POINTWISE: tl.constexpr,
    VECTOR: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
    FORMULA: tl.constexpr,
) -> None:
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    wanted = index < vectors
    pixel, vector = divide(index, channels // VECTOR)
    channel = vector * VECTOR + tl.arange(0, VECTOR)[None, :]
    x_pitch = aligned(x_pitch, VECTOR)

    wait_for_inputs(OVERLAP)
    if POINTWISE:
        result = tl.load(x + pixel * x_pitch + channel, wanted).to(tl.float32)
    else:
        line, out_x = divide(pixel, out_width)
        item, out_y = divide(line, out_height)
        outside: tl.constexpr = float("-inf") if weight is None else 0.0
        result = tl.full((BLOCK, VECTOR), outside, tl.float32)
        for tap in tl.static_range(SIZE * SIZE):
            row = (out_y * stride_y + tap // SIZE * dilation - padding) // UPSAMPLING
            column = (out_x * stride_x + tap % SIZE * dilation - padding) // UPSAMPLING
            inside = wanted & is_within(row, height) & is_within(column, width)
            cell = tl.load(x + ((item * height + row) * width + column) * x_pitch + channel, inside, outside)
            if weight is None:
                result = tl.maximum(result, cell.to(tl.float32), tl.PropagateNan.ALL)
            else:
                factor = tl.load(weight + tap * aligned(channels, VECTOR) + channel)
                result += cell.to(tl.float32) * factor.to(tl.float32)
    if bias is not None:
        result += tl.load(bias + channel)
    store_epilogue(FORMULA, result, operands, operand_pitches, out, out_pitch, pixel, channel, wanted, VECTOR)
