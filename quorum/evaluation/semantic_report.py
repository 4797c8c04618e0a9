"""Segmentation scores as tables and pictures, and the published ones."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from rich.table import Table
from rich.text import Text

from quorum.evaluation.semantic import FIGURES, NO_LABEL, SETTINGS, VOXEL, Segmentation
from quorum.evaluation.tables import cell, figure_table

# Table 2 of the QUORUM paper (Nasser et al., 2026): FIGURES without background, then with.
PUBLISHED = {
    "ConceptFusion": (21.07, 31.51, 35.65, 20.38, 35.75, 41.58),
    "ConceptGraphs": (11.63, 16.61, 19.80, 11.72, 21.35, 28.28),
    "HOV-SG": (16.93, 31.45, 34.74, 19.29, 30.64, 35.17),
    "NACLIP-3D": (20.37, 35.08, 47.47, 15.30, 16.98, 26.23),
    "Trident-3D": (21.30, 43.34, 54.79, 20.63, 38.53, 50.31),
    "RayFronts": (39.37, 62.03, 68.80, 27.73, 43.37, 54.45),
    "QUORUM paper, true geometry": (29.51, 52.24, 59.80, 28.19, 54.44, 65.21),
    "QUORUM paper, RGB alone": (24.25, 50.63, 59.25, 19.00, 37.13, 48.38),
}
PUBLISHED_SCENES = [*(f"office{n}" for n in range(5)), *(f"room{n}" for n in range(3))]
HEADINGS = ("mIoU", "f-mIoU", "Acc")
PALETTE = np.concatenate([colormaps[name](np.arange(20))[:, :3] for name in ("tab20", "tab20b", "tab20c")])


def published() -> dict[str, dict[str, dict[str, float]]]:
    """Return each system's figures, by setting."""
    return {
        system: {setting: dict(zip(FIGURES, row[3 * n :], strict=False)) for n, setting in enumerate(SETTINGS)}
        for system, row in PUBLISHED.items()
    }


def tables(results: Mapping[str, Any]) -> list[Table]:
    """Return the tables of classes, of scenes and of published figures, from the content of `results.json`."""
    scenes, given = results["scenes"], results["true_geometry"]
    classes = figure_table(
        "IoU by class, over the scenes that have it", "class", [s.replace("_", " ") for s in SETTINGS]
    )
    for name in sorted({name for scene in scenes.values() for s in SETTINGS for name in scene[s]["classes"]}):
        lists = ([scene[setting]["classes"] for scene in scenes.values()] for setting in SETTINGS)
        found = ([each[name]["iou"] for each in figures if name in each] for figures in lists)
        classes.add_row(Text(name), *_cells(fmean(values) if values else None for values in found))

    means = {"mean": results["mean"]} | ({} if given else {"mean, placed by first pose": results["mean_first_pose"]})
    how = "true geometry" if given else "Sim(3)-aligned"
    ours = _figures(f"Measured here, {how}", "scene", [*scenes.items(), *means.items()])
    theirs = _figures("Published on Replica's eight scenes", "system", results["published"].items())
    if sorted(name.rpartition("/")[2].replace("_", "") for name in scenes) != PUBLISHED_SCENES:
        theirs.caption = "These are not the scenes that were scored here, so the two tables are not comparable."
    return [classes, ours, theirs]


def plot_segmentation(name: str, results: Mapping[str, Segmentation], path: Path) -> None:
    """Save, for each setting, the true and the predicted classes seen from above, and the IoU of each class."""
    figure = Figure(figsize=(18, 6 * len(results)), dpi=90, layout="constrained")
    figure.suptitle(name, parse_math=False)
    present = np.unique(np.concatenate([result.truth for result in results.values()]))
    for (setting, result), row in zip(results.items(), figure.subplots(len(results), 3, squeeze=False), strict=True):
        colours = np.full((len(result.names) + 1, 3), 0.0)
        colours[present], colours[NO_LABEL] = PALETTE[np.arange(len(present)) % len(PALETTE)], 1.0
        points, figures = VOXEL * result.cells.numpy(), result.to_json()
        # A slanted view shows the far walls too. The ceiling and the near wall would hide the rest.
        lidless = np.array([label != "ceiling" for label in result.names])[result.truth]
        lid = np.array([label in SETTINGS["without_background"] for label in result.names])[result.truth]
        lid &= (points[:, 1] < points[:, 1].min() + 0.3) & (points[:, 2] > points[:, 2].min() + 0.1)
        order = np.argsort(points[:, 2] - 0.5 * points[:, 1], kind="stable")
        order = order[(lidless & ~lid)[order]]
        titles = f"truth, {setting.replace('_', ' ')}", "predicted; black: an absent class, white: none"
        for axes, labels, title in zip(row, (result.truth, result.predicted), titles, strict=False):
            x, y, z = points[order].T
            axes.scatter(x, y + 0.5 * z, c=colours[labels.numpy()[order]], s=14, marker="s", linewidths=0)
            axes.set(title=title, xlabel="x (m)", yticks=[], aspect="equal")
        classes = figures["classes"]
        bars = colours[[result.names.index(label) for label in classes]]
        row[2].barh(range(len(classes)), [each["iou"] for each in classes.values()], color=bars)
        row[2].set_yticks(range(len(classes)), list(classes), parse_math=False)
        row[2].set(title=f"IoU; mean {figures['miou']:.1f}", xlim=(0, 100), ylim=(len(classes), -1))
    figure.savefig(path, format="png")


def _figures(title: str, first: str, rows: Iterable[tuple[str, Mapping[str, Any]]]) -> Table:
    table = figure_table(
        title, first, [f"{start}\n{heading}" for start in ("no bg", "with bg") for heading in HEADINGS]
    )
    for name, figures in rows:
        table.add_row(Text(name), *_cells(figures[setting][figure] for setting in SETTINGS for figure in FIGURES))
    return table


def _cells(values: Iterable[float | None]) -> list[str]:
    return [cell(value, ".2f") for value in values]
