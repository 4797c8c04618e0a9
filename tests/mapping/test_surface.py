import torch

from quorum.mapping.surface import dense_cloud, enlarge, flying, mappable
from quorum.mapping.views import PackedViews


def test_a_cell_between_two_surfaces_flies_and_their_rims_do_not():
    disparity = torch.tensor([1.0, 1, 1, 1, 0.75, 0.5, 0.5, 0.5, 1, 1, 1]).repeat(4, 1)
    assert flying(disparity)[0].nonzero().tolist() == [[4]]
    assert torch.equal(flying(disparity.T), flying(disparity).T)


def test_a_floor_at_a_grazing_angle_does_not_fly():
    assert not flying(torch.linspace(0.1, 1, 12)[:, None].repeat(1, 5)).any()


def test_unsure_moving_far_and_invalid_cells_are_left_out(wall):
    confidence, stability, disparity = torch.ones(3, 48, 64)
    confidence[:4], stability[4:8] = 0.4, 0.4
    disparity[8:12], disparity[12], disparity[13], disparity[14], disparity[15] = 0.01, 0, torch.nan, torch.inf, -1
    (mask,) = mappable(
        PackedViews.pack([wall.view(0, confidence=confidence, stability=stability, disparity=disparity)])
    )
    assert not mask[:16].any()
    assert mask[16:].all()


def test_enlarging_interpolates_a_slope_but_not_a_step():
    larger = enlarge(torch.tensor([[1.0, 1.04, 2, 2]]), (1, 8))[0]
    torch.testing.assert_close(larger, torch.tensor([1, 1.01, 1.03, 1.04, 2, 2, 2, 2]))


def test_a_cloud_of_dense_views_keeps_to_its_limit_and_covers_them_evenly(wall):
    dense = torch.ones(192, 256)
    views = PackedViews.pack([wall.view(n, disparity=dense / 2, confidence=dense) for n in range(2)])
    points, colours = dense_cloud(views, wall.camera, 3072)
    assert len(points) == len(colours) == 3072
    assert (points[:, 2] == 2).all()
    assert len(points[:, 0].unique()) == 256
