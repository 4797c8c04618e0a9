"""The test of standing still from one camera: image residuals against the best static explanation."""

from typing import NamedTuple

import torch
from torch import Tensor

from quorum.motion.flow import Flows, bounds, fit_disparity, squared_error, trace, weighted

THRESHOLD = 2.8  # τ: χ² with three degrees of freedom exceeds its square one time in twenty
UNWARPED = 0.01  # the deviation that a match gains, per unit of parallax from the map
PLAIN = 0.125  # cells: the residual that counts as motion when uncertainty is ignored


class Residuals(NamedTuple):
    """Each cell of some frames, tested against the frames before and after."""

    distance: Tensor  # (frames, h, w): Mahalanobis, from standing still; 0 where nothing was measured
    plain: Tensor  # the same without uncertainty: a length, in units that put its threshold at τ too
    proven: Tensor  # in [0, 1]: how surely a sensor saw the surface leave, which needs no texture
    say: Tensor  # how well a motion would have shown, in [0, 1]
    motion: Tensor  # (frames, 3, h, w): the direction of the unexplained motion, forwards in time
    disparity: Tensor  # (frames, h, w): the best static explanation
    precision: Tensor  # of that, relative to its value


def monocular_residuals(flows: Flows, sigma: Tensor) -> Residuals:
    """Test cells against n views: χ² with 2n - 1 degrees of freedom, as disparity is fitted.

    `sigma` (frames, n, h, w) is the deviation of a match with unit information.
    """
    residual, slope, information = flows.position - flows.static, flows.slope, flows.information
    precision = information / sigma[:, :, None].square()
    change = fit_disparity(residual, slope, precision, *bounds(flows.expected))
    # Patches were warped for the map's depth, and match less well the further the true depth is from it.
    parallax = (slope * change[:, None, None]).square().sum(2, keepdim=True)
    precision = information / (sigma[:, :, None].square() + UNWARPED**2 * parallax)
    found = trace(information) > 0
    left = (residual - slope * change[:, None, None]) * found[:, :, None]
    disparity = flows.expected.disparity + change

    # An edge across the epipolar line agrees with some depth whatever it does, so its agreement has no say.
    pull = weighted(information, slope)
    loose = (sigma.mean(1) / flows.expected.disparity.clamp(min=1e-9)).square()
    absorbed = pull.square().sum((1, 2)) / ((pull * slope).sum((1, 2)) + loose)
    return Residuals(
        distance=squared_error(precision, left).sum(1).sqrt(),
        plain=(left.square().sum((1, 2)) / found.sum(1).clamp(min=1)).sqrt() * (THRESHOLD / PLAIN),
        proven=torch.zeros_like(disparity),
        say=(trace(information).sum(1) - absorbed).clamp(0, 1),
        motion=torch.cat([left[:, 1] - left[:, 0], torch.zeros_like(change[:, None])], 1),
        disparity=disparity,
        precision=squared_error(precision, slope).sum(1) * disparity.square(),
    )
