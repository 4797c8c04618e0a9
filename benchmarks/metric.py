"""Score the scale and the vertical of saved runs against the true paths of their TUM-layout sequences.

python benchmarks/metric.py RUN SEQUENCE UP [RUN SEQUENCE UP]...

UP is the true world's up axis (z for TUM and the rooms; also x, y, -x, -y, -z), or none where that is not known.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from harness import print_table
from scipy.spatial.transform import Rotation

import quorum
from quorum.evaluation.trajectory import associate, score_trajectory
from quorum.mapping.views import main_views
from quorum.sources import read_trajectory

AXES = dict(zip(("x", "y", "z", "-x", "-y", "-z"), np.concatenate([np.eye(3), -np.eye(3)]), strict=True))


def score(run: quorum.Run, sequence: Path, up: str) -> tuple[float | None, float | None]:
    """Return the relative error of the largest segment's lengths, and the error of its vertical in degrees."""
    segments = run.map.views.segments
    main = torch.isin(torch.from_numpy(run.segments), segments[main_views(segments)]).numpy()
    times, poses, truth = run.timestamps[main], run.poses[main], read_trajectory(sequence / "groundtruth.txt")
    to_truth = score_trajectory((times, poses), truth, times).scale
    error = 1 / to_truth - 1 if to_truth and run.map.scale.metric else None
    if up == "none" or run.map.ground is None:
        return error, None
    # From the cameras' rotations, as the positions of a short or straight path leave the alignment's rotation loose.
    ours, theirs = associate(times, truth[0])
    turn = Rotation.from_matrix(truth[1][theirs, :3, :3] @ poses[ours, :3, :3].transpose(0, 2, 1)).mean()
    return error, float(np.degrees(np.arccos(np.clip(turn.apply(run.map.ground.up) @ AXES[up], -1, 1))))


def main(arguments: list[str]) -> None:
    if not arguments or len(arguments) % 3 or not set(arguments[2::3]) <= {*AXES, "none"}:
        sys.exit(__doc__)
    rows, errors, deviations = [], [], []
    for folder, sequence, up in np.reshape(arguments, (-1, 3)).tolist():
        run = quorum.load(folder)
        scale, (error, tilt) = run.map.scale, score(run, Path(sequence), up)
        figures = ["none", "none"] if error is None else [f"{error:+.1%}", f"{scale.uncertainty:.1%}"]
        rows.append([Path(sequence).name, *figures, "unknown" if tilt is None else f"{tilt:.2f}", scale.source])
        errors.append(np.inf if error is None else abs(error))
        deviations.append(scale.uncertainty or 0.0)
    print_table(["Sequence", "Scale error", "Stated deviation", "Vertical, °", "Source"], rows)
    one, two = (int((np.array(errors) <= n * np.array(deviations)).sum()) for n in (1, 2))
    print(f"Median scale error {np.median(errors):.1%}, worst {max(errors):.1%}; a run with no scale counts as inf.")
    print(f"Of {len(rows)} errors, {one} are within one stated deviation and {two} within two.")


if __name__ == "__main__":
    main(sys.argv[1:])
