"""Tell zoom from travel: a zoom scales the whole image alike, and travel scales near things more than far ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from quorum.geometry import Camera
from quorum.geometry.grid import thin
from quorum.geometry.pose import inverse
from quorum.matching import Matches
from quorum.slam.graph import Graph, Keyframe
from quorum.slam.residuals import CLEAR
from quorum.slam.tracker import Fit

Array = NDArray[np.float64]
CELLS, MIN_CELLS = 330, 30
TRUSTED = 0.2  # of the largest weight
KNOWN, BEST_KNOWN = 400.0, 1e4  # precisions of disparity: the least that counts, and the most that is believed
ROUNDS = 3
MIN_NOISE = 0.005  # cells
# How far each unknown may go for as much cost as all the noise has: the zoom, three turns and the focal length's error,
# and with depth also a rolling shutter's stretch and shear, the lens's bend, the shutter's flare and three shifts.
# A flare comes from an error in the last frame's travel. It looks like a floor's slant, so a zoom would feed on it.
SPREADS = np.array([1e3, 1e3, 1e3, 1e3, 0.3, 0.1, 0.1, 0.1, 0.03, 1e3, 1e3, 1e3])
CORRELATED = 2.5  # times the deviation that independent matches would leave
DEPTH_BIAS = 0.004  # the relative error of disparity that no number of cells averages out
MISFIT = 0.1  # of the flow that the zoom makes


class Depth(NamedTuple):
    """What is known of the cells' depth. Grids are (h, w)."""

    translation: Tensor  # (views, 3, h, w): of each view from the cell's keyframe
    yielded: Tensor  # the share by which the predicted disparity exceeds the known one
    precision: Tensor  # of the known one, relative to its value


class Scaling(NamedTuple):
    """What scaling would explain some views best."""

    zooms: Array  # (views): the log of the factor that each has still to be corrected by
    deviation: float  # of the last
    travel: float  # of the last view along its axis, as a share of the depth
    misfit: float  # the share of the last view's cells that remain far off, for a zoom as large as it or `total`


def scaling_of(fit: Fit, references: Sequence[Keyframe], graph: Graph, total: float) -> Scaling | None:
    """Measure a tracked frame. The grids of its references are taken as one, each below the other."""
    depth = None
    relative = fit.pose @ inverse(torch.stack([k.pose for k in references]))
    grids = [thin(torch.stack([k.weight, k.disparity, k.precision]), fit.stride) for k in references]
    weight, disparity, precision = torch.cat(grids, 1)
    shifts = relative[:, :3, 3, None, None].expand(fit.predicted.shape)
    position, information, predicted, translation = (
        torch.cat(part.unbind(), 1)[None] for part in (*fit.matches, fit.predicted, shifts)
    )
    if references[0].segment in graph.solid:
        depth = Depth(translation, 1 - disparity / fit.disparity.flatten(0, 1), precision.clamp(max=BEST_KNOWN))
        weight = weight * (precision > KNOWN)
    matches, axis = Matches(position, information), relative[:1, :3, 2]
    return measure_scaling(matches, predicted, weight, axis, graph.camera, graph.sigma, depth=depth, total=total)


