"""Feeding a source's frames to a session, with a record from which that can be taken up again."""

import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from quorum.pipeline.inputs import Inputs
from quorum.pipeline.preparation import working_size
from quorum.pipeline.session import Session
from quorum.sources import Source

POLL = 0.1  # seconds


@dataclass
class Intake:
    """What has been taken from the input so far."""

    numbers: list[int] = field(default_factory=list)  # the input's own, for each frame
    timestamp: float = 0.0  # of the last one
    with_depth: int = 0
    with_pose: int = 0
    dropped: int = 0
    warnings: list[str] = field(default_factory=list)
    complete: bool = False
    seconds: float = 0.0  # that the run has taken, up to the latest checkpoint

    def feed(
        self, session: Session, source: Source, inputs: Inputs, stop: threading.Event
    ) -> Generator[NDArray[np.float64] | None, None, None]:
        """Track the frames that are left, and yield after each its pose, until they end or `stop` is set."""
        size, earlier = working_size(session.config, (source.width, source.height)), self.warnings
        last = (self.numbers[-1], self.timestamp) if self.numbers else None
        with closing(source.frames(size, len(self.numbers), last)) as frames, _woken(source, stop):
            for frame in frames:
                if stop.is_set():
                    break
                depth = inputs.depth.of(frame) if inputs.depth else None
                given = inputs.poses.of(frame) if inputs.poses else None
                pose = session.track(frame.image, frame.timestamp, depth, given)
                self.numbers.append(frame.position)
                self.timestamp, self.dropped = frame.timestamp, source.dropped
                self.with_depth += depth is not None
                self.with_pose += given is not None
                self.warnings = list(dict.fromkeys([*earlier, *source.warnings]))
                yield pose
            else:
                self.complete = True
        self.warnings = list(dict.fromkeys([*earlier, *source.warnings]))
        if self.complete or source.live:
            self.warnings += self._shortfalls(source, inputs)

    def _shortfalls(self, source: Source, inputs: Inputs) -> list[str]:
        whole = self.numbers and not (source.listed_times or source.partial or source.live)
        return (inputs.miscounts(self.numbers[-1] + 1) if whole else []) + [
            f"{given.path} covers {covered} of the {len(self.numbers)} frames"
            for given, covered in ((inputs.depth, self.with_depth), (inputs.poses, self.with_pose))
            if given is not None and covered < len(self.numbers)
        ]


@contextmanager
def _woken(source: Source, stop: threading.Event) -> Iterator[None]:
    """Close a live source on `stop`, as it may have stalled and have no next frame to stop at."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(POLL):
            if stop.is_set():
                source.close()

    if source.live:
        threading.Thread(target=watch, name="quorum-stop", daemon=True).start()
    try:
        yield
    finally:
        done.set()
