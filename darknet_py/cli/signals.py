"""Ending as cleanly on SIGTERM and SIGHUP as on Ctrl-C."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_STOPPING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Stopped(KeyboardInterrupt):
    """`args` holds the signal's number."""


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """Only Ctrl-C interrupts a second time: a closing terminal and `timeout` both send their signal twice."""
    received = []

    def stop(number: int) -> None:
        received.append(number)
        if len(received) == 1 or number == signal.SIGINT:
            raise Stopped(number)

    with _handling(stop):
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off these signals until the block is done."""
    received = list[int]()
    try:
        with _handling(received.append):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])


@contextmanager
def _handling(handler: Callable[[int], None]) -> Iterator[None]:
    """A signal that is ignored, as under `nohup`, stays so."""
    with ExitStack() as handlers:
        for number in _STOPPING if threading.current_thread() is threading.main_thread() else ():
            if (before := signal.getsignal(number)) not in (signal.SIG_IGN, None):
                handlers.callback(signal.signal, number, before)
                signal.signal(number, lambda number, _: handler(number))
        yield
