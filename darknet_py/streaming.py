"""Doing a sequence of jobs on several threads, with the results in order and only a few in memory."""

import queue
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def overlapped(jobs: Iterable[Callable[[], T]], workers: int) -> Generator[Future[T], None, None]:
    """Each job's future, as soon as it has been started.

    A thread of its own draws the jobs, since that may decode a video or wait for a line of input, and a finished
    result must not wait for it.
    """
    started: queue.SimpleQueue[Future[T] | BaseException | None] = queue.SimpleQueue()
    room, stopped = threading.Semaphore(2 * workers), threading.Event()
    pool = ThreadPoolExecutor(workers, "darknet-py-stream")

    def feed() -> None:
        try:
            for job in jobs:
                started.put(pool.submit(job))
                room.acquire()
                if stopped.is_set():
                    return
            started.put(None)
        except BaseException as error:
            started.put(error)

    feeder = threading.Thread(target=feed, daemon=True)
    feeder.start()
    try:
        while (item := started.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item
            room.release()
    finally:
        stopped.set()
        room.release()
        pool.shutdown(cancel_futures=True)
        feeder.join(timeout=0.5)  # Long enough to close a video, but not to wait for input.