def measure_scaling(
    matches: Matches,
    predicted: Tensor,
    weight: Tensor,
    axes: Tensor,
    camera: Camera,
    sigma: float,
    *,
    depth: Depth | None = None,
    total: float = 0.0,
) -> Scaling | None:
    """Fit a zoom and a change of pose to each view of the same cells, or return None if too few are matched.

    `predicted` (views, 3, h, w) is the best fit without a zoom, and `axes` (views, 3) has the keyframe's optical axis
    in each view. Without `depth` the views only turn.
    """
    usable = (matches.confidence[-1] > CLEAR) & (weight > TRUSTED * weight.max())
    chosen = np.flatnonzero(usable.cpu().numpy())
    if len(chosen) < MIN_CELLS:
        return None
    chosen = chosen[:: 1 + len(chosen) // CELLS]

    def picked(grids: Tensor) -> Array:
        return grids.flatten(-2).cpu().numpy()[..., chosen].astype(np.float64)

    position, place, trust = picked(matches.position), picked(predicted), picked(weight)
    x, y, d = (place[:, 0] - camera.cx) / camera.fx, (place[:, 1] - camera.cy) / camera.fy, place[:, 2]
    flows = _flows(x, y, None if depth is None else d, axes.numpy()[..., None], camera)
    residual = (position - place[:, :2]) / camera.fx
    along, firmness = np.zeros_like(residual), np.ones_like(trust)
    if depth is not None:
        t = picked(depth.translation)
        along = d[:, None] * (t[:, :2] - t[:, 2:] * np.stack([x, y], 1))  # the flow for twice the disparity
        residual, firmness = residual + along * picked(depth.yielded), picked(depth.precision) * sigma**2
    # Rows are in cells, and weighted so that their squares sum to rᵀ·information·r.
    information = picked(matches.information)
    rows = _whitened(np.concatenate([flows, along[:, None], residual[:, None]], 1), information * camera.fx**2)
    steps, errors, variance, own = _fit(rows, trust, firmness)

    deviation, travel = CORRELATED * variance**0.5, 0.0
    if depth is not None:  # the flatter the scene, the more of an error in its depth passes for a zoom
        travel = abs(float(np.mean(d[-1] * (t[-1, 2] + steps[-1, -1]))))
        deviation = float(np.hypot(deviation, DEPTH_BIAS * travel * (variance / own) ** 0.5))
    flow = camera.fx * max(abs(total), abs(steps[-1, 0])) * np.sqrt(np.mean(x[-1] ** 2 + y[-1] ** 2))
    far = errors[-1] > 0.5 * (information[-1, 0] + information[-1, 2]) * (MISFIT * flow) ** 2
    return Scaling(
        np.log1p(steps[:, 0].clip(min=-0.5)), float(deviation), travel, float(np.average(far, weights=trust))
    )


def _flows(x: Array, y: Array, disparity: Array | None, axis: Array, camera: Camera) -> Array:
    """Return how points (views, cells) of the image plane move with each unknown, (views, unknowns, 2, cells)."""
    zero, xy, (ax, ay, az) = np.zeros_like(x), x * y, axis.swapaxes(0, 1)
    nearness, line = ax * x + ay * y + az, x if camera.height > camera.width else y
    flows = [
        (x, y),
        (xy, 1 + y * y),
        (1 + x * x, xy),
        (-y, x),
        (x - (az * x - ax) * nearness, y - (az * y - ay) * nearness),
    ]
    if disparity is not None:  # without depth, a stretch would let travel over a floor pass for a zoom
        squared, delay = x * x + y * y, line * bool(camera.readout)
        flows += [(line, zero), (zero, line), (squared * x, squared * y), (delay * x, delay * y)]
        flows += [(disparity, zero), (zero, disparity), (-x * disparity, -y * disparity)]
    return np.array(flows).transpose(2, 0, 1, 3)


def _whitened(flows: Array, information: Array) -> Array:
    """Return flows (views, n, 2, cells) times the Cholesky factor of the information (views, 3, cells)."""
    xx, xy, yy = information.swapaxes(0, 1)[:, :, None]
    first = np.sqrt(xx.clip(0) + 1e-3)
    mixed, x, y = xy / first, flows[:, :, 0], flows[:, :, 1]
    return np.stack([first * x + mixed * y, np.sqrt((yy - mixed * mixed).clip(0)) * y], 2)


def _fit(rows: Array, trust: Array, firmness: Array) -> tuple[Array, Array, float, float]:
    """Solve robustly for each view's unknowns, with each cell's depth eliminated. `rows` end with depth and residual.

    Return the steps (views, unknowns), the squared errors (views, cells), and the variance of the last zoom: as it is,
    and as it would be if nothing else were unknown.
    """
    views, count = len(rows), rows.shape[1] - 2
    flows, along, residual = rows[:, :count], rows[:, -2], rows[:, -1]
    flat, every = rows.reshape(views, count + 2, -1), np.arange(views)
    change = (along * residual).sum((0, 1)) / ((along * along).sum((0, 1)) + firmness)
    errors = np.square(residual - change * along).sum(1)
    for _ in range(ROUNDS):
        noise = max(float(np.median(errors[-1])), MIN_NOISE**2)
        weight = trust / (1 + errors / (2 * noise))
        weighted = rows * weight[:, None, None]
        blocks = weighted.reshape(flat.shape) @ flat.swapaxes(1, 2)
        coupling = (weighted * along[:, None]).sum(2)
        curvature, pull = coupling[:, -2].sum(0) + firmness * weight.mean(0), coupling[:, -1].sum(0)
        shared = coupling[:, :count].reshape(views * count, -1)
        normal = -(shared / curvature) @ shared.T
        ridge = np.diag(noise * weight[-1].sum() / SPREADS[:count] ** 2)
        normal.reshape(views, count, views, count)[every, :, every] += blocks[:, :count, :count] + ridge
        covariance = np.linalg.inv(normal)
        steps = covariance @ (blocks[:, :count, -1].ravel() - shared @ (pull / curvature))
        change, steps = (pull - steps @ shared) / curvature, steps.reshape(views, count)
        errors = np.square(residual - np.einsum("vn,vnac->vac", steps, flows) - change * along).sum(1)
    return steps, errors, noise * abs(covariance[-count, -count]), noise / blocks[-1, 0, 0]
