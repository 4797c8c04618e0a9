"""Writing a set of files into a folder without harming what is there."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from quorum.errors import QuorumError

STAGING, COMMITTED = ".partial-", ".committed"


def existing(folder: Path, names: Sequence[str]) -> list[str]:
    """Return those of the names that are taken in the folder."""
    return [name for name in names if os.path.lexists(current(folder, name))]


def check_writable(folder: Path, names: Sequence[str], overwrite: bool) -> None:
    """Raise now if writing these files later would fail, or would replace one unasked."""
    if (taken := existing(folder, names)) and not overwrite:
        raise QuorumError(f"{folder / taken[0]} already exists; choose another folder or pass --overwrite")
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    try:
        TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise QuorumError(f"cannot write to {folder}: {error.strerror}") from error


@contextmanager
def staged(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """Yield a scratch folder, and move the named files from it into `folder` once all are written.

    One rename commits the whole set. After a crash before it the old files are untouched, and after it `current` finds
    the new ones. For other readers the last name is missing while the rest change. Names may include folders.
    """
    folder.mkdir(parents=True, exist_ok=True)
    settle(folder, names[-1])
    with TemporaryDirectory(prefix=STAGING, dir=folder) as scratch:
        files = Path(scratch, "files")
        for parent in {(files / name).parent for name in names}:
            parent.mkdir(parents=True, exist_ok=True)
        yield files
        for name in names:
            if os.path.lexists(folder / name) and (files / name).is_file():  # a power cut must not cost both versions
                with (files / name).open("rb+") as file:
                    os.fsync(file.fileno())
        files.rename(folder / COMMITTED)
    settle(folder, names[-1])


def current(folder: Path, name: str) -> Path:
    """Return where the latest whole version of a file is."""
    return folder / COMMITTED / name if (folder / COMMITTED / name).exists() else folder / name


def settle(folder: Path, last: str) -> None:
    """Move a committed set of files into place, if one is waiting."""
    if not (committed := folder / COMMITTED).is_dir():
        return
    if (committed / last).exists():
        (folder / last).unlink(missing_ok=True)
    names = [path.relative_to(committed) for path in committed.rglob("*") if not path.is_dir()]
    for name in sorted(names, key=Path(last).__eq__):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (committed / name).replace(folder / name)
    shutil.rmtree(committed)
