"""Writing a set of files into a folder without harming what is there."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from quorum.errors import QuorumError


def existing(folder: Path, names: Sequence[str]) -> list[str]:
    """Return those of the names that are taken in the folder."""
    return [name for name in names if os.path.lexists(folder / name)]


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

    The last name is missing while the others change, so its presence means that the set is whole.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        yield Path(scratch)
        (folder / names[-1]).unlink(missing_ok=True)
        for name in names:
            Path(scratch, name).replace(folder / name)
