"""Write an export, run what was written beside the ModuleList, and keep it only if they agree."""

import filecmp
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from darknet_py.export.calibration import what_was_kept
from darknet_py.export.formats import TARGETS
from darknet_py.export.options import ExportOptions, Report
from darknet_py.model import Model
from darknet_py.model.exported import facts_of
from darknet_py.model.names import known_names
from darknet_py.support.errors import DarknetError
from darknet_py.support.files import StrPath, read_lines, reporting
from darknet_py.support.writing import (
    check_derived,
    check_named,
    remove_ours,
    replacing,
)
from darknet_py.weights.bundle import is_bundle, same_model


def export(model: Model, path: StrPath, options: ExportOptions) -> Report:
    """The format follows from the suffix of `path`."""
    path = Path(path)
    if path.suffix not in TARGETS:
        raise DarknetError(f"{path}: the output must end in one of {', '.join(TARGETS)}")
    target = TARGETS[path.suffix]
    target.validate(model, options)
    names_file = options.names if isinstance(options.names, str | Path) else None
    model = replace(model, names=known_names(model, options.names))
    inputs: list[StrPath | None] = [model.network.cfg.path, model.weights_path, names_file]
    check_named(path, target.kind, inputs)
    with reporting(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=path.parent) as folder:
            draft = Path(folder, path.name)
            target.write(model, draft, options)
            files = {file: path.with_name(file.name) for file in sorted(draft.parent.iterdir())}
            companions = {file: final for file, final in files.items() if file != draft and not _same(file, final)}
            _check_companions(list(companions.values()), path, inputs)
            largest = target.check(model, target.open(model, draft, options), options)
            summary = _summary(model, draft, options)
            if path.exists():
                remove_ours(set(map(path.with_suffix, target.optional_suffixes)) - set(files.values()))
            for file, final in {**companions, draft: path}.items():
                with replacing(final, sync=True) as scratch:
                    shutil.move(file, scratch)
    return Report(list(files.values()), largest, summary)


def _summary(model: Model, path: Path, options: ExportOptions) -> str | None:
    if options.calibration is None or options.raw or facts_of(model, model.network.size, None)["obstacle"]:
        return None
    return what_was_kept(model, path, options)


def _same(a: Path, b: Path) -> bool:
    if not b.is_file():
        return False
    if is_bundle(a):
        return same_model(a, b)
    return read_lines(a) == read_lines(b) if a.suffix == ".names" else filecmp.cmp(a, b, shallow=False)


def _check_companions(companions: list[Path], path: Path, inputs: list[StrPath | None]) -> None:
    """Where `path` is new, even a file of ours that is in the way belongs to another model."""
    if not path.exists() and (taken := next(filter(Path.exists, companions), None)):
        raise DarknetError(f"{path} goes with a new {taken}, but that exists; move it, or choose another name")
    check_derived(companions, inputs)
