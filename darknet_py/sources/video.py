"""Frames from video, through PyAV."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from darknet_py.results import Frame
from darknet_py.sources import Video
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError, ImageError
from darknet_py.support.extras import needing

with needing("video"):
    import av

_CAMERA_FORMAT = {"win32": "dshow", "darwin": "avfoundation"}.get(sys.platform, "v4l2")
_TIMEOUT_SECONDS = 15


def read_frames(video: Video) -> Iterator[tuple[Frame, Array]]:
    """Each frame as upright RGB pixels. Damaged ones are passed over, and raise an `ImageError` at the end."""
    address = video.address
    if video.is_camera and address.isdecimal() and _CAMERA_FORMAT == "v4l2":
        address = f"/dev/video{address}"
    elif Path(address).is_file():
        address = str(Path(address).absolute())  # FFmpeg would take "12:30.mp4" for a protocol and a path.
    kind = _CAMERA_FORMAT if video.is_camera else None
    with reporting_ffmpeg(video.name, ImageError), av.open(address, format=kind, timeout=_TIMEOUT_SECONDS) as container:
        if not container.streams.video:
            raise ImageError(f"{video.name} has no video track")
        stream = container.streams.video[0]
        stated = stream.average_rate or stream.guessed_rate or 25
        rate = Fraction(stated.numerator, stated.denominator)
        count, damaged = 0, 0
        for packet in container.demux(stream):
            try:
                frames = stream.decode(packet)
            except av.InvalidDataError:
                frames, damaged = [], damaged + 1
            for frame in frames:
                if not count:
                    matrix = frame.side_data.get("DISPLAYMATRIX")
                yield Frame(count, rate, stream.frames or None), _as_shown(frame.to_ndarray(format="rgb24"), matrix)
                count += 1
        if damaged:
            raise ImageError(f"{video.name}: {damaged} damaged frames were left out, and {count} were read")


def _as_shown(pixels: Array, matrix: Any) -> Array:
    """Turned and mirrored by FFmpeg's display matrix. `frame.rotation` would take a mirror for half a turn."""
    if matrix is None:
        return pixels
    (a, b, _), (c, d, _), _ = np.frombuffer(matrix, np.int32).reshape(3, 3).tolist()
    if abs(b) > abs(a):
        pixels, a, d = pixels.transpose(1, 0, 2), c, b
    return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


@contextmanager
def reporting_ffmpeg(name: object, error: type[DarknetError] = DarknetError) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as cause:
        raise error(f"{name}: {cause.strerror}") from None  # The cause has the whole URL.
