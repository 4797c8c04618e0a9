"""`quorum movability`."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from rich.box import SIMPLE_HEAD
from rich.table import Table
from typer import Argument, Option

import quorum
from quorum.cli.imports import preload
from quorum.cli.options import AsJson
from quorum.cli.terminal import show, show_json, tell
from quorum.errors import QuorumError


def command(
    categories: Annotated[
        list[str] | None, Argument(metavar="CATEGORY...", help="Such as chair or 'pallet jack'; by default FILE's.")
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME_OR_FOLDER", help="The language model to ask about new categories.")
    ] = None,
    file: Annotated[
        Path | None, Option("--file", metavar="FILE", help="Your own values. New categories are added to its end.")
    ] = None,
    run: Annotated[Path | None, Option("--apply", metavar="RUN", help="Give FILE's values to a saved run.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show how movable kinds of things are taken to be, from 0 to 1, and fill in new kinds from a language model."""
    if not file and (run or not categories):
        raise QuorumError("--apply needs --file." if run else "Name a category, or give --file.")

    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # its notes on loading are for a model's authors
    preload("quorum.mapping.priors")
    from quorum.mapping.overrides import Override, append_overrides, read_overrides
    from quorum.mapping.priors import DEFAULT_MODEL, look_up

    overrides = read_overrides(file) if file and (file.exists() or run or not categories) else {}
    priors = look_up(categories or list(overrides), overrides, model or DEFAULT_MODEL)
    new = {prior.category: Override(prior.movability, prior.model) for prior in priors if prior.source == "model"}
    if file and new:
        append_overrides(file, new)
        tell(f"Added to {file}, marked as model-labelled: {', '.join(new)}")
    if file and run:
        _apply(file, run)
    if as_json:
        show_json([asdict(prior) for prior in priors])
        return
    table = Table("category", "movability", "source", box=SIMPLE_HEAD)
    for prior in priors:
        origin = prior.source + (f", as {prior.follows}" if prior.follows else "")
        label = (", model-labelled" if prior.model_labelled else "") + (f" by {prior.model}" if prior.model else "")
        table.add_row(prior.category, f"{prior.movability:.2f}", origin + label)
    show(table)


def _apply(file: Path, folder: Path) -> None:
    from quorum.mapping.overrides import apply_overrides, read_overrides

    run = quorum.load(folder)
    before, run.map = run.map, apply_overrides(run.map, read_overrides(file))
    changed = sum(old.movability != new.movability for old, new in zip(before.objects, run.map.objects, strict=True))
    if changed:
        run.save(folder, overwrite=True)
    tell(f"Changed the movability of {changed} of the {len(before.objects)} objects in {folder}.")
