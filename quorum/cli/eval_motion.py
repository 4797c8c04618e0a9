"""`quorum eval motion`."""

from enum import StrEnum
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
from quorum.cli.terminal import show, show_json, tell_problems
from quorum.errors import QuorumError


class Given(StrEnum):
    RGB = "rgb"
    DEPTH = "depth"


def command(
    root: Annotated[Path, Argument(metavar="ROOT", help="A TUM-layout scene with mover masks, or a folder of them.")],
    output: EvaluationFolder = None,
    estimate: Estimate = None,
    only: Annotated[Given | None, Option("--input", help="By default both, where a scene has depth.txt.")] = None,
    masks: Annotated[str, Option(metavar="NAME", help="Each scene's folder of mover masks.")] = "moving",
    still: Annotated[bool, Option("--still", help="Take it that nothing moves in a scene without masks.")] = False,
    config: Preset = "default",
    overrides: Overrides = None,
    device: DeviceChoice = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Measure how well movers are found, outlined and ranked in every scene under ROOT."""
    preload("quorum.pipeline.runner")
    from quorum.evaluation.motion import DEPTH, PLOT, evaluate_motion, saved_runner
    from quorum.evaluation.motion_report import motion_tables
    from quorum.sources.depth import DEPTH_LIST

    folder = evaluation_folder(output, "motion")
    settings = quorum.load_config(config, overrides or ())

    def run(name: str, scene: Path, given: str) -> "quorum.Run":
        depth = scene / DEPTH_LIST if given == DEPTH else None
        return run_with_progress(scene, folder / name / given, settings, device, overwrite, depth=depth)

    runner, inputs = saved_runner(estimate) if estimate else run, [given.value for given in ([only] if only else Given)]
    evaluation = evaluate_motion(root, runner, folder, overwrite, inputs=inputs, masks=masks, still=still)
    if as_json:
        show_json(evaluation.to_json() | {"plot": str(folder / PLOT)})
    elif evaluation.scores:
        for given, scores in evaluation.scores.items():
            for table in motion_tables(given, scores, None if evaluation.failed else evaluation.overall(given)):
                show(table)
        show(f"Plot: {folder / PLOT}")
    tell_problems(evaluation.skipped, f"{masks}/ folder", evaluation.failed)
    if not evaluation.scores:
        raise QuorumError(f"no scene has a run from {' or '.join(inputs)}")
