import numpy as np

from quorum.depth.agreement import Sheet
from quorum.depth.confidence import bridges, hanging
from quorum.depth.planes import Planes, find_planes, span_blanks
from quorum.depth.plate import plate
from quorum.geometry import Camera

RAYS = Camera.centred(40, 30, 35.0).rays().numpy()
WALLS = np.array([[0.6, 0, 1], [-0.6, 0, 1]], np.float32)  # a corner straight ahead
JOINED = [np.ones((29, 40)), np.ones((30, 39))]
NONE = np.empty((0, 3), np.float32)


def test_a_plate_continues_a_slope_across_a_hole_and_breaks_at_a_loose_joint():
    surface = RAYS @ WALLS[0] + (np.arange(40) >= 20)
    weights, right = np.full((30, 40), 20.0), JOINED[1].copy()
    weights[8:22, 10:30], right[:, 19] = 0, 0
    np.testing.assert_allclose(plate(surface * (weights > 0), weights, right, JOINED[0]), surface, atol=0.01)


def test_a_wall_of_which_each_view_measures_one_line_is_one_plane():
    points, trusts = RAYS / (RAYS @ WALLS[0])[..., None], np.zeros((2, 30, 40))
    trusts[0, 25], trusts[1, :, 5] = 1, 1
    earlier = WALLS[:1] + np.float32(0.005)
    np.testing.assert_allclose(find_planes([points] * 2, list(trusts), earlier, 0.01), WALLS[:1], atol=1e-3)


def test_a_blank_corner_is_filled_sharp():
    truth, trust = (RAYS @ WALLS.T).max(-1), np.ones((30, 40), np.float32)
    trust[3:-3, 3:-3] = 0
    planes = Planes(find_planes([RAYS / truth[..., None]], [trust], NONE, 0.005), RAYS, 0.005)
    filled = span_blanks(Sheet(np.where(trust > 0, truth, 9), trust), planes, JOINED, trust < 0)
    np.testing.assert_allclose(filled.disparity, truth, rtol=0.005)
    assert filled.trust.min() > 0.5


def test_a_fill_from_a_near_rim_to_a_far_one_is_a_bridge_and_a_level_fill_is_not():
    trust = np.ones((30, 40), np.float32)
    trust[10:20] = 0
    climbing = np.repeat(np.interp(np.arange(30), [9, 20], [1, 2])[:, None], 40, 1)
    assert np.array_equal(bridges(Sheet(climbing, trust)), trust == 0)
    assert not bridges(Sheet(1 + climbing / 50, trust)).any()


def test_a_ramp_between_two_surfaces_hangs_and_a_grazing_floor_does_not():
    ramp = np.tile(np.interp(np.arange(30), [12, 17], [1, 1.5]).astype(np.float32), (9, 1))
    assert np.flatnonzero(hanging(ramp)[4]).tolist() == [13, 14, 15, 16]
    assert not hanging(np.tile(np.linspace(0.2, 1, 30, dtype=np.float32), (9, 1)))[:, 4:-4].any()
