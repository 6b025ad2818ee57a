"""A live source: opened again when it is lost, and read without pause, so that its newest frame is at hand."""

import logging
import threading
import time
import weakref
from _thread import start_new_thread
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from queue import Empty, SimpleQueue

from darknet_py.sources.video import Connection, DecodedFrame
from darknet_py.support.errors import ImageError

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2


def reconnecting(
    first: Connection, seconds: float, is_stopped: Callable[[], bool] = bool
) -> Generator[DecodedFrame, None, None]:
    """The frames of one connection after another, numbered and timed as one video. It gives up after `seconds`."""
    connection: Connection | None = first
    video, number, latest = first.video, 0, -1.0
    start = seen = time.monotonic()
    pause = _FIRST_PAUSE
    while not is_stopped():
        try:
            connection, cause = connection or Connection(video), "it ended"
            with closing(connection.frames()) as frames:
                for decoded in frames:
                    seen, pause = time.monotonic(), _FIRST_PAUSE
                    if not number:
                        start = seen
                    if decoded.frame.number == 0 or not connection.has_times:
                        offset = seen - start - decoded.frame.time
                    latest = max(offset + decoded.frame.time, latest + 0.001)
                    if connection.kind == "hls":  # It arrives seconds at a time.
                        time.sleep(min(max(0, start + latest - seen), 1))
                    yield decoded._replace(frame=decoded.frame._replace(number=number, time=latest, total=None))
                    number += 1
            if not seconds:
                return
        except ImageError as error:
            cause = str(error).removeprefix(f"{video.name}: ")
        if pause == _FIRST_PAUSE:
            seen = time.monotonic()
        if time.monotonic() + pause > seen + seconds:
            raise ImageError(f"{video.name} was lost, and did not come back within {seconds:g} s: {cause}")
        if pause == _FIRST_PAUSE:
            logging.getLogger("darknet_py").warning(
                "%s was lost (%s); trying again for %g s", video.name, cause, seconds
            )
        time.sleep(pause)
        connection, pause = None, min(2 * pause, _LONGEST_PAUSE)


def newest(first: Connection, seconds: float) -> Generator[DecodedFrame, None, None]:
    """Each time, the newest frame of `reconnecting` that has not been given yet."""
    mailbox, stopped, reading = SimpleQueue[DecodedFrame | BaseException | None](), threading.Event(), threading.Lock()

    def read() -> None:
        try:
            with reading, closing(reconnecting(first, seconds, stopped.is_set)) as frames:
                for decoded in frames:
                    with suppress(Empty):
                        mailbox.get_nowait()
                    mailbox.put(decoded)
                    if stopped.is_set():
                        break
            mailbox.put(None)
        except BaseException as error:
            mailbox.put(error)

    def stop() -> None:
        stopped.set()
        if reading.acquire(timeout=0.5):  # Long enough for a frame, but not to wait for a dead connection.
            reading.release()

    # This also runs as Python exits, when a thread that is still decoding could crash it.
    finish = weakref.finalize(first, stop)
    try:
        start_new_thread(read, ())
        while (item := mailbox.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        finish()


def thinned(frames: Iterable[DecodedFrame], every: int) -> Iterator[DecodedFrame]:
    """Those that lie at least `every` frames apart, each with the count of all that were skipped before it."""
    due, given = 0, 0
    for decoded in frames:
        if (number := decoded.frame.number) >= due:
            yield decoded._replace(frame=decoded.frame._replace(skipped=number - given))
            due, given = number + every, given + 1
