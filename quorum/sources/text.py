"""Small text files."""

from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from pathlib import Path

from quorum.errors import QuorumError

MAX_TEXT_BYTES = 2**30


def read_text(path: Path) -> str:
    """Return a file's text: UTF-8, or UTF-16 if its byte-order mark says so, as Windows PowerShell writes."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise QuorumError(f"{path} is over the 1 GiB limit for a text file")
        data = path.read_bytes()
        text = data.decode("utf-16" if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig")
        return text.replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise QuorumError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise QuorumError(f"cannot read {path}: {error.strerror}") from error
