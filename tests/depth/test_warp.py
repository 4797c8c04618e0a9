import numpy as np
import pytest
import torch

from quorum.ba.formulation import reprojection
from quorum.ba.problem import State
from quorum.depth.warp import Station, Warp, sweep
from quorum.geometry import Camera
from quorum.geometry.pose import from_twist, inverse
from quorum.geometry.view import Footage


@pytest.mark.parametrize("size", [(64, 48), (48, 64)])
def test_a_warp_lands_where_the_solver_does_through_a_lens_and_a_rolling_shutter(size):
    camera = Camera(*size, 55.0, 55.0, size[0] / 2, size[1] / 2, k1=0.1, k2=-0.1, readout=0.03)
    velocity = torch.tensor([1.0, 0.3, 0.5, 0.2, -0.8, 0.3], dtype=torch.float64)
    poses = {0: torch.eye(4, dtype=torch.float64)}
    for frame in range(1, 5):
        poses[frame] = poses[frame - 1] @ from_twist(velocity / 30)
    footage = Footage(camera, [n / 30 for n in poses], poses, dict.fromkeys(poses, 0), {}, {})
    disparity = 0.3 + torch.rand(2, size[1], size[0], generator=torch.Generator().manual_seed(0))
    source, target = (Station(poses[frame], sweep(frame, footage), 0.8) for frame in (0, 3))
    seen = torch.from_numpy(Warp.between(camera, [source], [target])(disparity[0].numpy()))[:, :2]

    def distance(velocities):
        state = State(inverse(torch.stack([poses[0], poses[3]])), disparity, camera.intrinsics(), velocities)
        expected = reprojection(state, torch.tensor([0]), torch.tensor([1]), seen).position
        inside = ((seen > 0) & (seen < torch.tensor(size)[:, None, None] - 1)).all(1)
        return np.quantile((expected.mT.reshape(seen.shape) - seen).norm(dim=1)[inside], 0.95)

    assert distance(velocity.expand(2, 6)) < 0.08
    assert distance(velocity.expand(2, 6) * torch.tensor([[1], [-1]])) > 0.3
