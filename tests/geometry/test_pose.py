import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from quorum.geometry import pose

twists = st.lists(st.floats(-3, 3), min_size=6, max_size=6).map(lambda v: torch.tensor(v, dtype=torch.float64))
IDENTITY = torch.eye(4, dtype=torch.float64)
POINTS = torch.randn(5, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


@given(twists)
def test_twists_survive_a_round_trip(twist):
    torch.testing.assert_close(pose.to_twist(pose.from_twist(twist)), twist)


@given(twists)
def test_every_twist_gives_a_rigid_motion(twist):
    T = pose.from_twist(twist)
    moved = pose.transform(T, POINTS)
    torch.testing.assert_close(torch.pdist(moved), torch.pdist(POINTS))
    torch.testing.assert_close(T[3], IDENTITY[3])
    assert T.det() > 0


@given(twists)
def test_the_inverse_is_the_opposite_twist(twist):
    torch.testing.assert_close(pose.inverse(pose.from_twist(twist)), pose.from_twist(-twist))


@given(twists)
def test_a_small_twist_is_a_translation_and_then_a_rotation_vector(twist):
    small = 1e-5 * twist
    expected = pose.from_parts(Rotation.from_rotvec(small[3:].numpy()).as_matrix(), small[:3].numpy())
    torch.testing.assert_close(pose.from_twist(small), expected, atol=2e-9, rtol=0)


@given(twists, twists)
def test_motions_compose_from_right_to_left(first, second):
    T_a_b, T_b_c = pose.from_twist(torch.stack([first, second]))
    stepwise = pose.transform(T_a_b, pose.transform(T_b_c, POINTS))
    torch.testing.assert_close(pose.transform(T_a_b @ T_b_c, POINTS), stepwise)


@given(twists)
def test_file_vectors_survive_a_round_trip(twist):
    T = pose.from_twist(twist[None]).numpy()
    np.testing.assert_allclose(pose.from_vectors(pose.to_vectors(T)), T, atol=1e-12)


def test_file_vectors_end_with_the_scalar_part():
    T = pose.from_parts([[0, -1, 0], [1, 0, 0], [0, 0, 1]], [1, 2, 3])
    np.testing.assert_allclose(pose.to_vectors(T[None].numpy()), [[1, 2, 3, 0, 0, 0.5**0.5, 0.5**0.5]])


def test_gradients_are_right_at_the_zero_twist():
    assert torch.autograd.gradcheck(pose.from_twist, torch.zeros(6, dtype=torch.float64, requires_grad=True))
