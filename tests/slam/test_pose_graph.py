import math

import torch

from quorum.geometry.pose import from_parts, from_twist, inverse
from quorum.slam.pose_graph import relax

N = 24
PAIRS = torch.tensor([(n, (n + 1) % N) for n in range(N)])
WEIGHT = torch.ones(N, dtype=torch.float64)


def on_circle(angle):
    cos, sin = math.cos(angle), math.sin(angle)
    return inverse(from_parts([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]], [sin, 0, cos - 1]))


TRUTH = torch.stack([on_circle(2 * math.pi * n / N) for n in range(N)])


def relative(poses):
    return poses[PAIRS[:, 1]] @ inverse(poses[PAIRS[:, 0]])


def drifted(errors):
    """Return dead reckoning with these errors in its steps, and its measurements with a true last one."""
    measured, poses = relative(TRUTH), [TRUTH[0]]
    measured[:-1] = errors @ measured[:-1]
    for step in measured[:-1]:
        poses.append(step @ poses[-1])
    return torch.stack(poses), measured


def distance(poses):
    return (inverse(poses) - inverse(TRUTH))[:, :3, 3].norm(dim=1).max()


def test_a_loop_removes_drift_in_scale_and_heading():
    growth = torch.diag(torch.tensor([1.02, 1.02, 1.02, 1], dtype=torch.float64))
    start, measured = drifted(growth @ from_twist(torch.tensor([0, 0, 0, 0, 0.01, 0], dtype=torch.float64)))
    relaxed = relax(start, PAIRS, measured, torch.cat([WEIGHT[1:], 10 * WEIGHT[:1]]))
    assert start[-1, 0, :3].norm() > 1.5
    assert (relaxed[:, 0, :3].norm(dim=1) - 1).abs().max() < 0.05
    assert distance(relaxed) < 0.15 * distance(start)
    assert torch.equal(relaxed[0], start[0])


def test_the_correction_goes_where_the_graph_is_weak():
    errors, weight = torch.eye(4, dtype=torch.float64).repeat(N - 1, 1, 1), WEIGHT.clone()
    errors[9], weight[9] = from_twist(torch.tensor([0.2, 0.1, 0, 0.1, 0.2, 0], dtype=torch.float64)), 1e-5
    start, measured = drifted(errors)
    assert distance(relax(start, PAIRS, measured, weight)) < 1e-3


def test_a_consistent_graph_is_left_alone():
    torch.testing.assert_close(relax(TRUTH, PAIRS, relative(TRUTH), WEIGHT), TRUTH)


def test_a_keyframe_without_edges_gives_no_nan():
    assert relax(torch.cat([TRUTH, TRUTH[:1]]), PAIRS, relative(TRUTH), WEIGHT).isfinite().all()
