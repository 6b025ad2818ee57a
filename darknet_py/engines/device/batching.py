"""Gathering the requests of many threads into batches, with no thread of its own and no waiting for more to come."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar, cast

Kind = TypeVar("Kind")
Request = TypeVar("Request")
Answer = TypeVar("Answer")


@dataclass(eq=False)
class _Job(Generic[Kind, Request, Answer]):
    kind: Kind
    request: Request
    answer: Answer | None = None
    done: bool = False


class Batcher(Generic[Kind, Request, Answer]):
    """One caller at a time serves, and takes along the other callers' requests of the same kind."""

    def __init__(self) -> None:
        self._waiting: list[_Job[Kind, Request, Answer]] = []
        self._lock = threading.Lock()  # Unlike `with` on a condition, `with` on a lock is safe from Ctrl-C.
        self._changed = threading.Condition(self._lock)
        self._server: int | None = None

    def __call__(
        self, kind: Kind, requests: Sequence[Request], serve: Callable[[list[Request]], Sequence[Answer]]
    ) -> list[Answer]:
        """`serve` may answer only the first few, or none. If it raises, the other callers try for themselves."""
        own = [_Job[Kind, Request, Answer](kind, request) for request in requests]
        with self._lock:
            self._waiting += own
        try:
            while batch := self._next_batch(own):
                for job, answer in zip(batch, serve([job.request for job in batch]), strict=False):
                    job.answer, job.done = answer, True
                self._end_turn()
        except BaseException:
            self._end_turn(withdrawn=own)
            raise
        return [cast(Answer, job.answer) for job in own]

    def _next_batch(self, own: list[_Job[Kind, Request, Answer]]) -> list[_Job[Kind, Request, Answer]]:
        """Empty once `own` are all answered."""
        with self._lock:
            while not all(job.done for job in own):
                if self._server is None:
                    self._server = threading.get_ident()
                    return [job for job in self._waiting if job.kind == own[0].kind]
                self._changed.wait()
        return []

    def _end_turn(self, withdrawn: Sequence[_Job[Kind, Request, Answer]] = ()) -> None:
        with self._lock:
            self._waiting = [job for job in self._waiting if not job.done and job not in withdrawn]
            if self._server == threading.get_ident():
                self._server = None
            self._changed.notify_all()
