"""The test of standing still with a depth sensor: χ² with three degrees of freedom."""

from typing import NamedTuple

import torch
from torch import Tensor

from quorum.geometry.grid import sample
from quorum.geometry.pose import transform
from quorum.motion.backdrop import Backdrop
from quorum.motion.ego import INLIER, ransac
from quorum.motion.flow import Flows, squared_error, trace, weighted
from quorum.motion.monocular import THRESHOLD, Residuals

NOISE = 0.0012, 0.0019, 0.4  # a, b and z₀ of a structured-light sensor's deviation a + b·(z - z₀)², in metres
QUIETEST, LOUDEST = 0.15, 4.0  # the sensor's measured noise, as a multiple of that
ROUGHNESS = 3.0  # the deviation of a cell's depth, per unit that it departs from a plane
GAIN = 0.8  # a new ego-motion must leave this share of the tracked poses' residual
DEPTH_SAY = 0.1  # a blank surface that keeps its depth may still be sliding


def sensor_noise(z: Tensor) -> Tensor:
    """Return the deviation in metres of a reading of depth."""
    a, b, nearest = NOISE
    return a + b * (z - nearest).square()


class Readings(NamedTuple):
    """The sensor's depth at both ends of each match, all (frames, 2, h, w)."""

    valid: Tensor
    own: Tensor
    own_roughness: Tensor
    other: Tensor
    other_roughness: Tensor


def read(flows: Flows, backdrop: Backdrop) -> tuple[Flows, Readings]:
    """Look up the depth of each match. A cell that was not found is looked for where it would be if it stood still."""
    flows = flows._replace(position=flows.position.where(trace(flows.information)[:, :, None] > 0, flows.static))
    own = torch.stack([torch.stack(backdrop.sensed(n)) for n in flows.frames])[:, None].expand(-1, 2, -1, -1, -1)
    grids = torch.stack([torch.stack(backdrop.sensed(n)) for pair in flows.others for n in pair])
    planes = torch.cat([(1 / grids[:, :1]).nan_to_num(posinf=0), grids[:, 1:], grids[:, :1] > 0], 1)
    disparity, roughness, whole = sample(planes, flows.position.flatten(0, 1)).unflatten(0, (-1, 2)).unbind(2)
    valid = flows.visible & (own[:, :, 0] > 0) & (whole > 0.999)
    return flows, Readings(valid, own[:, :, 0].where(valid, 1), own[:, :, 1], 1 / disparity.where(valid, 1), roughness)


def _points(position: Tensor, z: Tensor, backdrop: Backdrop) -> Tensor:
    """Return points (frames, 2, h, w, 3). The lens is left out: it bends both ends of a short residual alike."""
    camera = backdrop.camera
    x, y = position.unbind(2)
    return torch.stack([(x - camera.cx) / camera.fx * z, (y - camera.cy) / camera.fy * z, z], -1)


def realign(flows: Flows, readings: Readings, backdrop: Backdrop) -> Flows:
    """Correct the tracked poses by RANSAC and Kabsch, in the pairs where that fits the stable cells better."""
    camera, some = backdrop.camera, (slice(None), slice(None), slice(1, None, 3), slice(1, None, 3))
    expected = _points(flows.static, 1 / flows.disparity.where(readings.valid, 1), backdrop)
    seen = _points(flows.position, readings.other, backdrop)
    noise = sensor_noise(readings.own) + ROUGHNESS * readings.own_roughness
    weight = readings.valid * trace(flows.information) * flows.expected.stability[:, None].pow(4) / (noise + INLIER / 4)
    motion = ransac(*(part[some].flatten(0, 1).flatten(1, 2) for part in (expected, seen, weight)))
    x, y, z = transform(motion, expected.flatten(0, 1).flatten(1, 2)).view_as(expected).unbind(-1)
    z = z.clamp(min=1e-3)
    static = torch.stack([camera.fx * x / z + camera.cx, camera.fy * y / z + camera.cy], 2)
    before, after = (
        (weight * squared_error(flows.information, flows.position - guess).sqrt().clamp(max=0.5)).sum((2, 3))
        for guess in (flows.static, static)
    )
    better = (after < GAIN * before)[..., None, None] & readings.valid
    return flows._replace(
        static=static.where(better[:, :, None], flows.static), disparity=(1 / z).where(better, flows.disparity)
    )


def rgbd_residuals(flows: Flows, sigma: Tensor, readings: Readings, backdrop: Backdrop, rest: Residuals) -> Residuals:
    """Test X_b - (R·X_a + t) against its covariance Σ_b + R·Σ_a·Rᵀ. Cells without depth keep the verdict of `rest`.

    A Mahalanobis distance is the same in any coordinates. In the target's x, y and z, Σ_b is block diagonal and the
    source's noise adds one outer product, so no 3x3 matrix has to be inverted.
    """
    valid, found = readings.valid, trace(flows.information) > 0
    z = 1 / flows.disparity.where(valid, 1)
    across, along = (flows.position - flows.static) * valid[:, :, None], (readings.other - z) * valid
    ratio = (along.abs() / sensor_noise(z)).where(valid & found & (flows.expected.stability[:, None] > 0.5), torch.nan)
    loudness = ratio.flatten(2).nanmedian(2).values.nan_to_num(1).clamp(QUIETEST, LOUDEST)[..., None, None]
    along = along.where(found, along.clamp(min=0))  # something nearer may be hiding a cell that was not found
    own, other = (
        (loudness * sensor_noise(depth)).square() + (ROUGHNESS * roughness).square()
        for depth, roughness in ((readings.own, readings.own_roughness), (readings.other, readings.other_roughness))
    )
    precision, slope = flows.information / sigma[:, :, None].square(), -flows.slope / readings.own[:, :, None].square()
    pull = (weighted(precision, slope) * across).sum(2) + along / other
    curvature = squared_error(precision, slope) + 1 / other + 1 / own
    squared = (squared_error(precision, across) + along.square() / other - pull.square() / curvature).clamp(min=0)

    motion = _points(flows.position, z + along, backdrop) - _points(flows.static, z, backdrop)
    motion = (motion * valid[..., None]).movedim(-1, 2)
    counted = valid & (found | (~found.any(1, keepdim=True) & (along == along.amax(1, keepdim=True))))
    views, sensed = counted.sum(1).clamp(min=1), counted.any(1)
    say = (valid * trace(flows.information)).sum(1) + DEPTH_SAY * (readings.own_roughness[:, 0] < 0.01 * z[:, 0])
    plain = ((counted * motion.square().sum(2)).sum(1) / views).sqrt() * (THRESHOLD / INLIER)
    measured = torch.stack([backdrop.sensed(frame)[0] > 0 for frame in flows.frames])
    return Residuals(
        distance=((counted * squared).sum(1) / views).sqrt().where(sensed, rest.distance),
        plain=plain.where(sensed, rest.plain),
        proven=((along / (own + other).sqrt()).amax(1) / THRESHOLD - 1).clamp(0, 1),
        say=say.clamp(max=1).where(sensed, rest.say),
        motion=(motion[:, 1] - motion[:, 0]).where(sensed[:, None], rest.motion),
        disparity=flows.expected.disparity.where(measured, rest.disparity),
        precision=rest.precision,
    )
