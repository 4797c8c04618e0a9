"""A run shown in the browser while it is being made."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from quorum import Session
    from quorum.pipeline.runner import Progress
    from quorum.viewer import Viewer

MIN_INTERVAL = 1.0  # seconds between snapshots
SHARE = 0.2  # of the time that they may take, as they compete with tracking


class Watcher:
    """A progress callback that moves the viewer's camera at each frame, and redraws its map on another thread."""

    def __init__(self, viewer: "Viewer") -> None:
        self._viewer, self._worker = viewer, ThreadPoolExecutor(1, thread_name_prefix="quorum-snapshot")
        self._drawing: Future[None] | None = None
        self._due = 0.0
        self.problem: BaseException | None = None  # which must not cost the run

    def __call__(self, progress: "Progress") -> None:
        self._viewer.move_camera(progress.pose)
        if self._drawing is not None and self._drawing.done():
            self.problem, self._drawing = self._drawing.exception() or self.problem, None
        if progress.session and not (progress.finishing or self._drawing) and time.monotonic() >= self._due:
            self._drawing = self._worker.submit(self._draw, progress.session)

    def close(self) -> None:
        """Wait for the last snapshot, so that it does not replace what is shown next."""
        self._worker.shutdown()

    def _draw(self, session: "Session") -> None:
        start = time.monotonic()
        try:
            self._viewer.show(session.snapshot(), dense=False)
        finally:
            self._due = start + max(MIN_INTERVAL, (time.monotonic() - start) / SHARE)
