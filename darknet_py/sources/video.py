"""Frames from video, through PyAV."""

import sys
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from darknet_py.results import Frame
from darknet_py.sources import Video
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError, ImageError
from darknet_py.support.extras import needing

with needing("video"):
    import av

_OPEN_SECONDS, _READ_SECONDS = 15, 10
# FFmpeg would study a stream for five seconds before its first frame. RTSP falls back to UDP if TCP is refused.
_URL_OPTIONS = {"analyzeduration": "300000", "rtsp_flags": "prefer_tcp"}
# These have no times of their own, so FFmpeg makes some up.
_UNTIMED_FORMATS = ("mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc")


class DecodedFrame(NamedTuple):
    """Its `pixels` are made only on demand, since most of a live stream's frames may be skipped."""

    frame: Frame
    picture: av.VideoFrame
    turn: tuple[bool, int, int]

    def pixels(self) -> Array:
        """RGB, as players show it."""
        is_transposed, down, across = self.turn
        pixels = self.picture.to_ndarray(format="rgb24")
        return (pixels.transpose(1, 0, 2) if is_transposed else pixels)[::down, ::across]


class Connection:
    """An open file, stream or camera. It `is_live` if it has no end, and goes on whether or not we read it."""

    def __init__(self, video: Video) -> None:
        self.video = video
        with reporting_ffmpeg(video.name, ImageError):
            self._container = container = _open(video)
        if not container.streams.video or container.format.name == "tty":  # FFmpeg can render text as video.
            container.close()
            raise ImageError(f"{video.name} has no video track")
        self.kind = container.format.name
        self.has_times = self.kind not in _UNTIMED_FORMATS
        has_end = bool(container.duration) or ((container.size or 0) > 0 and self.kind != "hls")
        self.is_live = video.is_camera or (video.is_url and (self.kind == "mpjpeg" or not has_end))

    def close(self) -> None:
        self._container.close()

    def frames(self) -> Generator[DecodedFrame, None, None]:
        """It closes afterwards. Damaged frames are passed over, and in a recording raise an `ImageError` at its end."""
        stream = self._container.streams.video[0]
        stated, shape = stream.average_rate or stream.guessed_rate or 25, stream.sample_aspect_ratio or 1
        rate, aspect = Fraction(stated.numerator, stated.denominator), Fraction(shape.numerator, shape.denominator)
        count, damaged, origin, now = 0, 0, 0.0, -1 / float(rate)
        with reporting_ffmpeg(self.video.name, ImageError), closing(self):
            for packet in self._packets(stream):
                try:
                    pictures = stream.decode(packet)
                except av.InvalidDataError:
                    pictures, damaged = [], damaged + 1
                for picture in pictures:
                    stamp = now + origin + 1 / rate if picture.pts is None else picture.time or 0
                    if not count:
                        turn = _turn(picture.side_data.get("DISPLAYMATRIX"))
                    if not count or stamp - origin <= now:  # Recordings that were joined start their clocks again.
                        origin = stamp - now - 1 / rate
                    now = stamp - origin if count else 0.0
                    frame = Frame(count, rate, stream.frames or None, now, aspect=1 / aspect if turn[0] else aspect)
                    yield DecodedFrame(frame, picture, turn)
                    count += 1
        if damaged and not self.is_live:
            raise ImageError(f"{self.video.name}: {damaged} damaged frames were left out, and {count} were read")

    def _packets(self, stream: av.VideoStream) -> Iterator[Any]:
        deadline = time.monotonic() + _READ_SECONDS
        while True:
            try:
                for packet in self._container.demux(stream):
                    yield packet
                    deadline = time.monotonic() + _READ_SECONDS
                return
            except BlockingIOError:  # A camera on macOS says so until it has the next frame.
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.005)


def _open(video: Video) -> av.container.InputContainer:
    address, kind, options = video.address, None, dict[str, str]()
    if video.is_camera:
        address, kind, options = _camera(address)
    elif video.is_url:
        options = _URL_OPTIONS
    elif Path(address).is_file():
        address = str(Path(address).absolute())  # FFmpeg would take "12:30.mp4" for a protocol and a path.
    return av.open(address, "r", kind, options, timeout=(_OPEN_SECONDS, _READ_SECONDS))


def _camera(address: str, platform: str = sys.platform) -> tuple[str, str, dict[str, str]]:
    """FFmpeg's address, input format and options for it."""
    if platform == "darwin":  # The default of 29.97 is refused by most cameras.
        return address.removeprefix("video="), "avfoundation", {"framerate": "30"}
    if platform != "win32":
        return f"/dev/video{address}" if address.isdecimal() else address, "v4l2", {}
    if address.isdecimal():
        cameras = [device for device in av.enumerate_input_devices("dshow") if "video" in device.media_types]
        if int(address) >= len(cameras):
            listing = ", ".join(f"{number} is {camera.description}" for number, camera in enumerate(cameras))
            raise ImageError(f"there is no camera {address}; {listing or 'none is connected'}")
        address = f"video={cameras[int(address)].name}"
    return address, "dshow", {}


def _turn(matrix: Any) -> tuple[bool, int, int]:
    """From FFmpeg's display matrix. `frame.rotation` would take a mirror for half a turn."""
    if matrix is None:
        return False, 1, 1
    (a, b, _), (c, d, _), _ = np.frombuffer(matrix, np.int32).reshape(3, 3).tolist()
    if is_transposed := abs(b) > abs(a):
        a, d = c, b
    return is_transposed, -1 if d < 0 else 1, -1 if a < 0 else 1


@contextmanager
def reporting_ffmpeg(name: object, error: type[DarknetError] = DarknetError) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as cause:
        raise error(f"{name}: {cause.strerror}") from None  # The cause has the whole URL.
