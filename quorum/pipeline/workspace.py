"""The output folder while a run is under way: its lock, its temporary files and its checkpoint."""

import errno
import fcntl
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from quorum.errors import QuorumError
from quorum.pipeline.checkpoint import Checkpoint
from quorum.pipeline.folder import STAGING, settle
from quorum.pipeline.origin import Origin
from quorum.pipeline.result import REPORT, Run, check_output, is_finished, read_input, read_report
from quorum.pipeline.state import Unsupported
from quorum.shelf import scratch_in

WORK, LOCK = ".quorum-work", "lock"
FAILED = "failed"  # marks a checkpoint of a run that met bad input, which need not stand in the way of another try
MIN_INTERVAL = 10.0  # seconds between checkpoints
SHARE = 0.0075  # of the time, for which they may hold up tracking
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Workspace:
    """An output folder that this process holds. `resuming` tells whether its checkpoint is to be continued."""

    def __init__(self, folder: Path, *, overwrite: bool, resume: bool) -> None:
        self.folder, self.overwrite, self._resume = folder, overwrite, resume
        self.checkpoint = Checkpoint(folder / WORK)
        self.resuming = resume and self.checkpoint.exists
        self.seconds = 0.0  # that checkpoints have held the run up
        self.warnings: list[str] = []
        self.begun = False
        self._about: dict[str, Any] = {}
        self._due = 0.0
        self.occupied = is_finished(folder)
        wanted = self.checkpoint.exists and (read_report(folder) or not (folder / WORK / FAILED).exists())
        if wanted and not (resume or overwrite or self.occupied):
            raise QuorumError(f"{folder} holds an unfinished run; continue it with --resume, or pass --overwrite")
        check_output(folder, overwrite or resume)

    def finished(self, origin: Origin, device: str) -> bool:
        """Return whether there is nothing left to resume, and raise if what is there began as another run."""
        running = {"QUORUM's version": version("quorum"), "the device": device}
        replaced = (read_report(self.folder) or {}).get("seconds")  # which tells one saved run from another
        self._about = {"recipe": origin.recipe | running, "overwrite": self.overwrite, "replaces": replaced}
        if not self._resume:
            return False
        saved = read_input(self.folder).origin if read_report(self.folder) else None
        other = "it does not record its input" if saved is None else _difference(saved.recipe, origin.recipe)
        if self.occupied and other is None and not self._unsaved():
            self.checkpoint.discard()
            return True
        if self.resuming:
            about = self.checkpoint.about()
            if changed := _difference(about.get("recipe", {}), self._about["recipe"]):
                raise QuorumError(
                    f"cannot resume the run in {self.folder}: {changed}; --overwrite without --resume starts again"
                )
            self.overwrite = self._about["overwrite"] = self.overwrite or bool(about.get("overwrite"))
        if read_report(self.folder) and other is not None and not self.overwrite:
            raise QuorumError(f"cannot resume the run in {self.folder}: {other}; pass --overwrite to replace it")
        self.overwrite = self.overwrite or other is None  # its own partial result
        return False

    def _unsaved(self) -> bool:
        """Return whether the checkpoint is of a later run than the saved one, such as the same camera's next."""
        return self.resuming and self.checkpoint.about().get("replaces") == self._about["replaces"]

    def begin(self) -> None:
        """Give up an earlier checkpoint that is not being continued. Until now a mistake has cost nothing."""
        if not self.resuming:
            self.checkpoint.discard()
        (self.folder / WORK / FAILED).unlink(missing_ok=True)
        self.begun, self._due = True, time.monotonic() + MIN_INTERVAL

    def due(self) -> bool:
        """Return whether it is time for a checkpoint."""
        return not self.checkpoint.busy() and time.monotonic() >= self._due

    def keep(self, state: object, outside: Mapping[str, object], *, wait: bool) -> None:
        """Make a checkpoint."""
        start = time.monotonic()
        try:
            self.checkpoint.save(state, outside, self._about)
        except Unsupported as error:  # from a user's own matcher or encoder, which is no reason to end the run
            self.warnings = [f"a checkpoint could not be made, as {error}"]
        if wait:
            self.checkpoint.wait()
        cost = time.monotonic() - start
        self.seconds, self._due = self.seconds + cost, start + max(MIN_INTERVAL, cost / SHARE)

    def save(self, run: Run) -> None:
        """Write the result. A partial one keeps its checkpoint."""
        run.save(self.folder, self.overwrite)
        if not run.report.partial:
            self.checkpoint.discard()


@contextmanager
def workspace(folder: Path, *, overwrite: bool, resume: bool) -> Iterator[Workspace]:
    """Hold an output folder. Afterwards nothing of the work is left in it but a checkpoint that can be resumed."""
    check_output(folder, overwrite=True)
    created = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
    try:
        with _locked(folder / WORK), scratch_in(folder / WORK):
            work = Workspace(folder, overwrite=overwrite, resume=resume)
            settle(folder, REPORT)  # a process may have been killed while saving
            for stale in folder.glob(f"{STAGING}????????"):
                shutil.rmtree(stale, ignore_errors=True)
            try:
                yield work
            except QuorumError as error:
                if work.begun and not _lack_of_room(error):
                    (folder / WORK / FAILED).touch()
                raise
            finally:
                with suppress(OSError):  # it has been raised already, or something else is being raised
                    work.checkpoint.wait()
    except (OSError, QuorumError) as error:
        if (cause := _lack_of_room(error)) is None:
            raise
        raise QuorumError(f"cannot write to {folder}: {cause}; make room, and continue with --resume") from error
    finally:
        for path in created:
            with suppress(OSError):
                path.rmdir()


@contextmanager
def _locked(work: Path) -> Iterator[None]:
    """Hold a lock that the system frees when a process dies, and remove the folder unless it has a checkpoint."""
    work.mkdir(parents=True, exist_ok=True)
    with (work / LOCK).open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            held = os.path.samestat(os.fstat(lock.fileno()), (work / LOCK).stat())  # its last holder deletes it
        except (BlockingIOError, FileNotFoundError):
            held = False
        except OSError:  # some clusters' file systems have no locks
            held = True
        if not held:
            raise QuorumError(f"another run is writing to {work.parent}; wait for it, or choose another folder")
        try:
            yield
        finally:
            if not Checkpoint(work).exists:
                with suppress(OSError):  # a network drive keeps a deleted file for as long as it is open
                    for path in sorted(work.iterdir(), key=lambda path: path.name == LOCK):
                        path.unlink()
                    work.rmdir()


def _difference(before: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    for key, value in now.items():
        if key in before and before[key] != value:
            if isinstance(before[key], dict) or isinstance(value, dict):
                return f"{key} is not the same as before"
            return f"{key} was {before[key]}, and is now {value}"
    return None


def _lack_of_room(error: BaseException | None) -> str | None:
    while error is not None and not (isinstance(error, OSError) and error.errno in NO_ROOM):
        error = error.__cause__
    return os.strerror(error.errno).lower() if isinstance(error, OSError) and error.errno else None
