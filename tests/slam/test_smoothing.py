import pytest
import torch

from quorum.geometry.pose import from_twist, inverse, to_twist
from quorum.slam.smoothing import smooth

N = 30
STEADY = torch.arange(N, dtype=torch.float64) / 30
UNEVEN = STEADY + (torch.arange(N) // 3) / 30
DEPTH = torch.ones(N, dtype=torch.float64)


def path(times):
    return from_twist(0.2 * torch.sin(times[:, None] * torch.linspace(1, 2, 6, dtype=torch.float64)))


def knocked(times):
    """Return a path with two poses knocked aside, and information that is firm for all."""
    poses = path(times)
    poses[14:16] = from_twist(torch.full((6,), 0.03, dtype=torch.float64)) @ poses[14:16]
    return poses, 1e10 * torch.eye(6, dtype=torch.float64).repeat(N, 1, 1)


@pytest.mark.parametrize("times", [STEADY, UNEVEN], ids=["steady", "dropped frames"])
def test_weak_poses_return_to_the_path(times):
    poses, information = knocked(times)
    information[14:16] = 0
    assert to_twist(smooth(poses, information, times, DEPTH) @ inverse(path(times))).abs().max() < 1e-3


def test_a_well_measured_jerk_is_kept():
    poses, information = knocked(STEADY)
    torch.testing.assert_close(smooth(poses, information, STEADY, DEPTH), poses, atol=1e-3, rtol=0)


def test_a_still_camera_stays_still():
    poses, information = path(0 * STEADY), knocked(STEADY)[1]
    torch.testing.assert_close(smooth(poses, information, STEADY, DEPTH), poses)


def test_too_few_frames_or_repeated_timestamps_are_left_alone():
    poses, information = knocked(STEADY)
    assert torch.equal(smooth(poses[:2], information[:2], STEADY[:2], DEPTH[:2]), poses[:2])
    assert torch.equal(smooth(poses, information, STEADY.clamp(max=0.5), DEPTH), poses)
