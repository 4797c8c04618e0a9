"""Telling cameras and streams from files, and naming them without their secrets."""

import os
import re
from pathlib import Path

URL = re.compile(r"([A-Za-z][A-Za-z0-9+]+):/+(.*)", re.DOTALL)  # a Path has folded the two slashes into one
AUTHORITY = re.compile(r"(?:[^/?#]*@)?([\w.\-]*|\[[\w:.%]+\])(:\d+)?([/?#][^@]*)?")


def camera_index(what: str | Path) -> int | None:
    """Return the number of the camera that is meant, if one is. A file or folder of that name comes first."""
    return int(str(what)) if re.fullmatch(r"[0-9]{1,2}", str(what)) and not os.path.lexists(what) else None


def stream_url(what: str | Path) -> str | None:
    """Return the URL that is meant, if one is."""
    url = URL.fullmatch(str(what))
    return f"{url[1].lower()}://{url[2]}" if url and not os.path.lexists(what) else None


def is_live(what: str | Path) -> bool:
    """Tell whether this names a camera or a stream."""
    return camera_index(what) is not None or stream_url(what) is not None


def display_name(what: str | Path) -> str:
    """Return an absolute path, a camera's number, or a URL's scheme, host and port.

    The rest of a URL is left out, as cameras and services put passwords and keys in the path and the query too.
    """
    if (url := stream_url(what)) is None:
        return str(what if camera_index(what) is not None else Path(what).resolve())
    scheme, _, rest = url.partition("://")
    parts = AUTHORITY.fullmatch(rest)  # no match means that the host cannot be told from a password
    return f"{scheme}://{parts[1]}{parts[2] or ''}" if parts else f"{scheme}://"
