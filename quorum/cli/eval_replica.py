"""`quorum eval replica`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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
from quorum.cli.terminal import progress_bar, show, show_json, tell, tell_problems
from quorum.errors import QuorumError


def command(
    root: Annotated[Path, Argument(metavar="ROOT", help="A scene in Replica's layout, or a folder of them.")],
    true_geometry: Annotated[
        bool, Option("--true-geometry", help="Use the given depth, poses and calibration, on every 11th frame.")
    ] = False,
    output: EvaluationFolder = None,
    estimate: Estimate = None,
    config: Preset = "default",
    overrides: Overrides = None,
    device: DeviceChoice = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Measure open-vocabulary segmentation of the map on every scene under ROOT."""
    preload("quorum.pipeline.runner")
    from quorum.evaluation.replica import PICTURE, evaluate_replica, map_with_true_geometry, saved_mapper
    from quorum.evaluation.semantic_report import tables
    from quorum.pipeline.result import Run, check_output

    folder = evaluation_folder(output, "replica")
    settings = quorum.load_config(config, overrides or ())
    if not settings.field.enabled:
        raise QuorumError("there is nothing to label without the field: leave out `--config geometry`")
    saved = saved_mapper(estimate, root) if estimate else None

    def build(name: str, scene: Path) -> Run:
        if saved:
            run = saved(name, scene)
        elif true_geometry:
            check_output(folder / name, overwrite)
            with progress_bar(scene.name) as update:
                run = map_with_true_geometry(scene, settings, device.value if device else None, update)
            run.save(folder / name, overwrite)
            for warning in run.report.warnings:
                tell(f"warning: {warning}")
        else:
            run = run_with_progress(scene, folder / name, settings, device, overwrite)
        tell(f"{name}: scoring; class names that are not cached yet take a few seconds each")
        return run

    evaluation = evaluate_replica(root, build, folder, true_geometry, overwrite)
    if as_json:
        show_json(evaluation.to_json())
    elif evaluation.scores:
        for table in tables(evaluation.to_json()):
            show(table)
        show(f"Pictures: {PICTURE} in each scene's folder under {folder}")
    tell_problems(evaluation.skipped, "ground truth", evaluation.failed)
