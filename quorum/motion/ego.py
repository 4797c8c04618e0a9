"""What is left of the camera's own motion once the tracked poses are taken out."""

import torch
from torch import Tensor

from quorum.geometry.camera import pixel_grid
from quorum.geometry.pose import transform
from quorum.geometry.registration import register
from quorum.motion.backdrop import dilated, roughness
from quorum.motion.flow import Flows, bounds, fit_disparity, squared_error, trace, weighted

MIN_SIGMA = 0.008  # cells; interpolation is this far off even in a flawless image
POSE_SIGMA = 0.001  # of the static flow, for the errors of the lens, the shutter and the pose that grow with it
CORRECTION = 0.03  # cells: how far off the tracked poses are expected to be
STRADDLE = 0.3  # of the parallax between the surfaces in a patch, which matches somewhere between them
STEPS = 2
ROBUST = 9.0  # the squared residual, in medians, that quarters a cell's weight
TAILS = 2.0  # the variance, in median squared residuals
HYPOTHESES = 24
INLIER = 0.02  # metres


def compensate(flows: Flows) -> tuple[Flows, Tensor]:
    """Correct the static flow by a quadratic field that fits the stable cells.

    Also return the noise that is left: the deviation (frames, 2, h, w) of a match with unit information.
    """
    height, width = flows.static.shape[3:]
    cells = pixel_grid(height, width)
    x, y = ((cells - torch.tensor([width, height]) / 2) / (max(height, width) / 2)).unbind(-1)
    disparity = flows.expected.disparity
    near = (disparity / disparity.flatten(1).median(1).values[:, None, None]).clamp(max=3)
    basis = torch.stack(torch.broadcast_tensors(torch.ones_like(x), x, y, x * x, x * y, y * y, near, near * y), 1)
    # The errors of the lens and the shutter grow outwards, and those of the translation towards the camera.
    spread = (1 + (x.square() + 2 * y.square()).square()) * near.clamp(min=1).square()
    some = (..., slice(1, None, 3), slice(1, None, 3))
    residual, slope = (flows.position - flows.static)[some], flows.slope[some]
    information = flows.information[some] / spread[some][:, None, None]
    least, most = (part[some] for part in bounds(flows.expected))
    trust = flows.expected.stability[some][:, None].pow(4)
    mass = (trace(flows.information[some]) / 0.3).clamp(max=1) * trust
    usable = mass > 0.3 * mass.amax((2, 3), keepdim=True)
    terms, count = basis[some].flatten(2)[:, None], basis.shape[1]
    products, prior = (terms[:, :, :, None] * terms[:, :, None]).flatten(2, 3).mT, torch.eye(2 * count) / CORRECTION**2
    coefficients = torch.zeros(*residual.shape[:3], count)
    for step in range(STEPS + 1):
        left = residual - (coefficients @ terms).view_as(residual)
        explained = slope * fit_disparity(left, slope, information, least, most)[:, None, None]
        squared = squared_error(information, left - explained)
        variance = squared.where(usable, torch.nan).flatten(2).nanmedian(2).values.nan_to_num(0)[..., None, None]
        if step < STEPS:
            scale = variance + MIN_SIGMA**2
            scaled = information * (trust / (scale * (1 + squared / (ROBUST * scale)).square()))[:, :, None]
            blocks = (scaled.flatten(3) @ products).unflatten(-1, (count, count))
            normal = torch.cat([torch.cat([blocks[:, :, k], blocks[:, :, k + 1]], -1) for k in (0, 1)], -2)
            pull = (weighted(scaled, residual - explained).flatten(3) @ terms.mT).flatten(2)
            coefficients = torch.linalg.solve(normal + prior, pull).view_as(coefficients)
    static = flows.static + (coefficients @ basis.flatten(2)[:, None]).view_as(flows.static)
    travel = (static - cells.movedim(-1, 0)).square().sum(2)
    variance = TAILS * variance * spread[:, None] + MIN_SIGMA**2 + POSE_SIGMA**2 * travel
    variance = variance + (STRADDLE * dilated(roughness(disparity)))[:, None].square() * flows.slope.square().sum(2)
    return flows._replace(static=static), variance.sqrt()


def ransac(a: Tensor, b: Tensor, weight: Tensor) -> Tensor:
    """Return the rigid motion (sets, 4, 4) from points a to b (sets, n, 3) that most of their weight follows."""
    draws = torch.multinomial(weight + 1e-9, 3 * HYPOTHESES, True, generator=torch.Generator().manual_seed(0))
    hypotheses = register(
        *(points.gather(1, draws[..., None].expand(-1, -1, 3)).unflatten(1, (-1, 3)) for points in (a, b))
    )
    hypotheses[:, 0] = torch.eye(4)  # the tracked poses may well be right
    inliers = weight[:, None] * ((transform(hypotheses, a[:, None]) - b[:, None]).square().sum(-1) < INLIER**2)
    return register(a, b, inliers[torch.arange(len(a)), inliers.sum(-1).argmax(1)])
