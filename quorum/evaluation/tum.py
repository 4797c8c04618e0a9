"""Run and score every sequence of a folder in the TUM layout."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from quorum.errors import QuorumError
from quorum.evaluation.plot import plot_trajectories
from quorum.evaluation.published import published_ate
from quorum.evaluation.scenes import scenes_under
from quorum.evaluation.trajectory import Score, Trajectory, score_trajectory
from quorum.pipeline.folder import check_writable, staged
from quorum.pipeline.result import TRAJECTORY
from quorum.sources.tum import FRAME_LIST, read_frame_list, read_trajectory

GROUND_TRUTH = "groundtruth.txt"
PLOT, RESULTS = "trajectories.png", "results.json"
AVERAGED = ("ate_cm", "ate_rigid_cm", "rotation_deg", "tracked")

Estimator = Callable[[str, Path], Trajectory]  # from a scene's name and folder


@dataclass
class Evaluation:
    """The outcome of each scene, by name."""

    scores: dict[str, Score] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)  # with the reason
    skipped: list[str] = field(default_factory=list)  # for want of ground truth

    def mean(self) -> dict[str, float | None]:
        """Return the mean of each figure, or None if any scene lacks it: dropping hard scenes would flatter it."""
        columns = {key: [getattr(score, key) for score in self.scores.values()] for key in AVERAGED}
        return {
            key: fmean(values) if values and None not in values and not self.failed else None
            for key, values in columns.items()
        }

    def to_json(self) -> dict[str, Any]:
        """Return the content of `results.json`."""
        scenes = {
            name: score.to_json() | {"published_ate_cm": published_ate(name)} for name, score in self.scores.items()
        }
        return {"scenes": scenes, "mean": self.mean(), "failed": self.failed, "skipped": self.skipped}


def evaluate_tum(root: Path, estimator: Estimator, output: Path, overwrite: bool = False) -> Evaluation:
    """Score the estimator on each scene under `root`, and save the figures and a plot in `output`."""
    scenes = find_scenes(root)
    check_writable(output, (PLOT, RESULTS), overwrite)
    evaluation = Evaluation()
    for name, scene in scenes.items():
        if not (scene / GROUND_TRUTH).is_file():
            evaluation.skipped.append(name)
            continue
        try:
            truth = read_trajectory(scene / GROUND_TRUTH)
            frame_times = np.array([timestamp for timestamp, _ in read_frame_list(scene / FRAME_LIST)])
            evaluation.scores[name] = score_trajectory(estimator(name, scene), truth, frame_times)
        except Exception as error:  # whatever went wrong here, the other scenes may have taken hours
            evaluation.failed[name] = str(error) if isinstance(error, QuorumError) else repr(error)
    with staged(output, (PLOT, RESULTS)) as scratch:
        plot_trajectories(evaluation.scores, scratch / PLOT)
        (scratch / RESULTS).write_text(json.dumps(evaluation.to_json(), indent=2) + "\n", encoding="utf-8")
    return evaluation


def find_scenes(root: Path) -> dict[str, Path]:
    """Return the folders with an `rgb.txt` at or below `root`, named by their path from it."""
    scenes = scenes_under(root, lambda folder: (folder / FRAME_LIST).is_file())
    if not any((scene / GROUND_TRUTH).is_file() for scene in scenes.values()):
        raise QuorumError(f"found no folder with {FRAME_LIST} and {GROUND_TRUTH} at or under {root}")
    return scenes


def saved_estimator(path: Path, root: Path) -> Estimator:
    """Read estimates from a trajectory file, a run, or a folder with a run or `NAME.txt` for each scene."""
    single = path / TRAJECTORY if path.is_dir() else path
    if not path.exists():
        raise QuorumError(f"{path}: no such file or folder")
    if single.is_file() and len(find_scenes(root)) > 1:
        raise QuorumError(f"{path} is one trajectory, but {root} has several scenes; name the scene's own folder")

    def read(name: str, _: Path) -> Trajectory:
        for candidate in (single, path / name / TRAJECTORY, path / f"{name}.txt"):
            if candidate.is_file():
                return read_trajectory(candidate)
        raise QuorumError(f"{path} has neither {name}/{TRAJECTORY} nor {name}.txt")

    return read
