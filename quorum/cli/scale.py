"""`quorum scale`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import quorum
from quorum.cli.imports import preload
from quorum.cli.options import Overwrite, RunFolder
from quorum.cli.terminal import show, tell

Pair = tuple[int, int] | None
Coordinates = tuple[float, float, float, float, float, float] | None


def command(
    run: RunFolder,
    metres: Annotated[float, Option("--metres", "--meters", help="The distance that you know.")],
    points: Annotated[Coordinates, Option(metavar="X Y Z X Y Z", help="It is between two points of the map.")] = None,
    objects: Annotated[Pair, Option(metavar="ID ID", help="It is between the centres of two objects.")] = None,
    frames: Annotated[Pair, Option(metavar="N N", help="It is between the cameras of two frames, from 0.")] = None,
    height: Annotated[int | None, Option(metavar="ID", help="It is an object's height, from base to top.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIR", help="Write a new run here, and leave RUN as it is.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Put a run in metres from one known distance."""
    preload("quorum.pipeline.rescaling")
    from quorum.pipeline.rescaling import rescale

    ends = (points[:3], points[3:]) if points else None
    before = quorum.load(run)
    after = rescale(before, metres, points=ends, objects=objects, frames=frames, height=height)
    after.save(output or run, overwrite or output is None)
    if after.report.segments > 1:
        tell("warning: segments that were never joined have units of their own, so only the measured one is in metres")
    scale, factor = after.map.scale, after.map.voxel_size / before.map.voxel_size
    show(f"Scaled {output or run} by {factor:.4g}. Its scale is {scale.source}, ±{scale.uncertainty:.0%}.")
