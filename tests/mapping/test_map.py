from dataclasses import replace

import pytest
import torch

from quorum.errors import QuorumError
from quorum.field.store import Field
from quorum.geometry.pose import from_twist, transform
from quorum.mapping import Map, build_map
from quorum.models import LANGUAGE_MODEL


def test_voxels_and_points_lie_on_the_wall_in_its_colours(wall):
    world = wall.map()
    points = world.points()
    assert len(points[0]) > 10 * len(world.centres)
    for xyz, rgb in ((world.centres, world.colours), points):
        assert (xyz[:, 2] - 2).abs().max() < 1e-5
        from_poster = (xyz[:, :2] - torch.tensor([0.5, 0])).abs().amax(1)
        assert (rgb[from_poster < 0.22].float() - torch.tensor([220, 20, 20])).abs().max() < 12
        assert (rgb[from_poster > 0.38].float() - 128).abs().max() < 12


def test_seeing_a_place_again_adds_sightings_not_voxels(wall):
    once, thrice = (build_map([wall.view(n) for n in range(count)], wall.camera, None) for count in (1, 3))
    torch.testing.assert_close(once.centres, thrice.centres)
    assert (thrice.voxels.sightings == 3).all()


@pytest.mark.parametrize("scale", [0.01, 1.0, 300.0])
def test_a_query_finds_the_poster_at_any_scale(wall, scale):
    (hit,) = wall.map(scale).query("poster")
    assert hit.centre == pytest.approx((0.5 * scale, 0, 2 * scale), abs=0.03 * scale)
    assert hit.extent[:2] == pytest.approx((0.6 * scale, 0.6 * scale), abs=0.1 * scale)


def test_something_absent_gives_no_result(wall):
    assert wall.map().query("elephant") == []


def test_voxels_follow_their_keyframes(wall):
    world = wall.map()
    correction, poses = (
        from_twist(torch.tensor([0.1, 0, 0.2, 0, 0.3, 0.1]).double()),
        world.views.T_world_camera.clone(),
    )
    poses[2] = correction @ poses[2]
    moved, anchored = replace(world, views=replace(world.views, T_world_camera=poses)), world.voxels.anchors == 2
    assert anchored.any()
    torch.testing.assert_close(moved.centres[anchored], transform(correction.float(), world.centres[anchored]))
    assert torch.equal(moved.centres[~anchored], world.centres[~anchored])


def test_limits_coarsen_the_map_without_cropping_it(wall):
    world = build_map([wall.view(n, 2.0 * n) for n in range(10)], wall.camera, None, max_voxels=500)
    for xyz in (world.centres, world.points(limit=500)[0]):
        assert 100 < len(xyz) <= 500
        assert xyz[:, 0].min() < -0.5 < 18.5 < xyz[:, 0].max()


@pytest.mark.parametrize("count", [0, 2])
def test_a_map_of_nothing_can_be_saved_and_searched(wall, tmp_path, count):
    field = Field(4, LANGUAGE_MODEL)
    field.add(0, torch.ones(2, 2, 4), torch.eye(768)[:4].view(2, 2, -1))
    views = [wall.view(n, confidence=torch.zeros(48, 64)) for n in range(count)]
    build_map(views, wall.camera, field).save(tmp_path / "map")
    world = Map.load(tmp_path / "map")
    assert len(world.views) == count
    assert world.centres.shape == world.colours.shape == world.points()[0].shape == (0, 3)
    assert world.query("poster") == []


def test_a_map_without_embeddings_says_why_it_cannot_be_searched(wall, tmp_path):
    build_map([wall.view(0)], wall.camera, None).save(tmp_path / "map")
    world = Map.load(tmp_path / "map")
    assert not world.searchable
    with pytest.raises(QuorumError, match="--config geometry"):
        world.query("poster")


def test_a_map_from_another_encoder_is_not_searched(wall):
    with pytest.raises(QuorumError, match="other/model"):
        replace(wall.map(), encoder="other/model").query("poster")


@pytest.mark.parametrize(
    ("text", "limit", "message"),
    [("", 1, "empty"), (" ?! ", 1, "empty"), ("chair " * 9999, 1, "too long"), ("chair", 0, "at least 1")],
    ids=["empty", "punctuation", "huge", "no results wanted"],
)
def test_a_senseless_query_is_refused(wall, text, limit, message):
    with pytest.raises(QuorumError, match=message):
        wall.map().query(text, limit)
