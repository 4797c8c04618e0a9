"""The map's objects as JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from quorum.errors import QuorumError
from quorum.geometry.view import EARLIER_VISIT
from quorum.mapping import Hit, Map, MapObject
from quorum.pipeline.folder import check_writable, staged
from quorum.pipeline.result import Run

FILE_NAME = "objects.json"


def export_objects(run: Run, folder: str | Path, overwrite: bool = False) -> Path:
    """Write `objects.json`, in the trajectory's frame, and return its path."""
    folder, world = Path(folder), run.map
    if not world.searchable:
        raise QuorumError("this map has no objects: run again without `--config geometry`")
    check_writable(folder, [FILE_NAME], overwrite)
    numbering = run.numbering.tolist()
    listing = {
        "units": "metres" if world.scale.metric else "arbitrary",
        "scale_source": world.scale.source,
        "ground": world.ground and asdict(world.ground),
        "objects": [_entry(world, thing, numbering) for thing in world.objects],
    }
    with staged(folder, [FILE_NAME]) as scratch:
        (scratch / FILE_NAME).write_text(json.dumps(listing, indent=2, allow_nan=False) + "\n", encoding="utf-8")
    return folder / FILE_NAME


def _entry(world: Map, thing: MapObject, numbering: Sequence[int]) -> dict[str, Any]:
    views, index = world.views, thing.best_view.view
    frame = int(views.frames[index])
    return {name: value for name, value in Hit.of(thing, 1.0).to_json().items() if name != "score"} | {
        "box": asdict(thing.box),
        "segment": int(views.segments[index]),
        "movability": thing.movability,
        "observed": asdict(thing.observed),
        "best_view": {
            "frame": None if frame == EARLIER_VISIT else numbering[frame],
            "region": thing.best_view.region,
        },
        "track": [asdict(point) | {"frame": numbering[point.frame]} for point in thing.track],
        "present": thing.present,
        "history": [asdict(change) for change in thing.history],
        "part_of": thing.part_of,
    }
