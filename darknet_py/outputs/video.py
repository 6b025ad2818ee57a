"""Saving annotated video, through PyAV."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image

from darknet_py.results import Detections
from darknet_py.sources.video import reporting_ffmpeg
from darknet_py.support.errors import DarknetError
from darknet_py.support.extras import needing
from darknet_py.support.writing import DRAWN, replacing

with needing("video"):
    import av

_BT_601 = 5


class VideoWriter:
    """H.264, in the container that the suffix names. It writes `scratch`, on behalf of `path`."""

    def __init__(self, path: Path, scratch: Path, size: tuple[int, int], rate: Fraction, comment: str) -> None:
        self._path, self._count = path, 0
        self._failure: DarknetError | None = None
        with reporting_ffmpeg(path):
            self._container = av.open(str(scratch), "w")
            self._container.metadata["comment"] = comment
            self._stream = self._container.add_stream("h264", rate, options={"preset": "superfast"})
        # Players expect colour at half resolution, which needs even sides.
        self._stream.width, self._stream.height = (side + side % 2 for side in size)
        self._stream.pix_fmt = "yuv420p"
        # PyAV converts by BT.601. Without the tag, players take HD video for BT.709 and shift its colours.
        self._stream.codec_context.colorspace = _BT_601
        self._stream.thread_type = "AUTO"

    def write(self, image: Image.Image) -> None:
        frame = av.VideoFrame.from_ndarray(np.asarray(image), "rgb24")
        frame.pts, self._count = self._count, self._count + 1
        self._encode(frame)

    def close(self) -> None:
        try:
            self._encode(None)
        finally:
            with reporting_ffmpeg(self._path):
                self._container.close()

    def _encode(self, frame: av.VideoFrame | None) -> None:
        if self._failure:  # FFmpeg crashes if it is given more after a failed write.
            raise self._failure
        try:
            with reporting_ffmpeg(self._path):
                self._container.mux(self._stream.encode(frame))
        except DarknetError as error:
            self._failure = error
            raise


@contextmanager
def saving_video(path: Path, first: Detections) -> Iterator[VideoWriter]:
    """A writer with the size and frame rate of the video that `first` is from."""
    assert first.frame
    with replacing(path) as scratch, closing(VideoWriter(path, scratch, first.size, first.frame.rate, DRAWN)) as writer:
        yield writer
