from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import quorum
from quorum import Camera, QuorumError
from quorum.field.store import Field
from quorum.field.vocabulary import CATEGORIES
from quorum.geometry.pose import from_parts
from quorum.geometry.similarity import Similarity
from quorum.geometry.view import EARLIER_VISIT, DepthView
from quorum.mapping import Map, MapObject, build_map
from quorum.mapping.frame import Ground
from quorum.mapping.naming import category_embeddings
from quorum.mapping.objects import BestView, Box
from quorum.models import LANGUAGE_MODEL
from quorum.visits import revisit

CAMERA = Camera.centred(256, 192, 200.0)
HERE, THERE, HALF = (0.0, 0.55, 1.5), (0.1, -0.55, 1.3), 0.15
ELSEWHERE = Similarity(from_parts(Rotation.from_rotvec([0.5, 2.0, -0.3]).as_matrix(), [4, 5, 6]), 0.37)


def embedding(name):
    return category_embeddings(LANGUAGE_MODEL)[[category.name for category in CATEGORIES].index(name)]


@pytest.fixture(scope="module")
def visit(film):
    """Return a function that maps the test room from its true geometry, with a tray as its only object."""

    @cache
    def make(tray, turn=0.0, lift=0.0, seed=0, camera=CAMERA, grouped=True):
        def path(times):
            step = 30 * times[:, None] - 2
            return step * [0.2, 0, 0] + [0, lift, -0.6], step * [0, -0.03, 0] + [0, turn, 0]

        clip = film(camera, path, 5, seed, tray and (lambda _: (tray, HALF)))
        field, views = Field(16, LANGUAGE_MODEL), []
        for n, (image, depth, mask) in enumerate(zip(clip.images, clip.depths, clip.masks, strict=True)):
            on_tray = torch.from_numpy(cv2.resize(np.float32(mask), (32, 24)))[..., None] > 0.5
            language = torch.where(on_tray, embedding("tray"), embedding("wall"))
            field.add(n, language[..., :8], language)
            ones, pose = torch.ones(depth.shape), torch.tensor(clip.poses[n])
            views.append(DepthView(n, n / 30, 0, pose, 1 / torch.tensor(depth), ones, ones, ones, torch.tensor(image)))
        world = replace(build_map(views, camera, field), ground=Ground("given", (0.0, -1.0, 0.0)))
        on_tray = (world.centres - torch.tensor(tray or (9.0, 9, 9))).abs().amax(1) < HALF + 0.02
        if not (grouped and on_tray.any()):
            return world
        thing = MapObject(
            7, "tray", Box(tray, (0.3, 0.3, 0.02)), embedding("tray"), BestView(2, (0.4, 0.6, 0.6, 0.9)), 0.8
        )
        return replace(world, members=7 * on_tray.long(), objects=(thing,))

    return make


def statuses(thing):
    return [(change.visit, change.status) for change in thing.history]


def test_a_second_visit_is_found_in_the_first_whatever_its_frame_units_and_camera(visit):
    later = visit(HERE, lift=0.1, camera=Camera.centred(224, 192, 230.0))
    world, change = revisit(visit(HERE), later.transformed(ELSEWHERE))
    assert (change.after(ELSEWHERE).points(later.centres) - later.centres).norm(dim=1).max() < 0.01
    assert [(thing.id, statuses(thing)) for thing in world.objects] == [(7, [(1, "unchanged")])]
    assert world.query("what changed") == []
    assert world.visits == 2


def test_a_displaced_thing_keeps_its_id_and_leaves_no_ghost(visit):
    world, _ = revisit(visit(HERE), visit(THERE, lift=0.1).transformed(ELSEWHERE))
    (hit,) = world.query("what changed")
    assert (hit.id, hit.status) == (7, "displaced")
    assert hit.centre == pytest.approx(THERE, abs=0.02)
    assert world.object(7).history[0].origin.centre == pytest.approx(HERE)
    for points in (world.centres, world.points()[0]):
        assert (points - torch.tensor(HERE)).norm(dim=1).min() > 0.1


