"""What the exporter needs to know about a format."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from darknet_py.export.comparison import Written, compare_outputs
from darknet_py.export.options import ExportOptions
from darknet_py.model import Model
from darknet_py.support.errors import DarknetError
from darknet_py.support.writing import FileKind


def takes_only_names(model: Model, options: ExportOptions) -> None:
    if replace(options, names=None) != ExportOptions():
        raise DarknetError("every option but the names is for ONNX, TFLite and ncnn")


@dataclass(frozen=True, kw_only=True)
class Target:
    # What an existing file at the output's path must be, to be replaced.
    kind: FileKind
    # Raises if the format cannot hold this model with these options.
    validate: Callable[[Model, ExportOptions], None] = takes_only_names
    # Writes the path, and any files that go beside it, in an empty folder.
    write: Callable[[Model, Path, ExportOptions], None]
    # How the format's own runtime runs what was written.
    open: Callable[[Model, Path, ExportOptions], Written]
    # Returns the largest difference from the ModuleList, and raises if that is too large.
    check: Callable[[Model, Written, ExportOptions], float] = compare_outputs
    # The suffixes of files that only some models have. One from an earlier export would be taken for this model's.
    optional_suffixes: tuple[str, ...] = ()
