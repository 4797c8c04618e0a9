"""Finding the scenes of a data set."""

from collections.abc import Callable, Iterator
from pathlib import Path


def scenes_under(root: Path, is_scene: Callable[[Path], bool]) -> dict[str, Path]:
    """Return the scene folders at or below `root`, named by their path from it."""

    def walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
        # Data sets are often linked into place, so links are followed, except those that lead back up.
        if is_scene(folder):
            yield folder
        elif folder.resolve() not in above:
            for child in sorted(folder.glob("[!.]*/")):
                yield from walk(child, above | {folder.resolve()})

    folders = walk(root, frozenset()) if root.is_dir() else ()
    return {root.resolve().name if path == root else path.relative_to(root).as_posix(): path for path in folders}
