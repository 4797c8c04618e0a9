"""A run's report as one HTML file that needs no network and no scripts."""

import math
import re
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING

from quorum.mapping import Map, MapObject
from quorum.pipeline.palette import Pixels
from quorum.pipeline.summary import summary_picture
from quorum.pipeline.things import image_tag, lengths, motion_tag, notable, plain, table, thumbnail

if TYPE_CHECKING:
    from quorum.pipeline.result import Run

THUMBNAILS, THUMBNAIL_SIDE = 96, 112
ADDRESS = re.compile(r"\b[a-z][a-z0-9+.-]*://\S+", re.IGNORECASE)
FOLDERS = re.compile(r"(?<![\w.<])(?:~|[A-Za-z]:)?[\\/]+[^\s\\/][^\n]*[\\/]")  # names may hold spaces


def write_page(run: "Run", path: Path, summary: Pixels | None = None) -> None:
    """Write the report. `summary` saves drawing that picture again."""
    report, world = run.report, run.map
    things = notable(world) + [thing for thing in world.objects if thing.status == "removed" and thing.part_of is None]
    counts = {
        f"of {report.frames:,} frames tracked": report.tracked,
        "keyframes": report.keyframes,
        "segments": report.segments,
        "loops": report.loops,
        "objects": len(things),
        "moving": sum(thing.motion == "moving" for thing in things),
    } | ({"visits": world.visits} if world.visits > 1 else {})
    page = Template(files("quorum.pipeline").joinpath("page.html").read_text(encoding="utf-8")).substitute(
        counts="".join(f"<li><b>{count:,}</b>{name}</li>" for name, count in counts.items()),
        warnings="".join(f'<p class="warning">{plain(_private(text))}</p>' for text in report.warnings),
        summary=image_tag(
            summary_picture(run) if summary is None else summary, "The map from above, and keyframes with their depth"
        ),
        camera=table(_camera(run)),
        map=table(_map(world)),
        seconds=f"{report.seconds:.1f} s on {plain(report.backend)}",
        stages=_stages(report.stages),
        objects=_objects(world, things),
    )
    path.write_text(page, encoding="utf-8")


def _private(text: str) -> str:
    """Return a message without addresses, which can hold passwords, and without folders, which name people."""
    return FOLDERS.sub("…/", ADDRESS.sub("(address)", text))


def _camera(run: "Run") -> dict[str, str]:
    camera = run.camera
    angle = math.degrees(2 * math.atan(camera.width / camera.fx / 2))
    return {
        "Image": f"{camera.width} × {camera.height} px",
        "Focal length": f"{camera.fx:.1f}, {camera.fy:.1f} px ({angle:.0f}° wide)",
        "Centre": f"{camera.cx:.1f}, {camera.cy:.1f} px",
        "Distortion": f"k1 {camera.k1:z.3f}, k2 {camera.k2:z.3f}",
        "Readout": f"{1000 * camera.readout:z.0f} ms",
        "Given": ", ".join(run.report.inputs) or "only the frames",
    }


def _map(world: Map) -> dict[str, str]:
    return {
        "Scale": _private(str(world.scale)),
        "Up": world.ground.source if world.ground else "unknown",
        "Voxels": f"{len(world.members):,} of side {world.voxel_size:.2g}{' m' if world.scale.metric else ''}",
    }


def _stages(seconds: dict[str, float]) -> str:
    longest = max(seconds.values(), default=0) or 1
    return "".join(
        f'<dt>{plain(name)}</dt><dd><i style="width:{70 * spent / longest:.1f}%"></i>{spent:.1f} s</dd>'
        for name, spent in seconds.items()
    )


def _objects(world: Map, things: list[MapObject]) -> str:
    if not things:
        return f"<p>{'No objects were found.' if world.searchable else 'This run has no field to find objects in.'}</p>"
    cards = [
        f"<li>{image_tag(thumbnail(world, thing, THUMBNAIL_SIDE)) if rank < THUMBNAILS else ''}<div>"
        f"<b>{plain(thing.label)}</b> <small>#{plain(thing.id)}</small><br>{motion_tag(thing)}<br>"
        f"<small>{lengths(world, thing.box.size, ' × ')}<br>"
        f"at {lengths(world, thing.box.centre, ', ')}</small></div></li>"
        for rank, thing in enumerate(things)
    ]
    return f'<ul class="objects">{"".join(cards)}</ul>'
