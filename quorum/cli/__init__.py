"""The `quorum` command. Commands import what they use when called, so that `--help` is instant."""

from collections.abc import Sequence

import typer

from quorum.cli import (
    attend,
    batch,
    doctor,
    eval_attention,
    eval_motion,
    eval_replica,
    evaluate,
    export,
    movability,
    query,
    run,
    scale,
    view,
    weights,
)
from quorum.cli.terminal import tell
from quorum.errors import QuorumError

app = typer.Typer(
    help="Uncalibrated video in, camera poses and an open-vocabulary 3D map out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("run")(run.command)
app.command("query")(query.command)
app.command("view")(view.command)
app.command("export")(export.command)
app.command("attend")(attend.command)
app.command("scale")(scale.command)
app.command("movability")(movability.command)
app.command("batch")(batch.command)
app.command("doctor")(doctor.command)
evaluate.app.command("replica")(eval_replica.command)
evaluate.app.command("motion")(eval_motion.command)
evaluate.app.command("attention")(eval_attention.command)
app.add_typer(evaluate.app, name="eval")
app.add_typer(weights.app, name="weights")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and turn what the user can put right into one line and exit status 1."""
    try:
        app(arguments, prog_name="quorum")
    except (QuorumError, OSError) as error:
        tell(f"error: {error}")
        raise SystemExit(1) from None
