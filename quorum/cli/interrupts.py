"""Ctrl-C and SIGTERM during a run."""

import os
import signal
import time
from contextlib import suppress
from threading import Event
from types import FrameType
from typing import Self

ECHO = 0.05  # seconds within which a repeated signal is the same one, passed on by a wrapper such as `timeout`
NOTICE = b"\nFinishing with the frames so far. Press Ctrl-C again to stop at once.\n"


class Interrupts:
    """Once `armed`, the first signal only sets `stop`. Before that, and after it, Ctrl-C raises KeyboardInterrupt."""

    def __init__(self) -> None:
        self.stop, self.armed = Event(), False
        self.status = 128 + signal.SIGINT  # as a shell would report the signal
        self._first = 0.0

    def __enter__(self) -> Self:
        self._before = {number: signal.signal(number, self._handle) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _handle(self, number: int, _: FrameType | None) -> None:
        if self._first and (number == signal.SIGTERM or time.monotonic() - self._first < ECHO):
            return
        again, self._first, self.status = bool(self._first), time.monotonic(), 128 + number
        if again or not self.armed:
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # in case the clearing up hangs
            raise KeyboardInterrupt
        self.stop.set()
        with suppress(OSError):  # Ctrl-C also ends a `tee` that reads this
            os.write(2, NOTICE)  # the code that was interrupted may be in the middle of printing
