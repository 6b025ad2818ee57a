"""Dense convolution as an implicit matrix product, with the bias, activation and residual applied before the store.

The product's rows are the output pixels of the whole batch, its columns are the filters, and its depth runs over the
window's taps and, within each, the input channels.
"""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from darknet_py.engines.device.fused.formula import aligned, divide, is_within, store_epilogue
from darknet_py.engines.device.fused.launch import Launch, kernel, new_map, overlap_arguments, pitch, vector_length
from darknet_py.engines.device.fused.window import Epilogue, elementwise
from darknet_py.graph import ops

# The kernel has a bit for each line and column of a window.
LARGEST_FILTER = 15
EXPERIMENT = {"TRIGGER": 0, "PREFETCH": False, "TMA": False, "FIXED": False}


class Tiling(NamedTuple):
    """One program's part of the product. It reads `depth` at a step, and loads `stages` steps ahead.

    With `splits` above 1, that many programs share the depth of one tile, which keeps the card busy on a small map.
    """

    rows: int
    columns: int
    depth: int
    warps: int
    stages: int
    splits: int = 1


@dataclass(frozen=True)
class Convolution:
    """`weight` is channels-last. The epilogue's output may have more channels than there are filters, as padding."""

    op: ops.Conv
    x: Tensor
    weight: Tensor
    bias: Tensor
    epilogue: Epilogue

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The product's rows, columns and depth."""
        batch, columns, height, width = self.epilogue.out.shape
        return batch * height * width, columns, prod(self.weight.shape[1:])

    @property
    def key(self) -> str:
        """All that the choice of a tile depends on."""
        vectors = vector_length(self.x), self.epilogue.vector_length
        return repr((self.op, self.x.dtype, self.x.shape, self.weight.shape, vectors, self.epilogue.formula))

    def tile_count(self, tile: Tiling) -> int:
        rows, columns, _ = self.sizes
        return int(triton.cdiv(rows, tile.rows) * triton.cdiv(columns, tile.columns))

    def with_triton(self, tile: Tiling, arrivals: Tensor) -> Launch:
        """`arrivals` has an int32 zero for each tile, if they are split, and is left so."""
        x, op, tiles = self.x, self.op, self.tile_count(tile)
        (pixels, columns, _), size = self.sizes, self.weight.shape[2]
        partial_sums = tiles * tile.splits * tile.rows * tile.columns if tile.splits > 1 else 1
        arguments = {
            "x": x,
            "weight": self.weight,
            "bias": self.bias,
            "partial_sums": x.new_empty(partial_sums, dtype=torch.float32),
            "arrivals": arrivals,
            "pixels": pixels,
            "channels": x.shape[1],
            "filters": len(self.weight),
            "columns": columns,
            "x_pitch": pitch(x),
            "height": x.shape[2],
            "width": x.shape[3],
            "stride_y": op.stride[0],
            "stride_x": op.stride[1],
            "padding": op.padding,
            "dilation": op.dilation,
            "SIZE": size,
            "POINTWISE": (size, op.stride, op.padding) == (1, (1, 1), 0),
            "IN_VECTOR": vector_length(x),
            "OUT_VECTOR": self.epilogue.vector_length,
            "ROWS": tile.rows,
            "COLUMNS": tile.columns,
            "DEPTH": tile.depth,
            "SPLITS": tile.splits,
            "num_warps": tile.warps,
            "num_stages": tile.stages,
            **EXPERIMENT,
            "wd": None,
            "CHANNELS": x.shape[1] if EXPERIMENT["FIXED"] or x.shape[1] <= 8 else None,
            "xd": None,
        }
        if EXPERIMENT["TMA"] and vector_length(x) == 8:
            from triton.tools.tensor_descriptor import TensorDescriptor

            k = self.sizes[2]
            arguments["wd"] = TensorDescriptor(self.weight, [len(self.weight), k], [k, 1], [tile.columns, tile.depth])
            if arguments["POINTWISE"]:
                arguments["xd"] = TensorDescriptor(x, [pixels, k], [pitch(x), 1], [tile.rows, tile.depth])
        return Launch(
            _convolve, (tiles, tile.splits), arguments | self.epilogue.arguments | overlap_arguments(x.device)
        )

    def with_cudnn(self) -> None:
        """The product by cuDNN, and the rest in a second pass."""
        op = self.op
        self.after_cudnn(torch.conv2d(self.x, self.weight, None, op.stride, op.padding, op.dilation))()

    def after_cudnn(self, product: Tensor) -> Launch:
        unpadded = self.epilogue._replace(out=self.epilogue.out[:, : len(self.weight)])
        return elementwise(product, unpadded, self.bias)

    def product_like(self) -> Tensor:
        batch, _, height, width = self.epilogue.out.shape
        return new_map(self.x, batch, len(self.weight), height, width)


