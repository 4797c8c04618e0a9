"""`quorum export`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

import quorum
from quorum.cli.imports import preload
from quorum.cli.options import Overwrite, RunFolder
from quorum.cli.terminal import show, tell

if TYPE_CHECKING:
    from quorum import Run

FORMATS = (
    "ply: a coloured, labelled cloud. colmap, nerfstudio: posed images to train on. objects: JSON. "
    "depth: each keyframe's. masks: what moves in each frame. costs: a grid for planners. video: four panels."
)


class Format(StrEnum):
    PLY = "ply"
    COLMAP = "colmap"
    NERFSTUDIO = "nerfstudio"
    OBJECTS = "objects"
    DEPTH = "depth"
    MASKS = "masks"
    COSTS = "costs"
    VIDEO = "video"


POSED = (Format.COLMAP, Format.NERFSTUDIO)


def command(
    folder: RunFolder,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write into.")],
    file_format: Annotated[Format, Option("--format", metavar="FORMAT", help=FORMATS)] = Format.PLY,
    source: Annotated[
        Path | None, Option(metavar="INPUT", help="For posed images and video: where the run's input is now.")
    ] = None,
    from_map: Annotated[
        bool, Option("--from-map", help="For posed images: use the map's small keyframes, if there is no input.")
    ] = False,
    every: Annotated[
        int | None, Option(min=1, metavar="N", help="For posed images: every Nth frame, not by the camera's motion.")
    ] = None,
    segment: Annotated[int | None, Option(min=0, help="For posed images: this segment, not the largest.")] = None,
    movers: Annotated[bool, Option("--movers", help="For ply: add each mover where it was seen best.")] = False,
    resolution: Annotated[float | None, Option(help="For costs: the side of a cell.")] = None,
    band: Annotated[
        tuple[float, float] | None, Option(metavar="LOW HIGH", help="For costs: the heights that the robot occupies.")
    ] = None,
    floor: Annotated[float | None, Option(help="For costs: the floor's height, if it was not seen.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a run in another program's format."""
    given = {
        "source": (source, (*POSED, Format.VIDEO)),
        "from_map": (from_map or None, POSED),
        "every": (every, POSED),
        "segment": (segment, POSED),
        "movers": (movers or None, (Format.PLY,)),
        "resolution": (resolution, (Format.COSTS,)),
        "band": (band, (Format.COSTS,)),
        "floor": (floor, (Format.COSTS,)),
    }
    for name, (value, formats) in given.items():
        if value is not None and file_format not in formats:
            raise BadParameter(f"--{name.replace('_', '-')} belongs to --format {' or '.join(formats)}")
    options = {name: value for name, (value, _) in given.items() if value is not None}
    preload("quorum.export")
    from quorum import export

    run, exporter = quorum.load(folder), getattr(export, f"export_{file_format}")
    show(f"Wrote {exporter(run, output, overwrite, **options)}")
    if file_format in POSED:
        _tell_omissions(run, segment)


def _tell_omissions(run: "Run", segment: int | None) -> None:
    from quorum.export.capture import chosen_segment

    if segment is None and run.report.segments > 1:
        tell(
            f"warning: this is segment {chosen_segment(run)} alone, as the run's {run.report.segments} segments have "
            "unrelated places and scales; --segment exports another"
        )
    if not len(run.map.masks):
        tell("warning: this map is from a release that did not measure motion, so the masks hide no movers")
