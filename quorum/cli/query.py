"""`quorum query`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from rich.box import SIMPLE_HEAD
from rich.table import Table
from typer import Argument, Option

import quorum
from quorum.cli.imports import preload
from quorum.cli.options import AsJson, RunFolder
from quorum.cli.terminal import show, show_json, tell

if TYPE_CHECKING:
    from quorum.mapping import Hit


def command(
    run: RunFolder,
    text: Annotated[str, Argument(metavar="TEXT", help="Such as 'office chair', 'what is moving' or 'what changed'.")],
    limit: Annotated[
        int | None, Option(min=1, help="The most results; by default 10, or all that pass a filter.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find the objects in a map that a question asks for, best first."""
    preload("quorum.pipeline.result")
    hits = quorum.load(run).query(text, limit)
    tell(f"Understood as: {hits.understood}")
    if hits.note:
        tell(hits.note)
    if as_json:
        show_json([hit.to_json() for hit in hits])
    else:
        show(hit_table(hits) if hits else f"Nothing in the map matches {text!r}.")


def hit_table(hits: Sequence["Hit"]) -> Table:
    """Return objects as a table."""
    table = Table(
        "id", "label", "score", "centre x y z", "extent x y z", "motion", box=SIMPLE_HEAD, padding=(0, 1, 0, 0)
    )
    for hit in hits:
        centre, extent = (" ".join(f"{value:5.2f}" for value in vector) for vector in (hit.centre, hit.extent))
        motion = f"{hit.motion} {hit.confidence:.2f}" + (f", {hit.status}" if hit.status else "")
        table.add_row(str(hit.id), hit.label, f"{hit.score:.2f}", centre, extent, motion)
    return table