@kernel
def _convolve(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    partial_sums: tl.tensor,
    arrivals: tl.tensor,
    pixels: tl.int32,
    channels: tl.int32,
    filters: tl.int32,
    columns: tl.int32,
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
    POINTWISE: tl.constexpr,
    IN_VECTOR: tl.constexpr,
    OUT_VECTOR: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    SPLITS: tl.constexpr,
    OVERLAP: tl.constexpr,
    TRIGGER: tl.constexpr,
    PREFETCH: tl.constexpr,
    TMA: tl.constexpr,
    FIXED: tl.constexpr,
    CHANNELS: tl.constexpr,
    wd: tl.tensor,
    xd: tl.tensor,
    FORMULA: tl.constexpr,
) -> None:
    tile, split = tl.program_id(0), tl.program_id(1)
    if SPLITS == 1:
        split = 0
    if CHANNELS is not None:
        channels = CHANNELS
    tile_row, tile_column = divide(tile, tl.cdiv(columns, COLUMNS))
    pixel = tile_row * ROWS + tl.arange(0, ROWS)
    column = tile_column * COLUMNS + tl.arange(0, COLUMNS)
    # Past the last pixel or filter, a tile computes that one again. This spares masks in the loop.
    read_pixel, read_filter = tl.minimum(pixel, pixels - 1), tl.minimum(column, filters - 1)

    x_pitch = aligned(x_pitch, IN_VECTOR)
    depth = aligned(channels, IN_VECTOR) * (SIZE * SIZE)
    if POINTWISE:
        corners = read_pixel * x_pitch
    else:
        line, out_x = divide(read_pixel, out_width)
        item, out_y = divide(line, out_height)
        top, left = out_y * stride_y - padding, out_x * stride_x - padding
        corners = ((item * height + top) * width + left) * x_pitch
        # A bit for each line and each column of a pixel's window that lies outside the map, and one for past its end.
        outside = tl.full((ROWS,), 1 << 2 * SIZE, tl.int32)
        for n in tl.static_range(SIZE):
            outside |= tl.where(is_within(top + n * dilation, height), 0, 1 << n)
            outside |= tl.where(is_within(left + n * dilation, width), 0, 1 << SIZE + n)
    filter_starts = weight + read_filter * depth
    share = tl.cdiv(depth, DEPTH * SPLITS) * DEPTH
    if PREFETCH:
        row_tiles = tl.cdiv(pixels, ROWS)
        for first in range(split * share + tile_row * 256, tl.minimum((split + 1) * share, depth), row_tiles * 256):
            ahead = filter_starts[:, None] + tl.minimum(first + tl.arange(0, 4) * 64, depth - 1)[None, :]
            tl.inline_asm_elementwise("prefetch.global.L2 [$1]; // $0", "=r,l", [ahead], tl.int32, False, 1)

    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    if PREFETCH:
        sums += tl.load(bias + read_filter, split == 0, 0)[None, :]
    if OVERLAP:
        gdc_wait()
        if TRIGGER == 0:
            gdc_launch_dependents()
    for turn in range(share // DEPTH):
        step = split * (share // DEPTH) + turn
        k = step * DEPTH + tl.arange(0, DEPTH)
        if POINTWISE:
            offsets, inside = k, (k < depth)[None, :]
        else:
            tap, vector = divide(k // IN_VECTOR, channels // IN_VECTOR)
            down, across = tap // SIZE, tap % SIZE
            offsets = (down * width + across) * dilation * x_pitch + vector * IN_VECTOR + k % IN_VECTOR
            bits = tl.where(k < depth, 1 << down | 1 << SIZE + across, 1 << 2 * SIZE)
            inside = (outside[:, None] & bits[None, :]) == 0
        if xd is None:
            patches = tl.load(x + (corners[:, None] + offsets[None, :]), inside, 0)
        else:
            patches = xd.load([tile_row * ROWS, step * DEPTH])
        if wd is None:
            weights = tl.load(filter_starts[None, :] + k[:, None], (k < depth)[:, None], 0)
        else:
            weights = wd.load([tile_column * COLUMNS, step * DEPTH]).T
        # For float32, three products of 10-bit halves on the tensor cores give nearly all of its 23 bits.
        sums = tl.dot(patches, weights, sums, input_precision="tf32x3")
    if OVERLAP and TRIGGER == 1:
        gdc_launch_dependents()

    is_last = True
    if SPLITS > 1:
        cells = tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]
        parts = partial_sums + tile * (SPLITS * ROWS * COLUMNS) + cells
        tl.store(parts + split * (ROWS * COLUMNS), sums)
        tl.debug_barrier()
        is_last = tl.atomic_add(arrivals + tile, 1) == SPLITS - 1
    if is_last:
        if SPLITS > 1:  # Adding in a fixed order gives the same bits, whichever program came last.
            tl.store(arrivals + tile, 0)
            sums = tl.load(parts, cache_modifier=".cg")
            for part in tl.static_range(1, SPLITS):
                sums += tl.load(parts + part * (ROWS * COLUMNS), cache_modifier=".cg")
        if not PREFETCH:
            sums += tl.load(bias + read_filter)[None, :]
        wanted = (pixel < pixels)[:, None] & (column < aligned(columns, OUT_VECTOR))[None, :]
        store_epilogue(
            FORMULA,
            sums,
            operands,
            operand_pitches,
            out,
            out_pitch,
            pixel[:, None],
            column[None, :],
            wanted,
            OUT_VECTOR,
        )
