"""`quorum attend`."""

from dataclasses import replace
from enum import StrEnum
from typing import Annotated

from rich.box import SIMPLE_HEAD
from rich.table import Table
from typer import Option

import quorum
from quorum.cli.imports import preload
from quorum.cli.options import AsJson, RunFolder
from quorum.cli.query import hit_table
from quorum.cli.terminal import show, show_json


class Policy(StrEnum):
    WHITTLE = "whittle"
    SQRT = "sqrt"
    OLDEST = "oldest"
    RECENCY = "recency"
    THOMPSON = "thompson"
    PRIOR = "prior"


def command(
    run: RunFolder,
    budget: Annotated[int, Option(min=1, metavar="K", help="How many objects can be checked.")],
    task: Annotated[str | None, Option(metavar="TEXT", help="What is to be done, such as 'make coffee'.")] = None,
    policy: Annotated[Policy, Option(help="How urgency follows from rate, age and importance.")] = Policy.WHITTLE,
    as_json: AsJson = False,
) -> None:
    """List the objects to check at the next visit, most urgent first, and the viewpoints that cover them."""
    preload("quorum.pipeline.result")
    from quorum.attention import attend

    loaded = quorum.load(run)
    plan, numbers = attend(loaded.map, budget, task, policy.value), loaded.numbering.tolist()
    viewpoints = [one if one.frame is None else replace(one, frame=numbers[one.frame]) for one in plan.viewpoints]
    plan = replace(plan, viewpoints=viewpoints)
    if as_json:
        show_json(plan.to_json())
        return
    if not plan.objects:
        show("The map has no objects to check.")
        return
    table = Table("frame", "position x y z", "facing x y z", "sees", title="Viewpoints", box=SIMPLE_HEAD)
    for viewpoint in plan.viewpoints:
        pose = viewpoint.T_world_camera
        position, facing = (" ".join(f"{value:5.2f}" for value in pose[:3, axis].tolist()) for axis in (3, 2))
        frame = "earlier visit" if viewpoint.frame is None else str(viewpoint.frame)
        table.add_row(frame, position, facing, ", ".join(map(str, viewpoint.objects)))
    show(hit_table(plan.objects))
    show(table)
