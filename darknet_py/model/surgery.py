"""New models from parts of old ones."""

from dataclasses import replace

import numpy as np

from darknet_py.cfg import edited
from darknet_py.graph import ops
from darknet_py.model import Model
from darknet_py.model.names import Names, as_list, known_names
from darknet_py.model.to_darknet import check_weights_file_is_enough, to_darknet_if_exact
from darknet_py.network import Layer, Network
from darknet_py.sections import lower
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError
from darknet_py.support.files import StrPath
from darknet_py.support.writing import WEIGHTS, check_named
from darknet_py.weights.file import fresh_array, write_weights

# An output that is not trained yet should find nothing. Its logistic function starts near 0.01.
UNTRAINED_BIAS = -4.6


def write_partial(model: Model, path: StrPath, layers: int) -> None:
    """Write the weights of the first `layers` layers, as `darknet partial` does."""
    network = model.network
    if not 0 < layers <= len(network.layers):
        raise DarknetError(f"{network.cfg.path} has {len(network.layers)} layers, so N cannot be {layers}")
    check_weights_file_is_enough(network)
    check_named(path, WEIGHTS, [network.cfg.path, model.weights_path])
    stored = [array for layer in network.layers[:layers] for array in layer.stored]
    write_weights(path, replace(model.header, seen=0), stored, model.arrays)


def with_classes(model: Model, names: Names) -> Model:
    """The model with other classes. All weights stay but those that score a class which the model has no name for."""
    new_names, old_names = as_list(names), known_names(model) or ()
    model = to_darknet_if_exact(model)  # That also folds YOLOR's arrays, whose size follows the classes.
    new = with_class_count(model.network, len(new_names))
    old_class = [old_names.index(name) if name in old_names else -1 for name in new_names]
    return Model(
        new, _transplant(model, new, old_class), replace(model.header, seen=0), model.weights_path, tuple(new_names)
    )


def _transplant(model: Model, network: Network, old_class: list[int]) -> dict[str, Array]:
    """The model's arrays for `network`, whose class `c` is the model's `old_class[c]`, or new if that is -1."""
    arrays = dict(model.arrays)
    for (_, old_end), (layer, end) in zip(model.network.class_layers, network.class_layers, strict=True):
        rows = _old_rows(_class_of_outputs(old_end, model.network), _class_of_outputs(end, network), old_class)
        for stored in layer.stored:
            fresh = _new_rows(stored, end)
            arrays[stored.key] = np.where(
                (rows < 0).reshape(-1, *[1] * (fresh.ndim - 1)), fresh, arrays[stored.key][rows]
            )
    return arrays


def with_class_count(network: Network, classes: int) -> Network:
    """From the same cfg text, with just the numbers that depend on the classes changed."""
    if classes < 1 or not network.class_layers:
        raise DarknetError(f"{network.cfg.path} cannot have {classes} classes")
    edits: dict[tuple[int, str], int | None] = {}
    for layer, end in network.class_layers:
        if layer.kind not in ("convolutional", "connected") or end.tree or (end.head and end.head.tree):
            raise DarknetError(f"{network.cfg.path}: the classes of {end} cannot be changed")
        more = (classes - end.head.classes) * end.head.inputs_per_class if end.head else classes - network.classes
        edits[layer.index, "output" if layer.kind == "connected" else "filters"] = layer.output.channels + more
        if end.head:
            edits[end.index, "classes"], edits[end.index, "counters_per_class"] = classes, None
    return lower(edited(network.cfg, edits), network.conventions)


def with_net_keys(network: Network, **numbers: int) -> Network:
    return lower(edited(network.cfg, {(-1, key): number for key, number in numbers.items()}), network.conventions)


def _class_of_outputs(end: Layer, network: Network) -> Array:
    return end.head.class_of_inputs() if end.head else np.arange(network.classes)


def _old_rows(before: Array, after: Array, old_class: list[int]) -> Array:
    """For each new output, the old one that it continues, or -1."""
    rows = np.full(len(after), -1)
    rows[after < 0] = np.flatnonzero(before < 0)
    for new, old in enumerate(old_class):
        if old >= 0:
            rows[after == new] = np.flatnonzero(before == old)
    return rows


def _new_rows(stored: ops.Stored, end: Layer) -> Array:
    if stored.key.endswith("bias") and end.kind in ("yolo", "Gaussian_yolo"):
        return np.full(stored.dims, UNTRAINED_BIAS, np.float32)
    return fresh_array(stored, seed=0) * np.float32(0.01 if stored.fill is None else 1)
