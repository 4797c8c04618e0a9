"""Estimated paths drawn over the true ones."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from quorum.evaluation.trajectory import Score

MAX_COLUMNS = 4


def plot_trajectories(scores: Mapping[str, Score], path: Path) -> None:
    """Save one panel a scene, along the two world axes on which its true path is widest."""
    columns = min(max(len(scores), 1), MAX_COLUMNS)
    rows = max(math.ceil(len(scores) / columns), 1)
    figure = Figure(figsize=(5 * columns, 4.5 * rows), dpi=100, layout="constrained")
    for index, (name, score) in enumerate(scores.items(), 1):
        axes = figure.add_subplot(rows, columns, index)
        plane = np.sort(np.argsort(score.truth.std(0))[1:])
        axes.plot(*score.truth[:, plane].T, color="0.3", linestyle="--", linewidth=1, label="truth")
        axes.plot(*score.aligned[:, plane].T, color="C0", linewidth=1, label="estimate")
        axes.set(xlabel=f"{'xyz'[plane[0]]} (m)", ylabel=f"{'xyz'[plane[1]]} (m)")
        axes.set_aspect("equal", adjustable="datalim")
        ate = "undefined" if score.ate_cm is None else f"{score.ate_cm:.2f} cm"
        axes.set_title(f"{name}\nATE {ate}", parse_math=False)
        axes.legend(loc="upper right")
    figure.savefig(path, format="png")
