"""A thread for work that nobody should wait for."""

import threading
import traceback
from collections.abc import Callable

PATIENCE = 5.0  # seconds that closing waits for a job, which may be a download


class Worker:
    """Runs jobs in turn. A job replaces a waiting one of the same name, so a fast caller builds no backlog."""

    def __init__(self) -> None:
        self._jobs: dict[str, Callable[[], object]] = {}
        self._changed, self._busy, self._closed = threading.Condition(), False, False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def post(self, name: str, job: Callable[[], object]) -> None:
        """Ask for a job, and return at once."""
        with self._changed:
            self._jobs[name] = job
            self._changed.notify_all()

    def outdated(self, name: str) -> bool:
        """Return whether the running job of this name may as well stop."""
        return self._closed or name in self._jobs

    def wait(self) -> None:
        """Return once nothing is left to do."""
        with self._changed:
            self._changed.wait_for(lambda: self._closed or not (self._jobs or self._busy))

    def close(self) -> None:
        """Drop the waiting jobs, and let the running one end."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._thread.join(PATIENCE)

    def _work(self) -> None:
        while True:
            with self._changed:
                self._busy = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._closed or self._jobs)
                if self._closed:
                    return
                job, self._busy = self._jobs.pop(next(iter(self._jobs))), True
            try:
                job()
            except Exception:  # one bad snapshot must not freeze the page for the rest of a run
                traceback.print_exc()
