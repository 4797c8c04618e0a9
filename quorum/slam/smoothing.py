"""Steady the poses that their own images barely fix, such as those of a frame that a mover fills."""

import torch
from torch import Tensor

from quorum.ba.linear import SymmetricSystem, block_places
from quorum.geometry.pose import from_twist, inverse, to_twist

ITERATIONS = 4
LENIENCY = 3.0  # the prior's deviation, in median accelerations: a hand's jerks have long tails
JOLT = 2.0  # deviations from which the prior gives way, so that a cut between well-measured frames stays a cut
MIN_FRAMES = 10


def smooth(poses: Tensor, information: Tensor, times: Tensor, depth: Tensor) -> Tensor:
    """Return poses T_camera_world (n, 4, 4) that weigh the given ones against a prior of steady velocity.

    `information` (n, 6, 6) is each pose's inverse covariance, and `depth` (n) its scene's. The prior is as
    wide as this camera's usual acceleration, so well-measured poses hardly move.
    """
    n, steps = len(poses), times.diff().abs()
    if n < MIN_FRAMES:
        return poses
    place = torch.arange(6 * n).view(n, 6)
    gradient = torch.full((n, 1), 6 * n)
    own, triples = torch.cat([place, gradient], 1), torch.cat([place[:-2], place[1:-1], place[2:], gradient[2:]], 1)
    rows, columns = zip(block_places(own, own), block_places(triples, triples), strict=True)
    system = SymmetricSystem(torch.cat(rows), torch.cat(columns), 6 * n)

    # Neighbouring cameras are turned so little against each other that their twists can be subtracted.
    rate = steps.median() / steps
    stencil = torch.stack([rate[:-1], -rate[:-1] - rate[1:], rate[1:]], 1)
    eye = torch.eye(6, dtype=poses.dtype)
    by_step = (stencil[:, None, :, None] * eye[:, None]).flatten(2)
    unit = torch.cat([depth[1:-1, None].expand(-1, 3), torch.ones(n - 2, 3)], 1)
    state, deviation = poses, None
    for _ in range(ITERATIONS):
        velocity = to_twist(state[1:] @ inverse(state[:-1])) * rate[:, None]
        acceleration = velocity.diff(dim=0)
        if deviation is None:
            deviation = unit * (LENIENCY * (acceleration / unit).abs().median(0).values + 1e-5)
        yielding = (1 + (acceleration / (JOLT * deviation)).square().mean(1, keepdim=True)).sqrt()
        prior = torch.cat([by_step, acceleration[..., None]], 2) / (deviation * yielding)[..., None]
        offset = torch.cat([eye.expand(n, 6, 6), to_twist(state @ inverse(poses))[..., None]], 2)
        step = system.solve(
            0.5 * torch.cat([(offset.mT @ information @ offset).flatten(), (prior.mT @ prior).flatten()])
        )
        if not step.isfinite().all():
            break
        state = from_twist(step.view(n, 6)) @ state
    return state
