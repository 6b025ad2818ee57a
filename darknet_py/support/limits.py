"""Sizes past which a file is refused before anything is allocated for it. docs/cfg.md lists them."""

CFG_BYTES = 1 << 20
TEXT_CHARACTERS = 1 << 24
LIST_FILE_CHARACTERS = 1 << 28
YAML_CHARACTERS = 1 << 20
ANNOTATION_BYTES = 1 << 30
LAYERS = 5_000
LIST_ITEMS = 256
KERNEL_SIDE = 1024
INPUT_SIDE = 16_384
STORED_BYTES = 8 << 30
TENSOR_BYTES = 4 << 30
ALL_OUTPUTS_BYTES = 64 << 30
OPS = 100_000
