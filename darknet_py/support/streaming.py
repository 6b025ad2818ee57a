"""Doing a sequence of jobs on several threads, with the results in order and only a few in memory.

`concurrent.futures` refuses work once the main thread has ended, and Ctrl-C can leave its locks held, as it can those
of `threading.Semaphore`, `Condition` and `Thread.start`. Plain locks, `SimpleQueue` and `start_new_thread` have
neither fault.
"""

import threading
from _thread import start_new_thread
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from functools import partial
from queue import SimpleQueue
from typing import Generic, TypeVar

S = TypeVar("S")
T = TypeVar("T")


class Task(Generic[T]):
    def __init__(self, job: Callable[[], T]) -> None:
        self._job = job
        self._error: BaseException | None = None
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def run(self) -> None:
        try:
            self._result = self._job()
        except BaseException as error:
            self._error = error
        del self._job  # It may hold a picture.
        self._unfinished.release()

    def result(self) -> T:
        """Waits for it, and raises what the job raised."""
        with self._unfinished:
            if self._error:
                raise self._error
            return self._result


class Workers:
    """A thread ends when it finds no task, so a stream that is never closed does not keep the program alive."""

    def __init__(self, count: int) -> None:
        self._count, self._lock = count, threading.Lock()
        self._waiting = deque[Callable[[], None]]()
        self._threads = set[threading.Thread]()

    def add(self, work: Callable[[], None]) -> None:
        with self._lock:
            self._waiting.append(work)
            if len(self._threads) < self._count:
                # A daemon thread that is inside a library when Python exits can crash the process.
                thread = threading.Thread(target=self._work, name="darknet-py-stream", daemon=False)
                thread.start()
                self._threads.add(thread)

    def close(self) -> None:
        """Drop what has not begun, and wait for the rest."""
        with self._lock:
            self._count, others = 0, self._threads - {threading.current_thread()}
            self._waiting.clear()
        for thread in others:
            thread.join()

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._threads.remove(threading.current_thread())
                    return
                work = self._waiting.popleft()
            work()


def overlapped(jobs: Iterable[Callable[[], T]], workers: int) -> Generator[Task[T], None, None]:
    """Each job's task, as soon as it has been started.

    A thread of its own draws the jobs, since that may decode a video or wait for a line of input, and a finished
    result must not wait for it.
    """
    started, may_go_on = SimpleQueue[Task[T] | BaseException | None](), SimpleQueue[bool]()
    pool, feeding, stopped = Workers(workers), threading.RLock(), False

    def feed() -> None:
        feeding.acquire()
        try:
            for number, task in enumerate(map(Task, jobs)):
                pool.add(task.run)
                started.put(task)
                if stopped or (number >= 2 * workers and not may_go_on.get()):
                    return
            started.put(None)
        except BaseException as error:
            started.put(error)
        finally:
            feeding.release()

    try:
        start_new_thread(feed, ())
        while (item := started.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item
            may_go_on.put(True)
    finally:
        stopped = True
        may_go_on.put(False)
        pool.close()
        if feeding.acquire(timeout=0.5):  # Long enough to close a video, but not to wait for input.
            feeding.release()


def parallel_map(function: Callable[[S], T], items: Iterable[S], workers: int) -> list[T]:
    with closing(overlapped((partial(function, item) for item in items), workers)) as tasks:
        return [task.result() for task in tasks]
