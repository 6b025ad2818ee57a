"""What an export is asked for, and what it answers."""

from dataclasses import dataclass
from pathlib import Path

from darknet_py.model.names import Names
from darknet_py.support.defaults import NMS, THRESHOLD
from darknet_py.support.files import StrPath


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    """All but `names` are for ONNX.

    `size`, as (width, height), and `batch` fix those dimensions. `raw` leaves out the decoding. `end_to_end` takes a
    uint8 picture and gives its detections, found with `threshold`, `nms` and `letterbox`. `precision` is fp32, fp16
    or int8, for which `calibration` is a folder of typical pictures.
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
    """`difference` is the largest between the written model and the ModuleList, relative to the outputs' size."""

    files: list[Path]
    difference: float
