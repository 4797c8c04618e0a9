"""`quorum batch`."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.box import SIMPLE_HEAD
from rich.table import Table
from typer import Argument, Option

from quorum.cli.imports import preload
from quorum.cli.options import AsJson, DeviceChoice, Overrides, Preset
from quorum.cli.terminal import show, show_json, tell, tell_problems

if TYPE_CHECKING:
    from quorum.pipeline.batch import Outcome


def command(
    inputs: Annotated[list[str], Argument(metavar="INPUT...", help="Clips, or folders to search for clips.")],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Gets one run folder for each clip.")],
    config: Preset = "default",
    overrides: Overrides = None,
    workers: Annotated[
        int | None, Option(min=1, metavar="N", help="Clips at a time; by default as many as fit.")
    ] = None,
    address: Annotated[
        str | None, Option(metavar="HOST:PORT", help="A running Ray cluster, or auto. By default a private one starts.")
    ] = None,
    device: DeviceChoice = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Run every clip again from its start.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run many clips on Ray. Repeat the command to finish what is left."""
    preload("quorum.pipeline.batch")
    from quorum.pipeline.batch import batch

    outcomes = batch(
        inputs,
        output,
        config=config,
        overrides=overrides or (),
        device=device.value if device else None,
        workers=workers,
        address=address,
        overwrite=overwrite,
        progress=_announce,
    )
    if as_json:
        show_json([asdict(one) | {"input": str(one.input), "output": str(one.output)} for one in outcomes])
    else:
        show(_table(outcomes))
        counts = Counter(outcome.status for outcome in outcomes)
        show(", ".join(f"{count} {status}" for status, count in counts.items()) + f". The runs are in {output}.")
    tell_problems([], "", {outcome.output.name: outcome.error for outcome in outcomes if outcome.error is not None})


def _announce(outcome: "Outcome", number: int, total: int) -> None:
    tell(f"[{number}/{total}] {outcome.input}: {outcome.status}")
    if outcome.report is not None and outcome.status != "skipped":
        for warning in outcome.report.warnings:
            tell(f"warning: {outcome.output.name}: {warning}")


def _table(outcomes: list["Outcome"]) -> Table:
    table = Table("run", "status", "tracked", "keyframes", "seconds", box=SIMPLE_HEAD)
    table.columns[0].overflow = "fold"
    for outcome in outcomes:
        report = outcome.report
        figures = (
            [f"{report.tracked}/{report.frames}", str(report.keyframes), f"{report.seconds:.1f}"] if report else []
        )
        table.add_row(outcome.output.name, outcome.status, *figures)
    return table
