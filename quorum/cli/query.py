"""`quorum query`."""

from typing import Annotated

from rich.box import SIMPLE_HEAD
from rich.table import Table
from typer import Argument, Option

import quorum
from quorum.cli.options import AsJson, RunFolder
from quorum.cli.terminal import show, show_json


def command(
    run: RunFolder,
    text: Annotated[str, Argument(metavar="TEXT", help="What to look for, such as 'office chair'.")],
    limit: Annotated[int, Option(min=1, help="The most results to give.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Find the places in a map that match a description, best first."""
    hits = quorum.load(run).query(text, limit)
    if as_json:
        show_json([hit.to_json() for hit in hits])
    elif not hits:
        show(f"Nothing in the map matches {text!r}.")
    else:
        table = Table("id", "label", "score", "centre x y z", "extent x y z", box=SIMPLE_HEAD)
        for hit in hits:
            centre, extent = (" ".join(f"{value:6.2f}" for value in vector) for vector in (hit.centre, hit.extent))
            table.add_row(str(hit.id), hit.label, f"{hit.score:.3f}", centre, extent)
        show(table)
