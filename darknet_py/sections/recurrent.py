"""Sections with a memory. Each call is one time step.

Blocks are made in the order of the weights file, which differs between the forks. In their names, `u` reads
the input, `w` the state and `v` the cell.
"""

from collections.abc import Callable

from darknet_py.graph import Value, apply, concat, ops
from darknet_py.sections.activations import ACTIVATIONS
from darknet_py.sections.builder import Builder
from darknet_py.sections.convolution import Dense, convolve, geometry, kernel_shape, store_bias_and_statistics
from darknet_py.sections.registry import register_section
from darknet_py.support import limits

Block = Callable[[Value], Value]


@register_section("rnn")
def rnn(layer: Builder) -> Value:
    x, outputs = layer.input.flatten(), layer.integer("output", 1)
    hidden, activation = layer.integer("hidden", outputs), layer.activation("logistic")
    own = (activation, ACTIVATIONS["logistic"], ACTIVATIONS["loggy"])[layer.integer("logistic", 0, low=0, high=2)]
    read = _activated(Dense(layer, "input_", x.channels, hidden), activation)
    recur = _activated(Dense(layer, "self_", hidden, hidden), own)
    write = _activated(Dense(layer, "output_", hidden, outputs), activation)
    return write(_simple_step(layer, read(x), recur))


@register_section("crnn")
def crnn(layer: Builder) -> Value:
    x, activation = layer.input, layer.activation("logistic")
    if "output_filters" in layer or "hidden_filters" in layer:
        outputs, hidden = layer.integer("output_filters", 1), layer.integer("hidden_filters", 1)
        window = ops.Conv(padding=1), 3
    else:
        outputs, hidden = layer.integer("output", 1), layer.integer("hidden", 1)
        window = geometry(layer, default_size=3)
    read = _convolution(layer, "input_", x.channels, hidden, window, activation)
    recur = _convolution(layer, "self_", hidden, hidden, window, activation)
    write = _convolution(layer, "output_", hidden, outputs, window, activation)
    return write(_simple_step(layer, read(x), recur))


@register_section("gru")
def gru(layer: Builder) -> Value:
    x, outputs = layer.input.flatten(), layer.integer("output", 1)
    blocks = _dense_gates(layer, x, outputs, layer.dialect.gru_order)
    h = layer.recall("hidden", outputs, x)
    z, r = ((blocks[f"u{gate}"](x) + blocks[f"w{gate}"](h)).sigmoid() for gate in "zr")
    candidate = blocks["uh"](x) + blocks["wh"](r * h)
    uses_tanh = layer.flag("tanh") and layer.dialect.gru_reads_tanh
    y = z * h + (1 - z) * (candidate.tanh() if uses_tanh else candidate.sigmoid())
    layer.remember(h, y)
    return y


@register_section("lstm")
def lstm(layer: Builder) -> Value:
    x, outputs = layer.input.flatten(), layer.integer("output", 1)
    blocks = _dense_gates(layer, x, outputs, layer.dialect.lstm_order)
    h, c = layer.recall("hidden", outputs, x), layer.recall("cell", outputs, x)
    gates = {gate: blocks[f"u{gate}"](x) + blocks[f"w{gate}"](h) for gate in "figo"}
    y, cell = _lstm_step(gates, c, Value.tanh, peepholes={})
    layer.remember(h, y)
    layer.remember(c, cell)
    return y


@register_section("conv_lstm", inert="time_normalizer")
def conv_lstm(layer: Builder) -> Value:
    x, outputs = layer.input, layer.integer("output", 1)
    bottleneck, shortcut = layer.flag("bottleneck"), layer.flag("shortcut")
    window, activation = geometry(layer, default_size=3), layer.activation()
    squash = _activated(lambda value: value, layer.activation("tanh", key="lstm_activation"))
    if bottleneck and (x.channels != outputs or (shortcut and outputs % 2)):
        raise layer.error(f"bottleneck=1 needs output={x.channels}, like its input, and even with shortcut=1")

    def blocks(kind: str, gates: str, channels: int) -> dict[str, Block]:
        return {g: _convolution(layer, f"{kind}{g}_", channels, outputs, window, activation) for g in gates}

    v = blocks("v", "fio" if layer.flag("peephole") else "", outputs)
    w = blocks("w", "f", 2 * outputs) if bottleneck else blocks("w", "figo", outputs)
    u = blocks("u", "figo", x.channels)
    h, c = layer.recall("hidden", outputs, x), layer.recall("cell", outputs, x)
    if bottleneck:
        x = squash(w["f"](concat([h, x])))
    gates = {gate: u[gate](x) if bottleneck else u[gate](x) + w[gate](h) for gate in "figo"}
    y, cell = _lstm_step(gates, c, squash, v)
    bound = layer.integer("state_constrain", 32, low=0)
    layer.remember(h, y)
    layer.remember(c, cell.clamp(-bound, bound) if bound else cell)
    if bottleneck and shortcut:
        return y + apply(ops.Pad(channels=(0, outputs // 2)), x.slice(0, outputs // 2))
    return y


@register_section("history")
def history(layer: Builder) -> Value:
    # Darknet's history reaches back only within one call's time steps, and inference has one step a call.
    x, steps = layer.input, layer.integer("history_size", 4, high=limits.LIST_ITEMS)
    return apply(ops.Pad(channels=(0, x.channels * (steps - 1))), x)


def _simple_step(layer: Builder, read: Value, recur: Block) -> Value:
    previous = layer.recall("hidden", read.channels, read)
    h = apply(ops.Residual(), read, recur(previous))
    if layer.flag("shortcut"):
        h = h + previous
    layer.remember(previous, h)
    return h


def _lstm_step(gates: dict[str, Value], c: Value, squash: Block, peepholes: dict[str, Block]) -> tuple[Value, Value]:
    """The new output and cell."""

    def gate(name: str, cell: Value) -> Value:
        return (gates[name] + peepholes[name](cell) if peepholes else gates[name]).sigmoid()

    cell = gate("f", c) * c + gate("i", c) * squash(gates["g"])
    return gate("o", cell) * squash(cell), cell


def _dense_gates(layer: Builder, x: Value, outputs: int, order: str) -> dict[str, Block]:
    return {
        name: Dense(layer, f"{name}_", x.channels if name[0] == "u" else outputs, outputs) for name in order.split()
    }


def _convolution(
    layer: Builder, prefix: str, channels: int, filters: int, window: tuple[ops.Conv, int], activation: ops.Activation
) -> Block:
    op, size = window
    shape = kernel_shape(layer, channels, filters, size, op)
    after = store_bias_and_statistics(layer, prefix, "conv", filters, layer.flag("batch_normalize"))
    weight = layer.store(f"{prefix}conv.weight", shape)
    return _activated(lambda x: convolve(layer, op, x, weight, after, prefix, xnor=layer.flag("xnor")), activation)


def _activated(block: Block, activation: ops.Activation) -> Block:
    return lambda x: apply(activation, block(x), name="activation")
