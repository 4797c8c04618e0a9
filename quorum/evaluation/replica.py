"""Run and score every scene of a folder in Replica's layout."""

import json
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from quorum.config import Config
from quorum.config.load import with_settings
from quorum.errors import QuorumError
from quorum.evaluation.scenes import scenes_under
from quorum.evaluation.semantic import FIGURES, SETTINGS, segment_map
from quorum.evaluation.semantic_report import plot_segmentation, published
from quorum.evaluation.semantic_truth import TRUTH_FILES, read_truth, truth_file
from quorum.evaluation.trajectory import MIN_ESTIMATED_SPREAD, MIN_TRUE_SPREAD_M, associate
from quorum.geometry.pose import inverse
from quorum.geometry.registration import nearest_rotation
from quorum.geometry.similarity import Similarity
from quorum.pipeline.folder import check_writable, staged
from quorum.pipeline.inputs import Inputs
from quorum.pipeline.result import REPORT, Run
from quorum.pipeline.runner import Progress
from quorum.pipeline.session import Session
from quorum.sources import Frame, known_camera, open_source, replica
from quorum.sources.poses import GivenPoses

PICTURE, RESULTS = "segmentation.png", "results.json"
POSED_STRIDE = 11  # the protocol's, when poses are given
SAME_POSE = 1e-3  # files round their poses
ORIENTATION = 1e-4  # against positions: it settles the roll about a straight path, and changes no other alignment

Mapper = Callable[[str, Path], Run]  # from a scene's name and folder


@dataclass
class ReplicaEvaluation:
    """The outcome of each scene, by name."""

    true_geometry: bool
    # The figures of each of the SETTINGS after Sim(3) alignment, and the same under "first_pose".
    scores: dict[str, dict[str, Any]] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)  # with the reason
    skipped: list[str] = field(default_factory=list)  # for want of ground truth

    def mean(self, first_pose: bool = False) -> dict[str, dict[str, float | None]]:
        """Return each setting's means, which are None if a scene failed: dropping hard scenes would flatter them."""
        rows = [score["first_pose"] if first_pose else score for score in self.scores.values()]
        whole = rows and not self.failed
        return {
            setting: {figure: fmean(row[setting][figure] for row in rows) if whole else None for figure in FIGURES}
            for setting in SETTINGS
        }

    def to_json(self) -> dict[str, Any]:
        """Return the content of `results.json`."""
        return {
            "true_geometry": self.true_geometry,
            "mean": self.mean(),
            "mean_first_pose": self.mean(first_pose=True),
            "scenes": self.scores,
            "failed": self.failed,
            "skipped": self.skipped,
            "published": published(),
        }


def evaluate_replica(
    root: Path, mapper: Mapper, output: Path, true_geometry: bool = False, overwrite: bool = False
) -> ReplicaEvaluation:
    """Score the mapper on each scene under `root`, and save the figures and a picture of each in `output`.

    With `true_geometry` its maps are taken to be in the scene's frame already.
    """
    scenes = scenes_under(root, replica.is_scene)
    labelled = {name: scene for name, scene in scenes.items() if truth_file(scene)}
    if not labelled:
        lacking = " or ".join(TRUTH_FILES) if scenes else f"{replica.RESULTS}/{replica.FRAME_PREFIX}*.jpg"
        raise QuorumError(f"found no scene with {lacking} at or under {root}")
    check_writable(output, [RESULTS, *(f"{name}/{PICTURE}" for name in labelled)], overwrite)
    evaluation = ReplicaEvaluation(true_geometry, skipped=[name for name in scenes if name not in labelled])
    for name, scene in labelled.items():
        try:
            evaluation.scores[name] = _score(name, scene, mapper, output / name, true_geometry)
        except Exception as error:  # whatever went wrong here, the other scenes may have taken hours
            evaluation.failed[name] = str(error) if isinstance(error, QuorumError) else repr(error)
    with staged(output, (RESULTS,)) as scratch:
        (scratch / RESULTS).write_text(json.dumps(evaluation.to_json(), indent=2) + "\n", encoding="utf-8")
    return evaluation


def saved_mapper(path: Path, root: Path) -> Mapper:
    """Read maps from a run, or from a folder with a run for each scene."""
    single = (path / REPORT).is_file()
    if not path.is_dir():
        raise QuorumError(f"{path}: no such folder")
    if single and len(scenes_under(root, replica.is_scene)) > 1:
        raise QuorumError(f"{path} is one run, but {root} has several scenes; name the scene's own folder")
    return lambda name, _: Run.load(path if single else path / name)


