"""The picture of a run: the map from above, and a few keyframes."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.patheffects import withStroke
from numpy.typing import NDArray

from quorum.geometry.view import EARLIER_VISIT, DepthView
from quorum.mapping.frame import level_axes
from quorum.mapping.naming import is_surface

if TYPE_CHECKING:
    from quorum.pipeline.result import Run

MAX_POINTS = 500_000
KEYFRAMES_SHOWN = 4
OUTLIER_PERCENT = 1
HEADROOM = 0.3  # of the camera's height over the floor; anything further above it, such as a ceiling, hides the map
LABELS_SHOWN = 40
MOTION_COLOURS = {"static": "white", "movable_static": "gold", "moving": "tomato"}


def draw_top_view(axes: Axes, run: "Run") -> NDArray[np.float64]:
    """Draw the coloured cloud and the path from above. Return the (2, 3) projection from world to plot."""
    basis = level_axes(run.map.ground, run.map.views.T_world_camera).double().numpy()
    xyz, rgb = (np.asarray(values) for values in run.map.points(MAX_POINTS))
    if len(xyz):
        points, colours = xyz @ basis.T, rgb / 255
        low, high = np.percentile(points, [OUTLIER_PERCENT, 100 - OUTLIER_PERCENT], axis=0)
        margin = 0.15 * (high - low)
        eye = (run.poses[:, :3, 3] @ basis[2]).max()
        roof = max(eye + HEADROOM * (eye - low[2]), np.median(points[:, 2]))
        kept = np.flatnonzero(((points >= low - margin) & (points <= high + margin)).all(1) & (points[:, 2] <= roof))
        order = kept[np.argsort(points[kept, 2])]  # the highest are drawn last
        axes.scatter(points[order, 0], points[order, 1], c=colours[order], s=3, marker="s", linewidths=0)
    for segment in np.unique(run.segments):
        path = run.poses[run.segments == segment, :3, 3] @ basis[:2].T
        axes.plot(*path.T, color=f"C{(3 + segment) % 10}", linewidth=1.5, marker="o", markevery=[0])
    axes.set(facecolor="#20242b", xticks=[], yticks=[])
    axes.set_aspect("equal", adjustable="datalim")
    return basis[:2]


def _draw_objects(axes: Axes, run: "Run", projection: NDArray[np.float64]) -> None:
    things = [thing for thing in run.map.objects if thing.present and not is_surface(thing.label)]
    for thing in sorted(things, key=lambda thing: thing.motion != "moving")[:LABELS_SHOWN]:
        colour, (x, y) = MOTION_COLOURS[thing.motion], projection @ thing.box.centre
        outline = [withStroke(linewidth=2, foreground="black")]
        axes.text(x, y, thing.label, color=colour, size=8, ha="center", path_effects=outline, clip_on=True)
        if thing.track:
            axes.plot(*projection @ np.array([point.centre for point in thing.track]).T, ":", color=colour)


def draw_summary(run: "Run", path: Path) -> None:
    """Save the summary as a PNG."""
    figure = Figure(figsize=(15, 7.5), dpi=100)
    left, right = figure.subfigures(1, 2, squeeze=False)[0]
    axes = left.add_axes((0.03, 0.03, 0.94, 0.88))
    _draw_objects(axes, run, draw_top_view(axes, run))
    report = run.report
    axes.set_title(
        f"{report.tracked} of {report.frames} frames tracked, {report.keyframes} keyframes, "
        f"focal length {run.camera.fx:.0f} px\n"
        "objects that move are red, and those that could, yellow"
    )
    if own := np.flatnonzero(run.map.views.frames != EARLIER_VISIT).tolist():
        chosen = np.linspace(0, len(own) - 1, min(len(own), KEYFRAMES_SHOWN)).round().astype(int)
        _draw_keyframes(right, [run.map.views[own[index]] for index in chosen])
    figure.savefig(path, format="png")


def _draw_keyframes(figure: SubFigure, views: list[DepthView]) -> None:
    spacing = {"left": 0.04, "right": 0.98, "bottom": 0.03, "top": 0.93, "wspace": 0.03, "hspace": 0.05}
    grid = figure.subplots(len(views), 3, squeeze=False, gridspec_kw=spacing, subplot_kw={"xticks": [], "yticks": []})
    for (image, depth, alpha), view in zip(grid, views, strict=True):
        disparity = view.disparity.numpy()
        far, near = np.percentile(disparity, [2, 98])
        image.imshow(view.image.numpy())
        image.set_ylabel(f"frame {view.frame}")
        depth.imshow(disparity, cmap="magma", vmin=far, vmax=near, alpha=0.3 + 0.7 * (view.confidence.numpy() > 0))
        alpha.imshow(view.alpha.numpy(), cmap="RdYlBu", vmin=-2, vmax=2)
    for axes, title in zip(grid[0], ("keyframe", "depth (bright is near)", "α (red is distrusted)"), strict=True):
        axes.set_title(title)
