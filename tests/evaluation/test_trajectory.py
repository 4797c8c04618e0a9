import numpy as np
import pytest
from evo.core import metrics, sync
from evo.core.trajectory import PoseTrajectory3D
from scipy.spatial.transform import Rotation

from quorum import QuorumError
from quorum.evaluation import score_trajectory
from quorum.evaluation.published import fr3_sequence

TIMES = np.arange(60) / 30


def path(positions, times=TIMES):
    poses = np.tile(np.eye(4), (len(times), 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = Rotation.from_rotvec(np.outer(times, [0.1, 0.4, 0.2])).as_matrix(), positions
    return times, poses


def helix(times=TIMES):
    return path(np.column_stack([np.cos(3 * times), np.sin(3 * times), times]), times)


def elsewhere(trajectory, scale, noise=0.0):
    """The same path in another frame and unit."""
    times, poses = trajectory
    T = np.eye(4)
    T[:3, :3], T[:3, 3] = Rotation.from_rotvec([1, -2, 0.5]).as_matrix(), [3, 1, -2]
    poses = T @ poses
    poses[:, :3, 3] = scale * (poses[:, :3, 3] + np.random.default_rng(0).normal(0, noise, (len(times), 3)))
    return times, poses


@pytest.mark.parametrize("mirror", [1, -1])
@pytest.mark.parametrize(("figure", "with_scale"), [("ate_cm", True), ("ate_rigid_cm", False)])
def test_errors_agree_with_evo(figure, with_scale, mirror):
    truth = helix(np.delete(np.arange(200), np.s_[50:80]) / 100 + 0.001)
    estimate = elsewhere(helix(), scale=0.4 * mirror, noise=0.02)
    reference, ours = sync.associate_trajectories(
        *(PoseTrajectory3D(poses_se3=list(poses), timestamps=times) for times, poses in (truth, estimate)),
        max_diff=0.02,
    )
    ours.align(reference, correct_scale=with_scale)
    ape = metrics.APE()
    ape.process_data((reference, ours))
    score = score_trajectory(estimate, truth, TIMES)
    assert getattr(score, figure) == pytest.approx(100 * ape.get_statistic(metrics.StatisticsType.rmse))
    assert len(score.truth) == ours.num_poses < len(TIMES)


def test_scale_rotation_and_share_tracked_in_any_order():
    times, poses = elsewhere(helix(), scale=0.25)
    poses[:, :3, :3] @= Rotation.from_euler("x", [[2], [-2]] * 30, degrees=True).as_matrix()
    score = score_trajectory((times[29::-1], poses[29::-1]), helix(TIMES[::-1]), TIMES)
    assert (score.ate_cm, score.scale, score.tracked) == pytest.approx((0, 4, 0.5), abs=1e-9)
    assert score.rotation_deg == pytest.approx(2, abs=0.01)


def test_a_straight_true_path_is_still_scored():
    truth = path(np.outer(TIMES, [1, 2, 0]))
    score = score_trajectory(elsewhere(truth, 2, noise=0.01), truth, TIMES)
    assert score.ate_cm == pytest.approx(1.7, abs=0.3)
    assert "straight" in score.notes[0]


def test_a_motionless_true_path_does_not_give_a_perfect_score():
    score = score_trajectory(helix(), path(np.ones(3)), TIMES)
    assert (score.ate_cm, score.scale) == (None, None)
    assert score.ate_rigid_cm > 100
    assert "undefined" in score.notes[0]


def test_a_motionless_estimate_scores_the_spread_of_the_truth():
    score = score_trajectory(path(np.zeros(3)), helix(), TIMES)
    assert score.scale is None
    assert score.ate_cm == pytest.approx(100 * np.sqrt(helix()[1][:, :3, 3].var(0).sum()))


def test_two_poses_do_not_give_a_perfect_score():
    assert score_trajectory(helix(TIMES[:2]), helix(), TIMES).ate_cm is None


def test_different_clocks_are_reported():
    with pytest.raises(QuorumError, match="clocks"):
        score_trajectory(helix(TIMES + 100), helix(), TIMES)


@pytest.mark.parametrize(
    ("scene", "sequence"),
    [
        ("rgbd_dataset_freiburg3_walking_xyz", "walking_xyz"),
        ("tum/fr3/sitting_half", "sitting_halfsphere"),
        ("rgbd_dataset_freiburg3_walking_xyz_validation", None),
        ("tum_fr1_xyz", None),
        ("walking_xyz", None),
    ],
)
def test_only_fr3_sequences_are_matched_with_published_figures(scene, sequence):
    assert fr3_sequence(scene) == sequence
