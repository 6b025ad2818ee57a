"""From sources to the jobs of a stream."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import TYPE_CHECKING

from darknet_py.pictures.images import Source
from darknet_py.predict.predictor import copy_in_memory, refuse
from darknet_py.results import Detections, Frame
from darknet_py.sources import Sources, Video, expand
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError, ImageError

if TYPE_CHECKING:
    from darknet_py.sources.video import Connection

Job = Callable[[], Detections]
# Gives the job for one frame of a video. Its last argument says whether that job will have the engine to itself.
FrameJobs = Callable[[Frame, Array, bool], Job]


@dataclass(frozen=True)
class Pace:
    """As the keywords of `Detector.stream`."""

    every: int
    all_frames: bool
    reconnect: float

    def __post_init__(self) -> None:
        if not (isinstance(self.every, int) and self.every >= 1):
            raise DarknetError(f"every must be a whole number from 1, not {self.every}")
        if not self.reconnect >= 0:
            raise DarknetError(f"reconnect is a number of seconds, not {self.reconnect}")


def stream_jobs(
    source: Sources, pace: Pace, for_picture: Callable[[Source], Detections], for_video: Callable[[Video], FrameJobs]
) -> Iterator[Callable[[], Detections | Generator[Detections, None, None]]]:
    """A live source is one job. Its result is a generator, so that a frame is taken only when the caller is ready."""
    pictures = count()
    for item in expand(source):
        if not isinstance(item, Video):
            if next(pictures) % pace.every == 0:
                yield partial(for_picture, copy_in_memory(item))
            continue

        from darknet_py.sources.live import reconnecting, thinned
        from darknet_py.sources.video import Connection

        try:
            connection, job_for = Connection(item), for_video(item)
            if connection.is_live and not pace.all_frames:
                yield partial(_live_results, connection, pace, job_for)
                continue
            with closing(
                reconnecting(connection, pace.reconnect) if connection.is_live else connection.frames()
            ) as frames:
                for decoded in thinned(frames, pace.every):
                    yield job_for(decoded.frame, decoded.pixels(), False)
        except ImageError as error:
            yield partial(refuse, error)


def _live_results(connection: "Connection", pace: Pace, job_for: FrameJobs) -> Generator[Detections, None, None]:
    from darknet_py.sources.live import newest, thinned

    with closing(newest(connection, pace.reconnect)) as frames:
        for decoded in thinned(frames, pace.every):
            yield job_for(decoded.frame, decoded.pixels(), True)()
