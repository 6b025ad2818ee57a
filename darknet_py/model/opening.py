"""From a cfg and weights, a known name or a bundle to a `Model`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from darknet_py import zoo
from darknet_py.cfg import Cfg, Note, edited, read_cfg
from darknet_py.heads import Yolo
from darknet_py.model.dialect_choice import choose_dialect
from darknet_py.network import Conventions, Network
from darknet_py.sections import lower
from darknet_py.sections.dialects import ALEXEYAB, DIALECTS, dialect_named
from darknet_py.support.arrays import Array
from darknet_py.support.errors import CfgError, DarknetError, WeightsError, warn
from darknet_py.support.files import StrPath
from darknet_py.weights import Header, diagnosis
from darknet_py.weights.bundle import is_bundle, read_bundle
from darknet_py.weights.checkpoint import Checkpoint, is_checkpoint
from darknet_py.weights.file import LazyArrays, WeightsFile, read_arrays

EXPORT_SUFFIXES = (".onnx", ".tflite", ".param")


@dataclass(frozen=True)
class Model:
    """`weights_path` is where the arrays came from, if from a file, and `names` are those that came with them."""

    network: Network
    arrays: Mapping[str, Array]
    header: Header
    weights_path: Path | None = None
    names: tuple[str, ...] | None = None
    dialect_reason: str = "it was stored with the model"


def open_model(
    cfg: StrPath, weights: StrPath | None = None, *, dialect: str | None = None, partial: bool = False, seed: int = 0
) -> Model:
    """Read a cfg, a known model's name or a bundle, and check the weights' size. Values are read and checked on use."""
    if Path(cfg).suffix.lower() in EXPORT_SUFFIXES:
        raise DarknetError(f"{cfg} is an export, which can only be run and scored; this needs its cfg and weights")
    if is_bundle(cfg):
        if weights is not None or dialect is not None:
            raise DarknetError(f"{cfg} holds its own weights and dialect")
        return Model(*read_bundle(Path(cfg)))
    cfg, weights = zoo.resolve(cfg, weights)
    parsed = read_cfg(cfg)
    return assemble(parsed, open_weights(weights), dialect, partial, seed)


def open_weights(path: StrPath | None) -> WeightsFile | Checkpoint | None:
    """By its content, whatever its name."""
    if path is None:
        return None
    return Checkpoint(path) if is_checkpoint(path) else WeightsFile(path)


def assemble(
    cfg: Cfg, file: WeightsFile | Checkpoint | None, dialect: str | None = None, partial: bool = False, seed: int = 0
) -> Model:
    guess = choose_dialect(cfg, file, dialect)
    if guess.others and file:
        warn(f"{file.path}: the dialect {guess.dialect} is assumed, as {guess.reason}. It could be {guess.others}")
    conventions = Conventions(guess.dialect, dialect_named(guess.dialect).batchnorm_has_bias)
    header = Header.fresh(guess.dialect)
    if isinstance(file, Checkpoint):
        network, arrays = _fit_checkpoint(cfg, conventions, file)
    else:
        if file is None:
            network = lower(cfg, conventions)
        else:
            network, header = _fit(cfg, conventions, file, partial)
            _check_weights_file(network, file, is_dialect_known=bool(dialect or file.header.dialect))
        arrays = read_arrays(network, header, file, seed)
    _report(cfg.path, network.notes)
    return Model(network, arrays, header, file.path if file else None, dialect_reason=guess.reason)


def _readings(cfg: Cfg, conventions: Conventions) -> list[Network]:
    """Each network that the cfg may stand for, the likeliest first. The weights decide between them."""
    choices = [conventions]
    if any(section.kind == "batchnorm" for section in cfg.sections):
        choices += [replace(each, batchnorm_has_bias=not each.batchnorm_has_bias) for each in choices]
    if any("group" in section.options for section in cfg.sections):
        choices += [replace(each, group_means_groups=False) for each in choices]
    networks, errors = [], []
    for each in choices:
        try:
            networks.append(lower(cfg, each))
        except CfgError as error:
            errors.append(error)
    if not networks:
        raise errors[0]
    return networks


def _fit(cfg: Cfg, conventions: Conventions, file: WeightsFile, partial: bool) -> tuple[Network, Header]:
    """Try both header lengths with each reading of the cfg, and return those with which the file's size fits."""
    is_alexeyabs = file.header.dialect == ALEXEYAB.name
    networks = _readings(
        cfg, replace(conventions, transposed_matrices=file.header.transposed, written_by_alexeyab=is_alexeyabs)
    )
    for header in filter(None, (file.header, file.other_header)):
        floats = file.floats_after(header)
        for network in networks:
            if floats == network.floats_in_file or (partial and diagnosis.whole_layers(network, floats)):
                if header is not file.header:
                    _check_header_length(file.path, header, conventions.dialect)
                return network, header
    raise WeightsError(diagnosis.explain(networks[0], file))


def _check_header_length(path: Path, header: Header, dialect: str) -> None:
    """For a header whose length does not fit its version. Some ports always write such a one."""
    ports = [port.name for port in DIALECTS if port.is_port and port.header_version == header.version]
    if dialect not in ports:
        hint = f". If it is from {' or '.join(ports)}, set that dialect" if ports else ""
        warn(f"{path}: its header has {len(bytes(header))} bytes, which is wrong for its version{hint}")


def _check_weights_file(network: Network, file: WeightsFile, is_dialect_known: bool) -> None:
    if not is_dialect_known and any(layer.kind in ("gru", "lstm") for layer in network.layers):
        warn(
            f"{file.path}: too old to tell the order of its gates; {network.dialect}'s is assumed, "
            "unless you set the dialect"
        )
    if advice := zoo.mask_advice(network, file.path):
        warn(advice)
    if dialect_named(network.dialect).is_port:
        for layer in network.layers:
            if layer.stored and not layer.floats_in_file:
                raise WeightsError(f"{file.path}: that port's .weights files lack the array of {layer}; give its .pt")


def _fit_checkpoint(cfg: Cfg, conventions: Conventions, checkpoint: Checkpoint) -> tuple[Network, LazyArrays]:
    network = _readings(cfg, conventions)[0]
    edits: dict[tuple[int, str], str] = {}
    for layer in network.layers:
        saved = checkpoint.anchors(layer.index)
        if saved is not None and isinstance(head := layer.head, Yolo) and len(saved) == len(head.mask):
            anchors = np.array(head.all_anchors)
            anchors[list(head.mask)] = saved
            if not np.allclose(anchors, head.all_anchors):
                edits[layer.index, "anchors"] = ",".join(f"{side:g}" for side in anchors.ravel())
    if edits:
        warn(f"{checkpoint.path} has other anchors than {cfg.path}; as in its port, the checkpoint's are used")
        network = lower(edited(network.cfg, edits), network.conventions)
    return network, checkpoint.arrays(network)


def _report(path: Path, notes: Iterable[Note]) -> None:
    lines: dict[str, list[int]] = {}
    for note in dict.fromkeys(notes):
        lines.setdefault(note.message, []).append(note.line)
    for message, (first, *others) in lines.items():
        warn(f"{path}:{first}: {message}" + (f" ({len(others)} more like it)" if others else ""))
