"""`quorum weights`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from rich.box import SIMPLE_HEAD
from rich.table import Table
from typer import Argument, Context, Exit, Option, Typer

from quorum.cli.options import AsJson, Overrides
from quorum.cli.terminal import show, show_json, tell
from quorum.errors import QuorumError

if TYPE_CHECKING:
    from quorum.models.catalogue import Model

app = Typer(help="List, fetch and verify models. Set QUORUM_WEIGHTS to keep them in a folder of your own.")

Names = Annotated[list[str] | None, Argument(metavar="[MODEL]...", help="As `quorum weights` lists them.")]
Preset = Annotated[str | None, Option("--config", metavar="NAME_OR_FILE", help="The models that this preset needs.")]


@app.callback(invoke_without_command=True)
def default(context: Context, as_json: AsJson = False) -> None:
    """List the models if no command is given."""
    context.obj = as_json
    if context.invoked_subcommand is None:
        list_models(context)


@app.command("list")
def list_models(context: Context, as_json: AsJson = False) -> None:
    """Show every model, and whether it is here."""
    from quorum.models.catalogue import MODELS

    entries = [_describe(model) for model in MODELS.values()]
    if as_json or context.obj:
        show_json(entries)
        return
    table = Table("model", "use", "size", "licence", "here", box=SIMPLE_HEAD)
    table.columns[0].no_wrap = True
    for entry in entries:
        here = "yes" if entry["present"] else "on first use" if entry["default"] else "no"
        table.add_row(entry["name"], entry["use"], f"{entry['megabytes']} MB", entry["licence"], here)
    show(table)


@app.command()
def fetch(
    context: Context,
    names: Names = None,
    preset: Preset = None,
    overrides: Overrides = None,
    again: Annotated[bool, Option("--again", help="Download and replace files that are here already.")] = False,
    as_json: AsJson = False,
) -> None:
    """Download models: those named, those of --config, or else the default ones."""
    from quorum.pipeline import weights

    models = _chosen(names, preset, overrides) if names or preset or overrides else _chosen(None, "default", None)
    _each(models, partial(weights.fetch, again=again), lambda entry: f"in {entry['folder']}", as_json or context.obj)


@app.command()
def verify(
    context: Context, names: Names = None, preset: Preset = None, overrides: Overrides = None, as_json: AsJson = False
) -> None:
    """Check models without the network: those named, those of --config, or else all that are here."""
    from quorum.models import catalogue, hub
    from quorum.pipeline import weights

    if names or preset or overrides:
        models = _chosen(names, preset, overrides)
    elif not (models := list(filter(hub.locate, catalogue.MODELS.values()))):
        raise QuorumError("no model is here yet: run `quorum weights fetch`")
    _each(models, weights.verify, lambda entry: f"verified by {' and '.join(entry['checks'])}", as_json or context.obj)


def _chosen(names: list[str] | None, preset: str | None, overrides: list[str] | None) -> list["Model"]:
    from quorum.config import load_config
    from quorum.pipeline import stack, weights

    needed = stack.needed_models(load_config(preset or "default", overrides or ())) if preset or overrides else []
    return weights.named(list(dict.fromkeys([*(names or ()), *(model.name for model in needed)])))


def _describe(model: "Model") -> dict[str, Any]:
    from quorum.models import hub
    from quorum.pipeline import weights

    folder = hub.locate(model)
    facts = {key: value for key, value in vars(model).items() if key != "sha256"}
    return facts | {"checks": weights.checks(model), "present": bool(folder), "folder": folder and str(folder)}


def _each(
    models: Sequence["Model"], act: Callable[["Model"], None], success: Callable[[dict[str, Any]], str], as_json: bool
) -> None:
    """Act on every model, whichever fail, and exit with status 1 if any did."""
    entries = []
    for model in models:
        try:
            act(model)
            error = None
        except (QuorumError, OSError) as failure:
            error = str(failure)
            tell(f"error: {error}")
        entries.append(_describe(model) | {"ok": error is None, "error": error})
        if error is None and not as_json:
            show(f"{model.name}: {success(entries[-1])}")
    if as_json:
        show_json(entries)
    elif not models:
        show("These settings need no model.")
    if not all(entry["ok"] for entry in entries):
        raise Exit(1)
