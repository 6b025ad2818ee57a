"""The one rule for writing, and files that appear whole or not at all.

A path that the user names may replace only a file of the same kind. A path that we derive may replace only what we
wrote. Neither may replace an input. Commands check their paths before they start to work.
"""

import os
import re
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from darknet_py.support.errors import DarknetError
from darknet_py.support.files import StrPath, reporting

# Comments in the pictures and videos that we save. Unlike a stamp, they survive a copy.
DRAWN, CROPPED = "drawn by darknet-py", "cut out by darknet-py"
_COMMENT_REACH, _KIND_REACH = 1 << 12, 1 << 20
_SECOND = 10**9


class FileKind(NamedTuple):
    """A file is of the kind if its beginning matches `start`, or if it has a `suffix` that nothing else uses."""

    name: str
    start: bytes
    suffix: str | None = None


CFG = FileKind("a Darknet cfg", rb"(?m).*^\W*\[\s*net(work)?\s*\]")
WEIGHTS = FileKind("Darknet weights", rb"([\0-\x09]\0\0\0){2}..\0\0", ".weights")
CHECKPOINT = FileKind("a training checkpoint", rb"PK\x03\x04.*optimiser")
COCO_RESULTS = FileKind("COCO's results", rb'\s*\[\s*(\]|\{(?=[^}]*"image_id")(?=[^}]*"score"))')
DARKNET_JSON = FileKind("Darknet's JSON output", rb'\s*\[\s*(\]|\{\s*"frame_id")')
# MP4 and QuickTime, AVI, Matroska, Flash, ASF, Ogg, MPEG's transport streams, MXF, Dahua's recorders, IVF and Y4M.
# Last come MPEG's program streams, and bare H.264 and H.265.
VIDEO = FileKind(
    "a video",
    rb"....(ftyp|moov|mdat|wide)|RIFF....AVI |\x1aE\xdf\xa3|FLV\x01|0&\xb2u|OggS|(G.{187}){2}G|(....G.{187}){3}"
    rb"|\x06\x0e\x2b\x34|DHAV|DKIF|YUV4MPEG2|\0{2,3}\x01[\xb0\xb3\xba\x06\x09\x27\x40\x46\x47\x67]",
)
PICTURE = FileKind("a picture", rb"\xff\xd8\xff|\x89PNG|GIF8|BM|II\*\0|MM\0\*|RIFF....WEBP|....ftypavi")
TABLE = FileKind("a table of detections", rb"(\xef\xbb\xbf)?source,frame,time,")
ONNX = FileKind("an ONNX model", rb"\x08.[\x12\x1a\x22\x28\x32\x3a]", ".onnx")
TFLITE = FileKind("a TFLite model", rb"....TFL3", ".tflite")
NCNN = FileKind("an ncnn model", rb"7767517")
NPZ = FileKind("an .npz file", rb"PK\x03\x04.{26}[^/]{1,99}?\.npy")
BUNDLE = FileKind("a model from `export`", rb'.{8}\{.*"darknet_py_format"')
PYTORCH_SOURCE = FileKind("source from `export`", rb'"""A network ported from Darknet')


def check_named(path: StrPath, kind: FileKind, inputs: Iterable[StrPath | None] = ()) -> None:
    """For a path that the user gave."""
    if _is_in_the_way(path, inputs) and Path(path).suffix != kind.suffix:
        with reporting(path), open(path, "rb") as file:
            if not re.match(kind.start, file.read(_KIND_REACH), re.DOTALL):
                raise DarknetError(f"{path} exists and is not {kind.name}, so it is kept; choose another output")


def check_derived(paths: Iterable[StrPath], inputs: Iterable[StrPath | None] = ()) -> None:
    """For paths whose names we made."""
    inputs = list(inputs)
    for path in paths:
        if _is_in_the_way(path, inputs) and not is_ours(path):
            raise DarknetError(
                f"{path} was not written by darknet-py, or has been changed since, so it is kept; "
                "move it, or choose another output"
            )


def is_ours(path: StrPath) -> bool:
    """Whether we wrote it. An edit, a new name or a plain copy makes a file the user's, unless it has our comment."""
    with suppress(OSError):
        status = os.stat(path)
        seconds, fraction = divmod(status.st_mtime_ns, _SECOND)
        if fraction == _stamp(Path(path).resolve().name, status.st_size, seconds):
            return True
    return comment_in(path) is not None


def comment_in(path: StrPath) -> str | None:
    """`DRAWN` or `CROPPED`. Pictures have it near their start, and MP4 near its end."""
    if not os.path.isfile(path):
        return None
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        content = file.read(_COMMENT_REACH)
        if content[4:8] == b"ftyp" and len(content) == _COMMENT_REACH:
            file.seek(-_COMMENT_REACH, os.SEEK_END)
            content += file.read()
        return next((comment for comment in (DRAWN, CROPPED) if comment.encode() in content), None)
    return None


def remove_ours(paths: Iterable[Path]) -> None:
    """For what an earlier run saved, and this one would not replace."""
    for path in filter(is_ours, paths):
        with reporting(path):
            path.unlink()


@contextmanager
def replacing(path: StrPath, sync: bool = False) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` if the block succeeds.

    With `sync`, a power cut leaves the old content or the new. That takes milliseconds, so it is for weights.
    """
    if _is_stream(path):
        with reporting(path):
            yield Path(path)
        return
    target = Path(path).resolve()
    scratch = target.with_name(f".{os.urandom(6).hex()}.part{target.suffix}")
    with reporting(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            if sync:
                with scratch.open("r+b") as file:
                    os.fsync(file)
            with suppress(OSError):  # Some file systems keep neither times nor permissions.
                _put_stamp(scratch, target.name)
                scratch.chmod(target.stat().st_mode)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)


def write_text(path: StrPath, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode("utf-8", "surrogateescape"))


def _is_in_the_way(path: StrPath, inputs: Iterable[StrPath | None]) -> bool:
    """Whether `path` has content to lose. It raises if nothing may be written there."""
    if not os.path.exists(path):
        folder = next(parent for parent in Path(path).absolute().parents if os.path.exists(parent))
        if not folder.is_dir():
            raise DarknetError(f"{path} cannot be written, since {folder} is not a folder")
        return False
    if os.path.isdir(path):
        raise DarknetError(f"{path} is a folder; choose another output")
    if _is_stream(path):
        return False
    if any(source is not None and os.path.exists(source) and os.path.samefile(path, source) for source in inputs):
        raise DarknetError(f"{path} is an input, and would be overwritten; choose another output")
    return os.path.getsize(path) > 0


def _is_stream(path: StrPath) -> bool:
    """A device or a pipe, such as /dev/null, is written to and must stay."""
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


# Labels and weights have no room for a comment, and a list of our files would litter the user's folders. So we stamp
# a file in its modification time: the fraction of a second is a checksum of its name, its size and the whole seconds.


def _stamp(name: str, size: int, seconds: int) -> int:
    """In nanoseconds. Windows keeps hundreds of them."""
    return (zlib.crc32(os.fsencode(f"{name} {size} {seconds}")) % (_SECOND // 100 - 1) + 1) * 100


def _put_stamp(file: Path, name: str) -> None:
    now, size = time.time_ns(), file.stat().st_size
    moments = (second * _SECOND + _stamp(name, size, second) for second in (now // _SECOND, now // _SECOND - 1))
    os.utime(file, ns=(now, next(moment for moment in moments if moment <= now)))
