from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F

from quorum.depth import densify
from quorum.field.store import Field
from quorum.geometry import Camera


def dense(world, views=None, depths=None, field=None):
    result = densify(views or world.views(), world.footage(depths), field)
    for view in result:
        assert view.disparity.shape == view.confidence.shape == view.image.shape[:2]
        assert view.disparity.dtype == view.confidence.dtype == torch.float32
        assert view.disparity.isfinite().all()
        assert view.disparity.min() > 0
        assert 0 <= view.confidence.min() <= view.confidence.max() <= 1
    return result


def cells_of(mask):
    return F.max_pool2d(mask.float()[None], 4)[0] > 0


@pytest.mark.parametrize("scale", [1e-3, 1.0, 1e3])
def test_a_fattened_thing_gets_its_outline_back_in_any_units(scene, scale):
    world = scene(scale=scale)
    coarse = world.views()[2]
    before = world.error(replace(coarse, disparity=F.interpolate(coarse.disparity[None, None], scale_factor=4)[0, 0]))
    view = dense(world)[2]
    assert (world.error(view) > 0.05).sum() < (before > 0.05).sum() / 4
    assert (view.confidence > 0.5).float().mean() > 0.95


def test_a_blank_wall_lies_on_the_plane_of_its_rim_and_not_on_what_stands_before_it(scene):
    world = scene(blank=True)
    view, plain = dense(world)[2], world.render(2)[3]
    assert plain.float().mean() > 0.4
    assert (world.error(view)[plain] < 0.01).float().mean() > 0.9
    assert (view.confidence[plain] > 0.5).float().mean() > 0.85


def test_a_measurement_that_other_views_see_through_is_replaced(scene):
    world = scene(board=())
    views = world.views()
    views[2].disparity[8:14, 10:18] *= 1.5
    assert world.error(dense(world, views)[2]).max() < 0.01


@pytest.mark.parametrize("marked", [True, False])
def test_a_passing_thing_stays_out_of_the_static_map_even_if_tracking_took_it_for_still(scene, marked):
    world = scene(board=(2,))
    views, board = world.views(), world.render(2)[2]
    if marked:
        views[2] = replace(views[2], stability=(~cells_of(board)).float())
    view = dense(world, views)[2]
    assert view.confidence.min() > 0
    assert view.disparity[view.confidence > 0.5].max() < 1.01 / 3
    assert (view.confidence[board] > 0.5).float().mean() < 0.01  # the corners may be taken for the wall
    assert (view.confidence[~board] > 0.5).float().mean() > 0.85


def test_a_mover_whose_foot_is_out_of_sight_is_put_before_the_wall(scene):
    world = scene(board=())
    views = world.views()
    views[2].image[30:, 40:80], views[2].stability[7:, 10:20] = 20, 0
    disparity = dense(world, views)[2].disparity
    assert disparity[35:, 45:75].min() > 1.5 / 3
    assert disparity[:, :36].max() < 1.01 / 3


def test_a_thing_that_two_views_measured_is_kept_though_it_is_gone_later(scene):
    world = scene(board=(0, 1))
    view, board = dense(world)[1], world.render(1)[2]
    assert ((view.confidence > 0.5) & (world.error(view) < 0.02))[board].float().mean() > 0.8


@pytest.mark.parametrize("places", [(0.0,), (0.0, 0.0, 0.0)])
def test_without_parallax_nothing_is_observed(scene, places):
    world = scene(places=places)
    views = [replace(view, confidence=0 * view.confidence) for view in world.views()]
    assert not any(view.confidence.any() for view in dense(world, views))


def test_segments_do_not_judge_each_other_and_views_keep_their_order(scene):
    near, far = scene(), scene(scale=2.0)
    apart = [replace(view, segment=1) for view in far.views()]
    mixed = dense(near, [view for pair in zip(near.views(), apart, strict=True) for view in pair])
    for alone, together in zip(dense(near), mixed[::2], strict=True):
        assert torch.equal(alone.disparity, together.disparity)
        assert torch.equal(alone.confidence, together.confidence)
    assert densify([], near.footage(), None) == []


def test_sensed_depth_is_kept_and_its_holes_are_filled(scene):
    world = scene()
    depths = {frame: 1.02 / world.render(frame, shrink=1)[1] for frame in range(5)}
    depths[2][10:40, 100:160] = 0
    views = [replace(view, confidence=0 * view.confidence) for view in world.views()]
    view = dense(world, views, depths)[2]
    assert ((1.02 * view.disparity / world.render(2)[1] - 1).abs() < 1e-3).float().mean() > 0.99
    assert (view.confidence[25:] == 1).all()
    assert 0.5 < view.confidence[5:20, 50:80].min() < 1


def test_a_sensed_mover_keeps_its_depth_but_stays_out_of_the_static_map(scene):
    world = scene(board=(2,))
    depths = {frame: 1 / world.render(frame, shrink=1)[1] for frame in range(5)}
    view = dense(world, depths=depths)[2]
    assert world.error(view)[35:60, 50:78].max() < 1e-5
    assert view.confidence[35:60, 50:78].max() < 0.5


@pytest.mark.parametrize("camera", [Camera.centred(96, 160, 150.0), Camera.centred(16, 16, 15.0)])
def test_portrait_and_tiny_frames_with_broken_cells_and_a_partial_field_work(scene, camera):
    world, field = scene(camera=camera, board=()), Field(4)
    field.add(1, *torch.rand(2, 3, 5, 6, generator=torch.Generator().manual_seed(0)))
    views = world.views()
    views[1].disparity[0, 0], views[1].disparity[1, 1], views[2].disparity[0, 1] = torch.nan, -1, torch.inf
    assert max(world.error(view).max() for view in dense(world, views, field=field)) < 0.02


def test_depth_that_is_already_dense_stays_right(scene):
    world = scene()
    truths = [world.render(frame)[1] for frame in range(5)]
    views = [replace(v, disparity=d, confidence=torch.ones_like(d)) for v, d in zip(world.views(), truths, strict=True)]
    assert (world.error(dense(world, views)[2]) > 0.02).float().mean() < 0.005


def test_a_thing_that_waits_keeps_its_measured_depth_though_it_is_marked_as_moving(scene):
    world = scene()
    views = [replace(view, stability=(~cells_of(world.render(view.frame)[2])).float()) for view in world.views()]
    view, board = dense(world, views)[2], world.render(2)[2]
    assert (world.error(view)[board] < 0.02).float().mean() > 0.8
    assert view.confidence[board].max() < 0.5
