"""Why a weights file does not have the size that its cfg needs."""

from collections.abc import Iterator
from itertools import accumulate
from math import prod

from darknet_py import zoo
from darknet_py.network import Layer, Network
from darknet_py.weights.file import WeightsFile


def whole_layers(network: Network, floats: float) -> int | None:
    """How many layers a file of `floats` values holds, if it ends between two of them."""
    totals = accumulate(layer.floats_in_file for layer in network.layers)
    return max((count for count, total in enumerate(totals, start=1) if 0 < total == floats), default=None)


def explain(network: Network, file: WeightsFile) -> str:
    floats = file.floats_after(file.header)
    needed = len(bytes(file.header)) + 4 * network.floats_in_file
    sizes = f"{file.path} has {file.size:,} bytes, but {network.cfg.path} needs {needed:,}"
    if file.size > needed:
        where, otherwise = f"{file.size - needed:,} are left over", "Do they belong to another cfg?"
    else:
        totals = accumulate(layer.floats_in_file for layer in network.layers)
        last = next(layer for layer, total in zip(network.layers, totals, strict=True) if total > floats)
        where, otherwise = f"it runs out in {last}", "Was the download cut short, or do they belong to another cfg?"
    return f"{sizes}; {where}. {' '.join(_causes(network, file, floats)) or otherwise}"


def _causes(network: Network, file: WeightsFile, floats: float) -> Iterator[str]:
    surplus = floats - network.floats_in_file
    if count := whole_layers(network, floats):
        yield (
            f"It is a backbone, with just the first {count} layers, and cannot predict anything until it is trained; "
            "dn.load(cfg, weights, partial=True) reads it."
        )
    if classes := fitting_classes(network, floats):
        yield _class_advice(network, classes)
    first = network.layers[0]
    if first.kind == "convolutional" and first.stored:
        channels = network.input.channels + surplus * network.input.channels / prod(first.stored[-1].dims)
        if channels in (1, 3, 4):
            yield f"These weights fit channels={channels:.0f}."
    if known := zoo.with_size(file.size):
        yield f"That is the size of the official {known.file_name}."


def fitting_classes(network: Network, floats: float) -> int | None:
    """The other class count that would need `floats` values, which grow in step with it."""
    per_class = sum(layer.floats_in_file / layer.output.channels * outputs for layer, outputs in _feeders(network))
    more = (floats - network.floats_in_file) / per_class if per_class else 0.0
    return network.classes + int(more) if more and more.is_integer() and network.classes + more > 0 else None


def _feeders(network: Network) -> list[tuple[Layer, int]]:
    """The layers that score classes, each with its number of outputs for one."""
    return [(layer, end.head.inputs_per_class if end.head else 1) for layer, end in network.class_layers]


def _class_advice(network: Network, classes: int) -> str:
    settings = dict.fromkeys(
        f"{'output' if layer.kind == 'connected' else 'filters'}="
        f"{layer.output.channels + (classes - network.classes) * outputs}"
        for layer, outputs in _feeders(network)
    )
    lines = ", ".join(str(layer.line) for layer, _ in _feeders(network))
    return f"These weights fit classes={classes}, {', '.join(settings)} (line {lines})."
