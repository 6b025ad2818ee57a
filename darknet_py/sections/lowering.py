"""From a parsed cfg to a `Network`."""

from dataclasses import replace
from math import prod

from darknet_py.cfg import Cfg, KeyReader, parse_cfg
from darknet_py.graph import Value, placeholder, walk
from darknet_py.network import Conventions, Layer, Network, check_size
from darknet_py.sections import keys
from darknet_py.sections.builder import Builder
from darknet_py.sections.dialects import DIALECTS, dialect_named
from darknet_py.support import limits
from darknet_py.support.errors import ShapeError
from darknet_py.support.spelling import suggestion


def lower(cfg: Cfg, conventions: Conventions) -> Network:
    """Run each section's definition. Raises `CfgError` with the line at fault, and allocates no weights."""
    dialect = dialect_named(conventions.dialect)
    if dialect.is_port:
        cfg = replace(parse_cfg(cfg.text, cfg.path, last_key_wins=True), attachments=cfg.attachments)
    notes = list(cfg.notes)
    net = KeyReader(cfg.path, cfg.sections[0], notes)
    image, letterbox = _read_net(net)
    if len(cfg.sections) == 1:
        raise net.error("is followed by no layers")

    layers: list[Layer] = []
    known = {image}
    stored_bytes = output_bytes = 0
    for _ in cfg.sections[1:]:
        builder = Builder(cfg, image, layers, conventions, dialect, notes)
        layer = _build(builder, known)
        layers.append(layer)
        known.update(layer.values)
        stored_bytes += 4 * sum(prod(array.dims) for array in layer.stored)
        output_bytes += 4 * prod(layer.output.shape)
        for total, limit, what in (
            (stored_bytes, limits.STORED_BYTES, "bytes of weights"),
            (output_bytes, limits.ALL_OUTPUTS_BYTES, "bytes of layer outputs"),
            (len(known), limits.OPS, "operations"),
        ):
            if total > limit:
                raise builder.error(f"takes the network past the limit of {limit:,} {what}")
    return Network(cfg, conventions, image, tuple(layers), letterbox or dialect.is_port, tuple(notes), dialect.border)


def _read_net(net: KeyReader) -> tuple[Value, bool]:
    if net.section.kind not in ("net", "network"):
        raise net.error("cannot come first; a cfg starts with [net]")
    _check_spelling(net, ("net", "network"))
    height, width = (net.integer(key, 0, low=0, high=limits.INPUT_SIDE) for key in ("height", "width"))
    channels, inputs = net.integer("channels", 0, low=0), net.integer("inputs", 0, low=0)
    letterbox = net.flag("letter_box")
    keys.report_unread(net, "net", keys.NET)
    if not (channels * height * width or inputs):
        raise net.error("needs width=, height= and channels=, or inputs= if it takes no image")
    try:
        shape = check_size((1, channels, height, width) if channels * height * width else (1, inputs, 1, 1))
    except ShapeError as error:
        raise net.error(f"is too large: {error}") from None
    return placeholder(shape), letterbox


def _build(builder: Builder, known: set[Value]) -> Layer:
    name = builder.section.kind
    if name in ("net", "network"):
        raise builder.error("can only be the first section")
    kinds = builder.dialect.kinds
    if name not in kinds and (owners := [dialect.name for dialect in DIALECTS if name in dialect.sections]):
        raise builder.error(f"is not a section of {builder.dialect.name}. If it is {owners[0]}'s, set that dialect")
    if name not in kinds:
        raise builder.error(
            f"is not a section of Darknet; one from another fork needs dn.register_section. {suggestion(name, kinds)}"
        )
    kind = kinds[name]
    _check_spelling(builder, kind.spellings)
    try:
        output = kind.define(builder)
        values = walk([output, *(value for pair in builder.states for value in pair)], known)
        for value in values:
            check_size(value.shape)
            value.layer = builder.index
    except ShapeError as error:
        raise builder.error(f"cannot be built: {error}") from None
    keys.report_unread(builder, kind.spellings[0], kind.inert | keys.ANY_LAYER)
    if any(array.fill is None and array.rows < array.dims[0] for array in builder.stored):
        builder.warn("is not wholly in the weights file, so it keeps random weights")
    if builder.head and any(layer.head and layer.head.classes != builder.head.classes for layer in builder.earlier):
        builder.warn(f"has classes={builder.head.classes}, unlike an earlier head", "classes")
    return Layer(
        builder.index,
        kind.spellings[0],
        builder.section.line,
        tuple(values),
        output,
        tuple(builder.stored),
        tuple(builder.states),
        builder.head,
        builder.head_input,
        builder.tree,
    )


def _check_spelling(options: KeyReader, spellings: tuple[str, ...]) -> None:
    if options.section.header not in (f"[{spelling}]" for spelling in spellings):
        options.warn(f"Darknet would know this section only as [{spellings[0]}], with nothing after it")
