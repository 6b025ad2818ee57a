"""Saving annotated video, through PyAV."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np

from darknet_py.pictures.drawing import draw
from darknet_py.results import Detections
from darknet_py.sources.video import reporting_ffmpeg
from darknet_py.support.cores import allowed_cores
from darknet_py.support.errors import DarknetError
from darknet_py.support.extras import needing
from darknet_py.support.streaming import Task, Workers
from darknet_py.support.writing import DRAWN, replacing

with needing("video"):
    import av

_BT_601 = 5
# Encoding would take longer than a small network. With these three tools, the quickest preset gives files no larger
# than the next one's, in less than half its time.
_X264 = {"preset": "ultrafast", "crf": "25", "x264-params": "cabac=1:deblock=0,0:8x8dct=1"}
_MOST_DRAWING = 4
# Every usual frame rate divides it.
_TICK = Fraction(1, 90_000)


class VideoWriter:
    """H.264, in the container that the suffix names, with the times and shape of the video that `first` is from.

    It writes `scratch`, on behalf of `path`. Frames are drawn side by side, and x264 has threads of its own.
    """

    def __init__(self, path: Path, scratch: Path, first: Detections) -> None:
        assert first.frame
        self._path, self._start, self._last_tick = path, first.frame.time, -1
        self._failure: DarknetError | None = None
        self._tick = 1 / first.frame.rate if path.suffix.lower() == ".avi" else _TICK  # AVI has no other clock.
        self._at_once = min(allowed_cores(), _MOST_DRAWING)
        self._workers, self._drawing = Workers(self._at_once), deque[Task[av.VideoFrame]]()
        with reporting_ffmpeg(path):
            self._container = av.open(str(scratch), "w")
            self._container.metadata["comment"] = DRAWN
            self._stream = self._container.add_stream("h264", first.frame.rate, options=_X264)
        codec = self._stream.codec_context
        # Players expect colour at half resolution, which needs even sides.
        codec.width, codec.height = (side + side % 2 for side in first.size)
        self._size = codec.width, codec.height
        codec.pix_fmt, codec.thread_type, codec.time_base = "yuv420p", "AUTO", self._tick
        codec.sample_aspect_ratio = first.frame.aspect
        # PyAV converts by BT.601. Without the tag, players take HD video for BT.709 and shift its colours.
        codec.colorspace = _BT_601

    def write(self, found: Detections) -> None:
        assert found.frame
        self._last_tick = max(self._last_tick + 1, round((found.frame.time - self._start) / self._tick))
        self._drawing.append(Task(partial(self._drawn, found, self._last_tick)))
        self._workers.add(self._drawing[-1].run)
        if len(self._drawing) > self._at_once:
            self._encode(self._drawing.popleft().result())

    def close(self) -> None:
        try:
            while self._drawing:
                self._encode(self._drawing.popleft().result())
            self._encode(None)
        finally:
            self._workers.close()
            with reporting_ffmpeg(self._path):
                self._container.close()

    def _drawn(self, found: Detections, tick: int) -> av.VideoFrame:
        image = draw(found.picture(), found, found.tracker_id, enlarge=False)
        # Pillow keeps four bytes a pixel, so this is a plain copy.
        pixels = np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8).reshape(image.height, image.width, 4)
        frame = av.VideoFrame.from_numpy_buffer(pixels, "rgba").reformat(*self._size, "yuv420p")
        frame.pts, frame.time_base = tick, self._tick
        return frame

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
    with replacing(path) as scratch, closing(VideoWriter(path, scratch, first)) as writer:
        yield writer