def test_history_grows_through_removal_and_return_and_survives_saving(visit, tmp_path):
    world, _ = revisit(visit(HERE), visit(None, lift=0.1))
    assert world.query("tray") == []
    assert [hit.id for hit in world.query("what is missing")] == [7]
    world, _ = revisit(world, visit(None))
    assert world.query("what changed") == []
    world.save(tmp_path / "map")
    world, _ = revisit(Map.load(tmp_path / "map"), visit(THERE))
    assert statuses(world.object(7)) == [(1, "removed"), (2, "not_observed"), (3, "displaced")]
    assert [hit.id for hit in world.query("tray")] == [7]


def test_what_was_not_looked_at_is_remembered(visit):
    first = visit(HERE)
    world, _ = revisit(first, visit(HERE, turn=0.85))
    thing = world.object(7)
    assert thing.status == "not_observed"
    torch.testing.assert_close(world.centres[world.members == 7], first.centres[first.members == 7])
    assert world.relevance("tray")[world.members == 7].median() > 0.5
    view = world.views[thing.best_view.view]
    assert view.frame == EARLIER_VISIT
    assert (view.image.float() - first.views[2].image).abs().mean() < 3
    assert quorum.attend(world, 1).viewpoints


def test_a_thing_that_the_first_map_had_not_told_apart_is_found_by_its_leaving(visit):
    (hit,) = revisit(visit(HERE, grouped=False), visit(None, lift=0.1))[0].query("what changed")
    assert (hit.label, hit.status) == ("tray", "removed")
    assert hit.centre == pytest.approx(HERE, abs=0.03)


def test_a_new_thing_is_new(visit):
    (hit,) = revisit(visit(None), visit(THERE, lift=0.1))[0].query("what is new")
    assert hit.centre == pytest.approx(THERE, abs=0.02)


def test_a_detail_that_only_the_later_visit_tells_apart_is_kept(visit):
    first = visit(HERE)
    wall = replace(first.object(7), label="wall", feature=embedding("wall"))
    world, _ = revisit(replace(first, members=0 * first.members + 7, objects=(wall,)), visit(HERE, lift=0.1))
    assert [(thing.id, thing.label, thing.status) for thing in world.objects] == [
        (7, "wall", "unchanged"),
        (8, "tray", "unchanged"),
    ]


def test_a_segment_that_was_never_joined_shows_no_changes(visit):
    later = visit(THERE, lift=0.1)
    stray = replace(later, views=replace(later.views, segments=torch.tensor([1, 0, 1, 0, 0])))
    assert revisit(visit(None), stray)[0].query("tray") == []


def test_a_room_of_the_same_shape_is_not_taken_for_this_one(visit):
    with pytest.raises(QuorumError, match="not found in the earlier map"):
        revisit(visit(HERE), visit(HERE, seed=1))


def test_a_failed_visit_keeps_its_own_map_but_never_replaces_the_earlier_one(
    visit, make_run, make_scene, fake_sessions, monkeypatch, tmp_path
):
    replace(make_run(range(5)), map=visit(HERE)).save(tmp_path / "first")
    before, scene = (tmp_path / "first" / "map.safetensors").read_bytes(), make_scene(tmp_path / "scene")
    stranger = replace(make_run(range(5)), map=visit(HERE, seed=1))
    monkeypatch.setattr(quorum.pipeline.runner.Session, "finish", lambda _: stranger)
    with pytest.raises(QuorumError, match="own map is saved"):
        quorum.run(scene, tmp_path / "second", earlier=tmp_path / "first")
    assert quorum.load(tmp_path / "second").map.visits == 1
    with pytest.raises(QuorumError, match="not found"):
        quorum.run(scene, tmp_path / "first", earlier=tmp_path / "first", overwrite=True)
    assert (tmp_path / "first" / "map.safetensors").read_bytes() == before
    make_run([0, 1]).save(tmp_path / "bare")
    with pytest.raises(QuorumError, match="geometry"):
        quorum.run(scene, earlier=tmp_path / "bare")
    assert not fake_sessions[-1].timestamps
