from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from quorum.geometry.pose import from_parts, transform
from quorum.matching import PatchMatcher
from quorum.motion.backdrop import Backdrop
from quorum.motion.ego import ransac
from quorum.motion.measure import measure
from quorum.motion.monocular import THRESHOLD
from quorum.motion.rgbd import sensor_noise
from quorum.motion.schedule import schedule


def flagged(scene, frame=9, name="distance"):
    """Return the share of measured cells beyond the threshold, well inside the mover and well outside it."""
    _, residuals = next(measure([frame - 3, frame, frame + 3], Backdrop(scene.views, scene.footage), PatchMatcher()))
    distance, inside = getattr(residuals, name)[1].numpy(), cv2.blur(np.float32(scene.clip.masks[frame]), (25, 25))
    return [
        (distance[(distance > 0) & cells[4::8, 4::8]] > THRESHOLD).mean() for cells in (inside > 0.99, inside < 0.01)
    ]


@pytest.mark.parametrize("depth", [False, True])
@pytest.mark.parametrize("mover", ["crossing", "escorting"])
def test_a_mover_is_beyond_the_threshold_and_the_room_is_not(stage, mover, depth):
    on_mover, elsewhere = flagged(stage(mover, depth=depth))
    assert on_mover > 0.9
    assert elsewhere < 0.08


def test_a_paused_mover_in_front_of_the_map_is_still(stage):
    assert flagged(stage("crossing"), frame=30)[0] < 0.2


@pytest.mark.parametrize("depth", [False, True])
def test_an_error_in_the_pose_is_not_taken_for_motion(stage, depth):
    scene = stage("crossing", depth=depth)
    scene.footage.poses[12] = scene.footage.poses[12] @ from_parts(
        Rotation.from_rotvec([0.004, 0, 0]).as_matrix(), [0] * 3
    )
    on_mover, elsewhere = flagged(scene)
    assert on_mover > 0.9
    assert elsewhere < 0.1


def test_uncertainty_keeps_a_noisy_sensor_from_flagging_the_room(stage):
    scene, generator = stage("crossing", depth=True), torch.Generator().manual_seed(0)
    for frame, z in scene.footage.depths.items():
        noise = torch.randn(24, 32, generator=generator).repeat_interleave(8, 0).repeat_interleave(8, 1)
        scene.footage.depths[frame] = z + 2 * sensor_noise(z) * noise
    on_mover, elsewhere = flagged(scene)
    assert on_mover > 0.9
    assert elsewhere < 0.1 < 0.25 < flagged(scene, name="plain")[1]


def test_ransac_follows_the_majority():
    points = torch.randn(1, 200, 3, generator=torch.Generator().manual_seed(0))
    motion = from_parts(Rotation.from_rotvec([0.05, -0.02, 0.1]).as_matrix(), [0.1, 0, -0.05]).float()
    moved = transform(motion, points)
    moved[:, :70] += 0.3
    torch.testing.assert_close(ransac(points, moved, torch.ones(1, 200))[0], motion, atol=1e-4, rtol=0)


def test_probes_include_keyframes_and_cross_no_gap_or_cut(stage):
    footage = stage(None, lost=(20, 22), keyframes=(0,)).footage
    runs = schedule(replace(footage, segments={n: int(n >= 40) for n in footage.poses}), [7, 50], 0.1)
    assert [(run[0], run[-1]) for run in runs] == [(0, 19), (23, 39), (40, 59)]
    assert 7 in runs[0]
    assert 50 in runs[2]
    assert all(2 <= step <= 4 for run in runs for step in np.diff(run))
