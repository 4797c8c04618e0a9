from dataclasses import replace

import pytest
import torch
from scipy.spatial.transform import Rotation

from quorum.geometry import Camera
from quorum.geometry.pose import from_parts
from quorum.geometry.similarity import Similarity
from quorum.metric import find_upright


def scrambled(views, scale=0.37, seed=0):
    change = Similarity(from_parts(Rotation.random(random_state=seed).as_matrix(), [3 * scale, -scale, 0]), scale)
    return [view.transformed(change) for view in views]


def without_depth(views):
    return [replace(view, confidence=0 * view.confidence) for view in views]


def blank(views):
    return [replace(view, image=0 * view.image) for view in without_depth(views)]


@pytest.mark.parametrize(("scale", "labelled"), [(0.37, True), (1e-3, False), (500.0, False)])
def test_any_frame_comes_back_upright_along_the_walls_and_on_the_floor(boxes, furnished, scale, labelled):
    truth, field = furnished
    views = scrambled(truth, scale)
    change, ground = find_upright(views, boxes.camera, field if labelled else None, {})
    first = change.poses(views[0].T_world_camera)
    assert (change.scale, ground.up, ground.floor) == (1, (0, 0, 1), 0)
    torch.testing.assert_close(first[:3, :3], truth[0].T_world_camera[:3, :3], atol=5e-3, rtol=0)
    assert (first[:3, 3] / scale).tolist() == pytest.approx([0, 0, 1.5], abs=0.015)
    assert "level surfaces" in ground.source
    assert ("recognised" in ground.source) == labelled


def test_a_desk_is_not_taken_for_the_floor(boxes):
    truth, field = boxes.film([("desk", (-3, -3, 0), (3, 3, 0.74))], pitch=50)
    views = scrambled(truth)
    change, ground = find_upright(views, boxes.camera, field, {})
    assert boxes.angle(change, views, truth) < 0.2
    assert ground.floor is None
    assert change.poses(views[0].T_world_camera)[:3, 3].norm() < 1e-9


@pytest.mark.parametrize(("pitch", "roll"), [(90, 0), (25, 90), (25, 180)])
def test_labels_overrule_a_camera_that_is_not_upright(boxes, pitch, roll):
    truth, field = boxes.film(boxes.furnished[:3], pitch=pitch, roll=roll)
    views = scrambled(truth)
    assert boxes.angle(find_upright(views, boxes.camera, field, {})[0], views, truth) < 0.5


def test_edges_give_the_vertical_of_one_view_with_no_depth(boxes):
    truth = boxes.film(roll=8, yaws=[20])[0]
    views = without_depth(scrambled(truth))
    change, ground = find_upright(views, boxes.camera, None, {})
    assert boxes.angle(change, views, truth) < 3
    assert (ground.source, ground.floor) == ("upright edges", None)


def test_turning_cameras_alone_give_the_vertical_and_say_so(boxes):
    truth = boxes.film(yaws=[-50, 0, 50])[0]
    views = blank(scrambled(truth))
    change, ground = find_upright(views, boxes.camera, None, {})
    assert boxes.angle(change, views, truth) < 2
    assert "cameras alone" in ground.source


def test_a_hint_decides_where_nothing_else_does(boxes):
    truth = boxes.film(pitch=60, roll=100, yaws=[0])[0]
    views = blank(scrambled(truth))
    change, ground = find_upright(views, boxes.camera, None, {0: truth[0].T_world_camera[2, :3].float()})
    assert boxes.angle(change, views, truth) < 3
    assert "network" in ground.source


def test_the_largest_segment_decides(boxes, furnished):
    truth = furnished[0]
    views, strays = scrambled(truth), scrambled(truth[:2], 5.0, seed=1)
    alone = find_upright(views, boxes.camera, None, {})[0]
    views = [replace(view, segment=1) for view in views]
    assert torch.equal(find_upright(strays + views, boxes.camera, None, {})[0].T_new_old, alone.T_new_old)


def test_no_views_leave_the_frame_alone(boxes):
    change, ground = find_upright([], boxes.camera, None, {})
    assert torch.equal(change.T_new_old, torch.eye(4, dtype=torch.float64))
    assert ground.source.startswith("none")


def test_a_tiny_portrait_view_with_broken_depth_gives_a_rotation(furnished):
    view = furnished[0][0]
    disparity = torch.tensor([[torch.nan, 0], [torch.inf, -1], [1, 1]])
    view = replace(view, disparity=disparity, confidence=torch.ones(3, 2), image=view.image[:12, :8].contiguous())
    change, _ = find_upright([view], Camera.centred(16, 24, 20.0), None, {0: torch.full((3,), torch.nan)})
    assert float(change.T_new_old.det()) == pytest.approx(1)
