"""Run and score every scene of a folder that says what moved in it."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from quorum.errors import QuorumError
from quorum.evaluation.motion_noise import uncertainty_ablation
from quorum.evaluation.motion_report import plot_motion
from quorum.evaluation.motion_scores import Figures, MotionScore, calibration, score_motion
from quorum.evaluation.motion_truth import MASKS, Truth
from quorum.evaluation.tum import RESULTS, find_scenes
from quorum.pipeline.folder import check_writable, staged
from quorum.pipeline.result import REPORT, Run
from quorum.sources.depth import DEPTH_LIST

PLOT = "motion.png"
RGB, DEPTH = "rgb", "depth"
SUMMED = ("objects", "movers", "true_movers", "false_movers")

Runner = Callable[[str, Path, str], Run | None]  # from a scene's name and folder, and the input; None if there is none


@dataclass
class MotionEvaluation:
    """The outcome of each scene, by input and name."""

    scores: dict[str, dict[str, MotionScore]] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)  # with the reason
    skipped: list[str] = field(default_factory=list)  # for want of masks

    def overall(self, given: str) -> MotionScore:
        """Return one input's figures over all scenes. Scenes count equally in means; objects do in calibration."""
        scores = list(self.scores[given].values())
        forecasts = [forecast for score in scores for forecast in score.forecasts]
        figures = _mean(score.figures for score in scores)
        counts = {key: sum(score.figures.get(key) or 0 for score in scores) for key in SUMMED if key in figures}
        share = counts["false_movers"] / counts["objects"] if counts.get("objects") else None
        names = dict.fromkeys(name for score in scores for name in score.ablations)
        ablations = {name: _mean(score.ablations.get(name, {}) for score in scores) for name in names}
        return MotionScore(
            {**figures, **counts, "false_mover_share": share, **calibration(forecasts)}, ablations, forecasts
        )

    def to_json(self) -> dict[str, Any]:
        """Return the content of `results.json`. A failure leaves no mean: dropping hard scenes would flatter it."""
        inputs = {
            given: {
                "scenes": {name: score.to_json() for name, score in scores.items()},
                "mean": None if self.failed else self.overall(given).to_json(),
            }
            for given, scores in self.scores.items()
        }
        return inputs | {"failed": self.failed, "skipped": self.skipped}


def _mean(rows: Iterable[Figures]) -> Figures:
    columns: dict[str, list[float]] = {}
    for row in rows:
        for key, value in row.items():
            columns.setdefault(key, []).extend([] if value is None else [value])
    return {key: fmean(values) if values else None for key, values in columns.items()}


def evaluate_motion(
    root: Path,
    runner: Runner,
    output: Path,
    overwrite: bool = False,
    *,
    inputs: Sequence[str] = (RGB, DEPTH),
    masks: str = MASKS,
    still: bool = False,
) -> MotionEvaluation:
    """Score each scene under `root` from each input that it has, and save the figures and a plot in `output`.

    `masks` names a scene's folder of mover masks. A scene without it is skipped, or with `still` has no movers.
    """
    scenes = find_scenes(root)
    if not (still or any((scene / masks).is_dir() for scene in scenes.values())):
        raise QuorumError(f"no scene at or under {root} has a {masks}/ folder; name it with --masks, or pass --still")
    check_writable(output, (PLOT, RESULTS), overwrite)
    evaluation = MotionEvaluation()
    for name, scene in scenes.items():
        if not (still or (scene / masks).is_dir()):
            evaluation.skipped.append(name)
            continue
        try:
            truth = Truth(scene, masks)
            for given in inputs:
                if (given == RGB or (scene / DEPTH_LIST).is_file()) and (run := runner(name, scene, given)):
                    score = score_motion(run, truth)
                    score.ablations |= uncertainty_ablation(run, truth) if given == DEPTH else {}
                    evaluation.scores.setdefault(given, {})[name] = score
        except Exception as error:  # whatever went wrong here, the other scenes may have taken hours
            evaluation.failed[name] = str(error) if isinstance(error, QuorumError) else repr(error)
    with staged(output, (PLOT, RESULTS)) as scratch:
        plot_motion({given: evaluation.overall(given) for given in evaluation.scores}, scratch / PLOT)
        (scratch / RESULTS).write_text(json.dumps(evaluation.to_json(), indent=2) + "\n", encoding="utf-8")
    return evaluation


def saved_runner(path: Path) -> Runner:
    """Read runs from an earlier evaluation's folder, from a folder with a run named after each scene, or one run.

    A run counts as one with depth if it was given any.
    """
    if not path.is_dir():
        raise QuorumError(f"{path}: no such folder")
    owner: list[str] = []

    def read(name: str, _: Path, given: str) -> Run | None:
        places = [path / name / RGB, path / name / DEPTH, path / name, path]
        if not (found := [place for place in places if (place / REPORT).is_file()]):
            raise QuorumError(f"{path} has no run named {name}")
        owner.extend([name] * (path in found))
        if len(set(owner)) > 1:
            raise QuorumError(f"{path} is one run, but there are several scenes; name the scene's own folder")
        runs = map(Run.load, sorted(found, key=lambda place: place.name != given))
        return next((run for run in runs if (DEPTH in run.report.inputs) == (given == DEPTH)), None)

    return read
