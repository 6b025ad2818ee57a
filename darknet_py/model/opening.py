"""From a cfg and weights, a known name or a bundle to a `Model`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from darknet_py import zoo
from darknet_py.cfg import Cfg, Note, read_cfg
from darknet_py.network import Conventions, Network
from darknet_py.sections import lower
from darknet_py.sections.dialects import ALEXEYAB, PJREDDIE, dialect_named
from darknet_py.sections.keys import needs_alexeyab
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError, WeightsError, warn
from darknet_py.support.files import StrPath
from darknet_py.weights import Header, diagnosis
from darknet_py.weights.bundle import is_bundle, read_bundle
from darknet_py.weights.file import WeightsFile, read_arrays


@dataclass(frozen=True)
class Model:
    """`weights_path` is where the arrays came from, if from a file, and `names` are those that came with them."""

    network: Network
    arrays: Mapping[str, Array]
    header: Header
    weights_path: Path | None = None
    names: tuple[str, ...] | None = None


def open_model(
    cfg: StrPath, weights: StrPath | None = None, *, dialect: str | None = None, partial: bool = False, seed: int = 0
) -> Model:
    """Read a cfg, a known model's name or a bundle, and check the weights' size. Values are read and checked on use."""
    if is_bundle(cfg):
        if weights is not None or dialect is not None:
            raise DarknetError(f"{cfg} holds its own weights and dialect")
        return Model(*read_bundle(Path(cfg)))
    cfg, weights = zoo.resolve(cfg, weights)
    parsed = read_cfg(cfg)
    return assemble(parsed, None if weights is None else WeightsFile(weights), dialect, partial, seed)


def assemble(
    cfg: Cfg, file: WeightsFile | None, dialect: str | None = None, partial: bool = False, seed: int = 0
) -> Model:
    written_by = file.header.dialect if file else None
    fork = dialect_named(dialect or written_by or (ALEXEYAB if needs_alexeyab(cfg) else PJREDDIE).name)
    conventions = Conventions(
        fork.name,
        batchnorm_has_bias=fork.batchnorm_has_bias,
        transposed_matrices=file is not None and file.header.transposed,
        written_by_alexeyab=written_by == ALEXEYAB.name,
    )
    if file is None:
        network, header = lower(cfg, conventions), Header.fresh(fork.name)
    else:
        network, header = _fit(cfg, conventions, file, partial)
        if not (dialect or written_by) and any(layer.kind in ("gru", "lstm") for layer in network.layers):
            warn(
                f"{file.path}: too old to tell the order of its gates; {fork.name}'s is assumed, "
                "unless you set the dialect"
            )
        if advice := zoo.mask_advice(network, file.path):
            warn(advice)
    _report(cfg.path, network.notes)
    return Model(network, read_arrays(network, header, file, seed), header, file.path if file else None)


def _fit(cfg: Cfg, conventions: Conventions, file: WeightsFile, partial: bool) -> tuple[Network, Header]:
    """Try both header lengths and both layouts of [batchnorm], and return those with which the file's size fits."""
    networks = [lower(cfg, conventions)]
    if any(layer.kind == "batchnorm" for layer in networks[0].layers):
        networks.append(lower(cfg, replace(conventions, batchnorm_has_bias=not conventions.batchnorm_has_bias)))
    for header in filter(None, (file.header, file.other_header)):
        floats = file.floats_after(header)
        for network in networks:
            if floats == network.floats_in_file or (partial and diagnosis.whole_layers(network, floats)):
                if header is not file.header:
                    warn(f"{file.path}: its header has {len(bytes(header))} bytes, which is wrong for its version")
                return network, header
    raise WeightsError(diagnosis.explain(networks[0], file))


def _report(path: Path, notes: Iterable[Note]) -> None:
    lines: dict[str, list[int]] = {}
    for note in dict.fromkeys(notes):
        lines.setdefault(note.message, []).append(note.line)
    for message, (first, *others) in lines.items():
        warn(f"{path}:{first}: {message}" + (f" ({len(others)} more like it)" if others else ""))
