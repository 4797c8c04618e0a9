"""A motion evaluation as tables and a figure."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from rich.table import Table
from rich.text import Text

from quorum.evaluation.motion_scores import Figures, MotionScore, reliability
from quorum.evaluation.tables import cell, figure_table

SCENE = {
    "moving_ap": ("moving AP", ".2f"),
    "could_move_ap": ("could move AP", ".2f"),
    "could_move_mapped_ap": ("of mapped", ".2f"),
    "mask_iou": ("mask IoU", ".2f"),
    "placement_m": ("off by, m", ".2f"),
    "false_movers": ("false", ".0f"),
    "objects": ("objects", ".0f"),
}
CALIBRATION = {
    "calibration_error": ("calibration error", ".3f"),
    "brier": ("Brier", ".3f"),
    "base_rate_brier": ("base rate's", ".3f"),
    "false_mover_share": ("false movers", ".1%"),
}
ABLATION = {
    "moving_ap": ("moving AP", ".2f"),
    "could_move_ap": ("could move AP", ".2f"),
    "region_ap": ("region AP, noisy depth", ".2f"),
    "false_flags": ("false flags", ".1%"),
}


def motion_tables(given: str, scores: Mapping[str, MotionScore], overall: MotionScore | None) -> list[Table]:
    """Return one input's tables: by scene, and unless a scene has failed, calibration and ablations over all."""
    rows = [(name, score.figures) for name, score in scores.items()]
    together = [("all", overall.figures)] if overall else []
    tables = [_figures(f"From {given}", "scene", SCENE, rows + together * (len(rows) > 1))]
    if overall and overall.forecasts:
        tables.append(_figures("Probability of having moved", "scenes", CALIBRATION, together))
    if overall and overall.ablations:
        tables.append(_figures("Ablations", "ranked by", ABLATION, list(overall.ablations.items())))
    return tables


def _figures(
    title: str, first: str, columns: Mapping[str, tuple[str, str]], rows: Sequence[tuple[str, Figures]]
) -> Table:
    table = figure_table(title, first, [heading for heading, _ in columns.values()])
    for name, figures in rows:
        table.add_row(Text(name), *(cell(figures.get(key), style) for key, (_, style) in columns.items()))
    return table


def plot_motion(overall: Mapping[str, MotionScore], path: Path) -> None:
    """Save the ablations and the reliability of each input."""
    figure = Figure(figsize=(15, 3.8 * max(len(overall), 1)), dpi=100, layout="constrained")
    for row, (given, score) in enumerate(overall.items()):
        bars, curve = (
            figure.add_subplot(len(overall), 3, place) for place in ((3 * row + 1, 3 * row + 2), 3 * row + 3)
        )
        for shift, key in ((-0.2, "moving_ap"), (0.2, "could_move_ap"), (0, "region_ap")):
            values = {
                n: value
                for n, figures in enumerate(score.ablations.values())
                if (value := figures.get(key)) is not None
            }
            if values:
                drawn = bars.bar(np.array(list(values)) + shift, list(values.values()), 0.4, label=ABLATION[key][0])
                bars.bar_label(drawn, fmt="%.2f")
                bars.legend(loc="upper right", ncols=3)
        bars.set_xticks(range(len(score.ablations)), list(score.ablations))
        iou = score.figures.get("mask_iou")
        bars.set(ylim=(0, 1.25), title=f"From {given}" + ("" if iou is None else f": mask IoU {iou:.2f}"))
        count, said, true = reliability(score.forecasts).T
        curve.plot([0, 1], [0, 1], color="0.6", linewidth=1)
        curve.scatter(said, true, 15 * np.sqrt(count))
        curve.set(xlabel="probability of having moved", ylabel="share that moved", title="Area follows √objects")
    figure.savefig(path, format="png")
