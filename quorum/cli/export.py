"""`quorum export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

import quorum
from quorum.cli.options import Overwrite, RunFolder
from quorum.cli.terminal import show

FORMATS = "ply: a coloured cloud. depth: each keyframe's. masks: what moves in each frame. costs: a grid for planners."


class Format(StrEnum):
    PLY = "ply"
    DEPTH = "depth"
    MASKS = "masks"
    COSTS = "costs"


def command(
    run: RunFolder,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write into.")],
    file_format: Annotated[Format, Option("--format", help=FORMATS)] = Format.PLY,
    resolution: Annotated[float | None, Option(help="For costs: the side of a cell.")] = None,
    band: Annotated[
        tuple[float, float] | None, Option(metavar="LOW HIGH", help="For costs: the heights that the robot occupies.")
    ] = None,
    floor: Annotated[float | None, Option(help="For costs: the floor's height, if it was not seen.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a run in another program's format."""
    given = {"resolution": resolution, "band": band, "floor": floor}
    options = {name: value for name, value in given.items() if value is not None}
    if options and file_format is not Format.COSTS:
        raise BadParameter(f"--{next(iter(options))} belongs to --format costs")
    from quorum import export

    exporter = getattr(export, f"export_{file_format}")
    show(f"Wrote {exporter(quorum.load(run), output, overwrite, **options)}")
