"""The model that training starts from: fresh, a backbone, or full weights, perhaps for other classes."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from darknet_py import zoo
from darknet_py.cfg import Cfg, read_cfg
from darknet_py.datasets.classes import match_classes
from darknet_py.heads import Region, Yolo
from darknet_py.model import Model, assemble, open_model
from darknet_py.model.dialect_choice import choose_dialect
from darknet_py.model.names import Names, as_list, known_names
from darknet_py.model.opening import open_weights
from darknet_py.model.surgery import UNTRAINED_BIAS, with_class_count, with_classes, with_net_keys
from darknet_py.model.to_darknet import check_weights_file_is_enough, to_darknet_if_exact
from darknet_py.pictures.resize import Size
from darknet_py.sections import lower
from darknet_py.sections.dialects import dialect_named
from darknet_py.support.errors import DarknetError, DarknetWarning, WeightsError
from darknet_py.support.files import StrPath
from darknet_py.train.splits import Splits
from darknet_py.weights import Header, diagnosis
from darknet_py.weights.bundle import is_bundle
from darknet_py.weights.checkpoint import Checkpoint
from darknet_py.weights.file import WeightsFile


def starting_model(
    cfg: StrPath,
    weights: StrPath | None,
    names: Names | None,
    splits: Splits,
    dialect: str | None,
    seed: int,
    say: Callable[[str], None],
) -> Model:
    """With its arrays in memory. Its header counts no pictures as seen, unless every layer comes from the file."""
    if is_bundle(cfg):
        model = open_model(cfg, weights, dialect=dialect)
        return _named(replace(model, arrays=dict(model.arrays)), names or _data_names(model, splits, False))
    is_known = zoo.packaged_cfg(cfg) is not None
    cfg, weights = zoo.resolve(cfg, weights)
    parsed, file = read_cfg(cfg), open_weights(weights)
    guess = choose_dialect(parsed, file, dialect)
    if dialect_named(guess.dialect).is_port:
        say(f"The dialect is {guess.dialect}, because {guess.reason}.")
    model = assemble(parsed, None, guess.dialect, seed=seed)
    given, names = names, names or _data_names(model, splits, is_known)
    count = model.network.classes if names is None else len(as_list(names))
    # A classifier may be given a longer list than it needs.
    if count != model.network.classes and (model.network.heads or (is_known and given is None)):
        if not is_known:
            raise DarknetError(
                f"{given or 'the data'} has {count} names, but {cfg} has {model.network.classes} classes; "
                "`darknet-py reclass` writes a cfg for them"
            )
        parsed = with_class_count(model.network, count).cfg

    with warnings.catch_warnings(action="ignore", category=DarknetWarning):  # The cfg's have been given above.
        model, fresh = _with_weights(parsed, file, dialect, guess.dialect, seed, say)
    arrays = dict(model.arrays)
    for layer, end in model.network.class_layers:
        if layer.index in fresh and isinstance(end.head, Yolo | Region):
            # From Darknet's biases of 0, the first hundreds of iterations only learn that most cells are empty.
            bias = next(arrays[stored.key] for stored in layer.stored if stored.key.endswith("bias"))
            bias.reshape(-1, end.head.entries)[:, end.head.coords] = UNTRAINED_BIAS
    header = replace(model.header, seen=0 if fresh else model.header.seen)
    model = replace(model, arrays=arrays, header=header)
    return replace(model, names=known_names(model, names)) if fresh or given else _named(model, names)


def _data_names(model: Model, splits: Splits, can_change: bool) -> list[str] | None:
    """None if the model keeps its own: the data has none, or has only some of the classes of the user's model."""
    own = None if can_change else _own_names(model)
    names = splits.class_names(model, has_names=own is not None)
    if own and names and len(names) != len(own):
        with suppress(DarknetError):
            match_classes(names, set(range(len(names))), own, is_ordered=False, origin="")
            return None
    return names


def _own_names(model: Model) -> tuple[str, ...] | None:
    with suppress(DarknetError):  # Names that are about to be replaced need not fit.
        return known_names(model)
    return None


def _named(model: Model, names: Names | None) -> Model:
    """A class that the weights know by its name keeps them, wherever it now stands in the list."""
    new, old = known_names(model, names), _own_names(model)
    if new and old and any(name in old and old[n] != name for n, name in enumerate(new)):
        return replace(with_classes(model, new), header=model.header)
    return replace(model, names=new)


def as_trained(model: Model, size: Size | None) -> Model:
    """At the size to train at, and with today's header and layout, whatever the file that it came from had."""
    model = to_darknet_if_exact(model)  # A port's run is then saved as files that Darknet reads rightly.
    network = model.network
    check_weights_file_is_enough(network)
    if size:
        network.shapes(size)
        network = with_net_keys(network, width=size[0], height=size[1])
    network = lower(network.cfg, replace(network.conventions, transposed_matrices=False))
    return replace(model, network=network, header=Header.fresh(network.dialect), weights_path=None)


def _with_weights(
    cfg: Cfg,
    file: WeightsFile | Checkpoint | None,
    dialect: str | None,
    chosen: str,
    seed: int,
    say: Callable[[str], None],
) -> tuple[Model, set[int]]:
    """The model, and the layers of it that start fresh. `dialect` is the user's, and `chosen` the one in use."""
    blank = assemble(cfg, None, chosen, seed=seed)
    network = blank.network
    if file is None:
        say("Starting from scratch.")
        return blank, set(range(len(network.layers)))
    floats = file.floats if isinstance(file, Checkpoint) else file.floats_after(file.header)
    try:
        model = assemble(cfg, file, dialect, partial=True, seed=seed)
    except WeightsError:
        classes = diagnosis.fitting_classes(network, floats)
        if classes is None:
            raise
        source = assemble(with_class_count(network, classes).cfg, file, dialect, seed=seed)
        heads = {layer.index for layer, _ in network.class_layers}
        say(f"{file.path} is for {classes} classes, not {network.classes}: loaded everything but the heads.")
        arrays = {key: (blank if int(key.partition(".")[0]) in heads else source).arrays[key] for key in blank.arrays}
        return replace(blank, arrays=arrays), heads
    loaded = (isinstance(file, WeightsFile) and diagnosis.whole_layers(network, floats)) or len(network.layers)
    say(f"Starting from {file.path}" + (f", a backbone of {loaded} layers." if loaded < len(network.layers) else "."))
    return model, set(range(loaded, len(network.layers)))
