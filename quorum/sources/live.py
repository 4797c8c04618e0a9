"""Inputs that do not wait: a thread receives their frames, and keeps only the newest."""

import threading
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import count

import cv2
import numpy as np

from quorum.errors import QuorumError
from quorum.sources.reader import Cue, Image, Picture, Pictures, Reader, Size, Warn

PATIENCE = 10.0  # seconds without a frame, after which an input has stalled
CATCH_UP = 1.25  # frames that come in a burst are played this much faster than real time, so that lag shrinks
LONGEST_PAUSE = 1.0  # seconds between two frames of a burst, whatever their timestamps
CLOSING = 0.5  # seconds for the thread to let go; one that is stuck in a read ends by itself later
STALLED = "{} stalled, which ended the input"

_EPOCH = time.time() - time.monotonic()


class LiveReader(Reader):
    """Runs `receive` on a thread. That may set `recorded`, and then the thread waits and no frame is dropped."""

    live = True

    def __init__(self, name: str, receive: Callable[["LiveReader"], Pictures]) -> None:
        super().__init__([])
        self.recorded = False
        self._name = name
        self._changed = threading.Condition()
        self._newest: Picture | None = None
        self._taken = -1  # the position of the picture that the consumer has
        self._ended = self._closed = False
        self._error: Exception | None = None
        self._problems: dict[str, str] = {}
        self._thread = threading.Thread(target=self._run, args=[receive], name="quorum-live", daemon=True)
        self._thread.start()

    def warn(self, what: str, where: str) -> None:
        """Keep a problem of the receiving thread for the consumer."""
        with self._changed:
            self._problems.setdefault(what, where)

    def survey(self, warn: Warn) -> Pictures:
        with self._changed:
            # Connecting has its own, more telling, timeout.
            if not self._changed.wait_for(lambda: self._newest or self._ended, 2 * PATIENCE):
                raise QuorumError(f"{self._name} sent no picture within {2 * PATIENCE:g} s")
            first = self._newest
        if first is not None:
            yield first
        self._report(warn)

    def read(self, warn: Warn, cue: Cue) -> Pictures:
        previous = None
        try:
            while (picture := self._take()) is not None:
                self.dropped += 0 if previous is None else picture.position - previous - 1
                previous = picture.position
                yield picture
        finally:
            self._report(warn)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        if threading.current_thread() is not self._thread:
            self._thread.join(CLOSING)

    def _unread(self) -> Picture | None:
        return self._newest if self._newest is not None and self._newest.position > self._taken else None

    def _take(self) -> Picture | None:
        with self._changed:
            if not self._changed.wait_for(lambda: self._unread() or self._ended or self._closed, PATIENCE):
                self.warn(STALLED.format(self._name), f"nothing for {PATIENCE:g} s")
            if self._closed or (picture := self._unread()) is None:
                return None
            self._taken = picture.position
            self._changed.notify_all()
            return picture

    def _report(self, warn: Warn) -> None:
        with self._changed:
            if self._error is not None:
                raise self._error
            for what, where in self._problems.items():
                warn(what, where)

    def _run(self, receive: Callable[["LiveReader"], Pictures]) -> None:
        shown = time.monotonic()
        try:
            with closing(receive(self)) as pictures:
                for picture in pictures:
                    with self._changed:
                        if self._newest is not None:
                            # A frame stays on offer for as long as it lasts, however early the next one has come.
                            lasts = min(picture.timestamp - self._newest.timestamp, LONGEST_PAUSE) / CATCH_UP
                            wait = None if self.recorded else shown + lasts - time.monotonic()
                            self._changed.wait_for(lambda: self._closed or not self._unread(), wait)
                        if self._closed:
                            return
                        self._newest, shown = picture, time.monotonic()
                        self._changed.notify_all()
        except Exception as error:
            self._error = error
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify_all()


def arrival_time() -> float:
    """Return the Unix time by a clock that is never set back."""
    return _EPOCH + time.monotonic()


def open_camera(index: int) -> LiveReader:
    """Start reading a camera, in the mode that it chooses."""
    return LiveReader(f"camera {index}", partial(_capture, index))


def _capture(index: int, reader: LiveReader) -> Pictures:
    camera = cv2.VideoCapture(index)
    try:
        if not camera.isOpened():
            raise QuorumError(f"there is no file or folder named {index}, and camera {index} is absent, busy or barred")
        for position in count():
            delivered, image = camera.read()
            if not delivered:
                reader.warn(f"camera {index} stopped, which ended the input", f"after {position} frames")
                return
            size = image.shape[1], image.shape[0]
            yield Picture(position, arrival_time(), partial(_convert, np.asarray(image, np.uint8), size), size)
    finally:
        camera.release()


def _convert(image: Image, size: Size, wanted: Size | None) -> tuple[Size, Image]:
    return size, np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), np.uint8)
