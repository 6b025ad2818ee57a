"""Sizes past which a cfg is refused before anything is allocated. docs/cfg.md lists them."""

CFG_BYTES = 1 << 20
LAYERS = 5_000
LIST_ITEMS = 256
KERNEL_SIDE = 1024
INPUT_SIDE = 16_384
STORED_BYTES = 8 << 30
TENSOR_BYTES = 4 << 30
ALL_OUTPUTS_BYTES = 64 << 30
OPS = 100_000
