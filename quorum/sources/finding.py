"""Finding the clips in folders."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from quorum.sources import replica
from quorum.sources.bag import BAG_SUFFIXES, is_bag
from quorum.sources.images import is_image, natural_order
from quorum.sources.tum import FRAME_LIST

VIDEO_SUFFIXES = (".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpg", ".mts", ".ts", ".webm", ".wmv")
MIN_IMAGES = 3  # fewer are a cover picture or a run's summary


def find_clips(inputs: Iterable[Path], excluded: Path) -> list[Path]:
    """Return each clip once, by its absolute path. What is named and is no folder counts as a clip, whatever it is."""
    seen = {excluded.resolve()}
    return [clip for path in inputs for clip in _search(path, seen)]


def _search(path: Path, seen: set[Path]) -> Iterator[Path]:
    if path.resolve() in seen:
        return
    seen.add(path.resolve())
    try:
        inside = _clips_and_folders(path)
    except OSError:  # reading it as a clip reports the cause
        inside = None
    if inside is None:
        yield path.resolve()
    for entry in inside or ():
        yield from _search(entry, seen)


def _clips_and_folders(path: Path) -> list[Path] | None:
    """Return what to search in a folder, or None if the path is one clip."""
    if not path.is_dir() or (path / FRAME_LIST).is_file() or replica.is_scene(path) or is_bag(path):
        return None
    entries = sorted((entry for entry in path.iterdir() if not entry.name.startswith(".")), key=natural_order)
    recordings = {entry for entry in entries if entry.suffix.lower() in (*VIDEO_SUFFIXES, *BAG_SUFFIXES)}
    if not recordings and sum(map(is_image, entries)) >= MIN_IMAGES:
        return None
    return [entry for entry in entries if entry in recordings or entry.is_dir()]
