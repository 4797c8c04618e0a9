import pytest
import torch
from torch.nn import functional

from quorum.ba import CameraPrior, DisparityPrior, Embedding, Problem, State, formulation
from quorum.geometry.pose import from_twist


def make_scene(seed=0, frames=4, height=7, width=9, noise=0.05, embedding=True, dtype=torch.float64, device="cpu"):
    """A problem that uses every term, the true state, and a disturbed start. The last frame is no keyframe."""
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(*shape, generator=generator, dtype=torch.float64)

    def cells(tensor):
        return tensor.to(device, dtype)

    intrinsics = torch.tensor([9.0, 9.5, 4.1, 2.9, -0.12, 0.03, 0.02], dtype=torch.float64)
    poses = from_twist(normal(frames, 6) * torch.tensor([0.15] * 3 + [0.04] * 3))
    truth = State(poses, 1 + 0.2 * normal(frames - 1, height, width).clamp(-2, 2), intrinsics, 0.5 * normal(frames, 6))
    pairs = torch.tensor([(i, j) for j in range(frames) for i in range(frames - 1) if 0 < abs(i - j) <= 3])
    source, target = pairs.T.contiguous()
    edges = len(source)
    matches = torch.zeros(edges, 2, height, width, dtype=torch.float64)
    for _ in range(6):
        matches = formulation.reprojection(truth, source, target, matches).position.mT.view_as(matches)
    matches = matches + noise * normal(edges, 2, height, width)
    root = 0.5 * normal(edges, height, width, 2, 2)
    information = (root @ root.mT + 0.1 * torch.eye(2)).flatten(-2)[..., [0, 1, 3]].movedim(-1, 1)
    field = functional.normalize(normal(frames, 4, 5, 40) + 1, dim=-1)
    corners = formulation.embedding_corners(field, source, target, matches)
    problem = Problem(
        source,
        target,
        cells(matches),
        cells(information),
        free_poses=torch.arange(frames) > 0,
        weight=cells(normal(edges, height, width).sigmoid()),
        alpha=cells((2 * normal(edges, height, width)).round().clamp(-2, 2)),
        sigma=0.2,
        free_camera=(True,) * 6,
        disparity_prior=DisparityPrior(cells(truth.disparity), 0.3),
        camera_prior=CameraPrior(intrinsics, torch.full((6,), 5.0, dtype=torch.float64)),
        embedding=Embedding(cells(corners), (4, 5), 0.3, 0.7) if embedding else None,
    )
    step = 0.01 * normal(frames + 1, 6)
    step[0] = 0
    start = truth.moved(step, 0.05 * normal(frames - 1, height, width))
    return problem, *(State(s.poses, cells(s.disparity), s.intrinsics, s.velocities) for s in (truth, start))


@pytest.fixture
def scene():
    return make_scene
