"""`quorum eval`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Typer

import quorum
from quorum.cli.imports import preload
from quorum.cli.options import (
    AsJson,
    DeviceChoice,
    Estimate,
    EvaluationFolder,
    Overrides,
    Overwrite,
    Preset,
    evaluation_folder,
)
from quorum.cli.run import run_with_progress
from quorum.cli.terminal import show, show_json, tell_problems

app = Typer(help="Score against ground truth.", no_args_is_help=True)


@app.command()
def tum(
    root: Annotated[Path, Argument(metavar="ROOT", help="A sequence in the TUM layout, or a folder of them.")],
    output: EvaluationFolder = None,
    estimate: Estimate = None,
    config: Preset = "default",
    overrides: Overrides = None,
    device: DeviceChoice = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Measure trajectory error on every sequence under ROOT."""
    preload("quorum.pipeline.runner")
    from quorum.evaluation.tables import published_table, score_table
    from quorum.evaluation.trajectory import Trajectory
    from quorum.evaluation.tum import PLOT, evaluate_tum, saved_estimator

    folder = evaluation_folder(output, "tum")
    settings = quorum.load_config(config, overrides or ())

    def track(name: str, scene: Path) -> Trajectory:
        run = run_with_progress(scene, folder / name, settings, device, overwrite)
        return run.timestamps, run.poses

    evaluation = evaluate_tum(root, saved_estimator(estimate, root) if estimate else track, folder, overwrite)
    if as_json:
        show_json(evaluation.to_json() | {"plot": str(folder / PLOT)})
    elif evaluation.scores:
        show(score_table(evaluation))
        for name, score in evaluation.scores.items():
            for note in score.notes:
                show(f"{name}: {note}")
        show(published_table(evaluation))
        show(f"Plot: {folder / PLOT}")
    tell_problems(evaluation.skipped, "ground truth", evaluation.failed)
