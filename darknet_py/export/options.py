"""What an export is asked for, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from darknet_py.model.names import Names
from darknet_py.support.defaults import NMS, THRESHOLD
from darknet_py.support.errors import DarknetError
from darknet_py.support.files import StrPath


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    """All but `names` are for ONNX. TFLite and ncnn take `size`, `letterbox`, `precision` and `calibration`.

    `size`, as (width, height), and `batch` fix those dimensions. `raw` leaves out the decoding. `end_to_end` takes a
    uint8 picture and gives its detections, found with `threshold`, `nms` and `letterbox`. `precision` is fp32, fp16
    or int8. `calibration` is a folder of typical pictures; int8 needs it, and any lossy export reports on it.
    """

    names: Names | None = None
    size: tuple[int, int] | None = None
    batch: int | None = None
    raw: bool = False
    end_to_end: bool = False
    threshold: float = THRESHOLD
    nms: float = NMS
    letterbox: bool | None = None
    precision: str = "fp32"
    calibration: StrPath | None = None


@dataclass(frozen=True)
class Report:
    """`difference` is the largest between the written model and the ModuleList, relative to the outputs' size.

    For a lossy export, `summary` says what became of the results on the calibration pictures.
    """

    files: list[Path]
    difference: float
    summary: str | None = None


def check_precision(options: ExportOptions, precisions: Sequence[str], target: str) -> None:
    if options.precision not in precisions:
        raise DarknetError(f"for {target}, precision is one of {', '.join(precisions)}, not {options.precision}")
    if options.calibration is not None and options.precision == "fp32":
        raise DarknetError("calibration is for precision int8, and for the report of fp16")
    if options.calibration is not None and not Path(options.calibration).is_dir():
        raise DarknetError(f"calibration is a folder of pictures, and {options.calibration} is not a folder")
    if options.calibration is None and options.precision == "int8":
        raise DarknetError("int8 needs calibration, a folder of pictures like those that the model will see")
