"""Sets of numbered pictures, whose members differ from one export to the next.

Each picture says in its header that an export wrote it. That tells an earlier export's leftovers from a user's files,
and needs no list beside them, which readers that take a whole folder would trip over.
"""

import os
import re
import struct
import zlib
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from quorum.errors import QuorumError
from quorum.pictures import compress
from quorum.pipeline.folder import check_writable, staged
from quorum.pipeline.origin import Origin
from quorum.sources.images import is_image

MARK = b"Software\0QUORUM export"
JPEG_QUALITY = 95
PNG_HEADER, JPEG_HEADER = 33, 20  # bytes: the signature with IHDR, and with JFIF


def write_picture(path: Path, picture: NDArray[Any]) -> None:
    """Write an RGB picture as JPEG, or one of a single channel as PNG."""
    file = compress(picture, JPEG_QUALITY)
    if picture.ndim == 2:
        chunk = b"tEXt" + MARK
        at, note = PNG_HEADER, struct.pack(">I", len(MARK)) + chunk + struct.pack(">I", zlib.crc32(chunk))
    else:
        at, note = JPEG_HEADER, b"\xff\xfe" + struct.pack(">H", len(MARK) + 2) + MARK
    path.write_bytes(file[:at] + note + file[at:])


def refuse_foreign(folder: Path, names: Iterable[str]) -> None:
    """Raise if one of these pictures exists, and no export wrote it."""
    for path in (folder / name for name in names):
        if os.path.lexists(path) and not _is_exported(path):
            raise QuorumError(f"{path} is not from an export, and this would replace it; choose another folder")


def spare_input(folder: Path, names: Sequence[str], origin: Origin | None, source: str | Path | None = None) -> None:
    """Raise if these files would replace the input, recorded or named, or land among its frames."""
    changed = {(folder / parent).resolve() for parent in {Path(name).parent for name in names if is_image(Path(name))}}
    for place in (Path(place) for place in (origin.name if origin else None, source) if place):
        if place.resolve() in changed:
            raise QuorumError(f"this would put pictures among the input's frames in {place}; choose another folder")
        if place.is_file() and any((folder / name).exists() and place.samefile(folder / name) for name in names):
            raise QuorumError(f"this would replace the input {place}; choose another folder")


def _is_exported(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return MARK in file.read(2 * (PNG_HEADER + len(MARK)))


@contextmanager
def replacing(
    folder: Path, names: Sequence[str], numbered: str, overwrite: bool, earlier: Container[str] = ()
) -> Iterator[Path]:
    """Yield a scratch folder as `staged` does, and then remove an earlier export's pictures of other frames.

    `numbered` is a regular expression for the pictures' names, as they are in `names`. Those in `earlier` are known
    to be an export's, whatever their headers say.
    """
    parents = {Path(name).parent for name in names}
    present = {(parent / path.name).as_posix() for parent in parents for path in (folder / parent).glob("*")}
    others = sorted(name for name in present - set(names) if re.fullmatch(numbered, name))
    stale = [name for name in others if name in earlier or _is_exported(folder / name)]
    check_writable(folder, [*names, *stale], overwrite)
    with staged(folder, names) as scratch:
        yield scratch
    for name in stale:
        (folder / name).unlink(missing_ok=True)