def _score(name: str, scene: Path, mapper: Mapper, folder: Path, true_geometry: bool) -> dict[str, Any]:
    truth, (times, true_poses) = read_truth(scene), _true_path(scene)  # before the run, which takes minutes
    run = mapper(name, scene)
    ours, theirs = associate(run.timestamps, times)
    if not len(ours):
        raise QuorumError("the run has no pose at the time of any frame")
    poses, true_poses = torch.from_numpy(run.poses[ours]), true_poses[theirs]
    if true_geometry and not torch.allclose(poses, true_poses, atol=SAME_POSE):
        raise QuorumError("the run was not made with the true poses; leave out --true-geometry")
    fitted = Similarity() if true_geometry else align(poses, true_poses)
    aligned = placed = segment_map(run.map, fitted, truth)
    if not true_geometry:
        placed = segment_map(run.map, Similarity(true_poses[0] @ inverse(poses[0])), truth)
    with staged(folder, (PICTURE,)) as scratch:
        plot_segmentation(name, aligned, scratch / PICTURE)
    return {setting: result.to_json() for setting, result in aligned.items()} | {
        "first_pose": {setting: result.to_json() for setting, result in placed.items()},
        "scale": fitted.scale,
        "segments": run.report.segments,
        "picture": str(folder / PICTURE),
    }


def _true_path(scene: Path) -> tuple[NDArray[np.float64], Tensor]:
    """Return the time (n,) and true pose (n, 4, 4) of each frame."""
    times, given = open_source(scene).listed_times or [], GivenPoses(scene / replica.POSES)
    if len(given) != len(times):
        raise QuorumError(f"{given.path} has {len(given)} poses for {len(times)} frames")
    poses = [given.of(Frame(index, time, np.empty(0, np.uint8), index)) for index, time in enumerate(times)]
    return np.array(times), torch.from_numpy(np.array(poses))


def align(poses: Tensor, true_poses: Tensor) -> Similarity:
    """Return the similarity that best takes the positions of cameras (n, 4, 4) to the true ones."""
    ours, theirs = poses[:, :3, 3], true_poses[:, :3, 3]
    centred, true_centred = ours - ours.mean(0), theirs - theirs.mean(0)
    spread, true_spread = (float(offsets.square().sum(1).mean().sqrt()) for offsets in (centred, true_centred))
    if spread < MIN_ESTIMATED_SPREAD or true_spread < MIN_TRUE_SPREAD_M:
        raise QuorumError("the camera does not move, so the map cannot be aligned; try --true-geometry")
    correlation = true_centred.T @ centred / (len(poses) * spread * true_spread)
    rotation = nearest_rotation(correlation + ORIENTATION * (true_poses[:, :3, :3] @ poses[:, :3, :3].mT).mean(0))
    scale = float((rotation * correlation).sum()) * true_spread / spread
    T_true_ours = torch.eye(4, dtype=torch.float64)
    T_true_ours[:3, :3], T_true_ours[:3, 3] = rotation, theirs.mean(0) - scale * rotation @ ours.mean(0)
    return Similarity(T_true_ours, scale)


def map_with_true_geometry(
    scene: Path, config: Config, device: str | None = None, progress: Callable[[Progress], None] = lambda _: None
) -> Run:
    """Map every 11th frame of a scene, given its calibration, depth and poses."""
    files, source = replica.geometry(scene), open_source(scene)
    known = {"camera.calibration": files.intrinsics, "inputs.depth": files.depth, "inputs.poses": files.poses}
    settings = with_settings(config, known)
    camera, inputs = known_camera(settings.camera, (source.width, source.height)), Inputs.open(settings.inputs, source)
    session = Session(settings, device, camera, posed=True)
    with closing(source.frames()) as frames:
        for frame in frames:
            if frame.position % POSED_STRIDE == 0 and inputs.depth and inputs.poses:
                session.track(frame.image, frame.timestamp, inputs.depth.of(frame), inputs.poses.of(frame))
            progress(Progress(frame.index + 1, source.length_hint, session.keyframes))
    run = session.finish()
    run.report.warnings = [*source.warnings, *run.report.warnings]
    return run
