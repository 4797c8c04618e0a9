"""Small text files."""

from pathlib import Path

from quorum.errors import QuorumError

MAX_TEXT_BYTES = 2**30


def read_text(path: Path) -> str:
    """Return a UTF-8 file's text, without its byte-order mark."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise QuorumError(f"{path} is over the 1 GiB limit for a text file")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise QuorumError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise QuorumError(f"cannot read {path}: {error.strerror}") from error
