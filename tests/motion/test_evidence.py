from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
import torch

from quorum.field.vocabulary import KINDS
from quorum.mapping import Map, build_map
from quorum.mapping.grouping import group
from quorum.matching import PatchMatcher
from quorum.motion import ghosts, observe
from quorum.motion.observation import DRIFTED, calibration
from quorum.motion.probes import TRUST


def assemble(scene, views=None):
    evidence = observe(scene.views, scene.footage, scene.field, PatchMatcher())
    static = group(build_map(views or evidence.views, scene.footage.camera, scene.field))
    return SimpleNamespace(views=evidence.views, static=static, world=evidence.attach(static, None))


def overlap(world, scene, frames):
    said = np.stack([cv2.resize(world.masks[n].numpy(), (256, 192)) > 127 for n in frames])
    true = np.stack([scene.clip.masks[n] for n in frames])
    return (said & true).sum() / (said | true).sum()


@pytest.fixture(scope="module")
def crossed(stage):
    scene = stage("crossing", named=True)
    return scene, assemble(scene)


def test_a_mover_that_pauses_is_one_object_with_a_track(crossed):
    scene, result = crossed
    (mover,) = [thing for thing in result.world.objects if thing.motion == "moving"]
    assert (mover.label, mover.id) == ("cardboard box", len(result.static.objects) + 1)
    assert mover.observed.score > 2.8
    assert mover.observed.confidence > 0.7
    assert mover.observed.probability > 0.9
    assert mover.track[0].frame <= 3
    assert mover.track[-1].frame >= 56
    errors = [np.linalg.norm(np.subtract(point.centre, scene.mover(point.timestamp)[0])) for point in mover.track]
    assert np.median(errors) < 0.45  # it floats 0.4 m before the wall, and is taken to rest on it
    assert mover.box.size[1:] == pytest.approx((0.5, 0.5), abs=0.12)


def test_masks_follow_the_outline_and_are_blank_during_the_pause(crossed):
    scene, result = crossed
    assert len(result.world.masks) == 60
    assert overlap(result.world, scene, [*range(19), *range(42, 60)]) > 0.8
    assert max(int(result.world.masks[n].max()) for n in scene.pause[3:-3]) < 30


def test_a_paused_mover_loses_its_stability_and_alpha_and_gains_its_depth(crossed):
    scene, result = crossed
    view, inside = result.views[2], cv2.blur(np.float32(scene.clip.masks[30]), (25, 25))
    assert view.stability[inside[2::4, 2::4] > 0.99].max() < 0.1
    assert view.stability[inside[2::4, 2::4] == 0].mean() > 0.95
    assert view.alpha[inside[4::8, 4::8] > 0.99].max() == -2
    assert view.alpha[inside[4::8, 4::8] == 0].median() == 0
    assert 1 / result.world.views.disparity[2][inside[::2, ::2] > 0.99].median() == pytest.approx(2.0, abs=0.15)


def test_still_objects_are_watched_and_the_map_survives_saving(crossed, tmp_path):
    crossed[1].world.save(tmp_path / "map.safetensors")
    wall = Map.load(tmp_path / "map.safetensors").objects[0]
    assert wall.motion == "static"
    assert wall.observed.seconds > 1.5
    assert 0 < wall.observed.score < 2.8
    assert wall.observed.probability < 0.05


@pytest.mark.parametrize("akin", [True, False], ids=["of its kind", "misnamed"])
def test_a_mover_fused_while_it_waited_leaves_no_ghost(stage, monkeypatch, akin):
    monkeypatch.setattr(ghosts, "akin", lambda things, movers, _: np.full((len(things), len(movers)), akin))
    scene = stage("crossing", named=True, depth=True)
    z = torch.from_numpy(np.float32(scene.clip.depths[30][::2, ::2]))
    result = assemble(scene, [*scene.views[:2], replace(scene.views[2], disparity=1 / z, confidence=z * 0 + 1)])

    def ghost_voxels(world):
        return int(((world.centres - torch.tensor(scene.mover(1.0)[0])).norm(dim=1) < 0.2).sum())

    assert ghost_voxels(result.static) > 50
    assert ghost_voxels(result.world) == 0
    assert [thing.motion for thing in result.world.objects if thing.label == "cardboard box"] == ["moving"]


@pytest.mark.parametrize("guise", ["shirt", "mannequin"])
def test_what_moves_in_the_guise_of_a_person_is_one(stage, guise):
    (mover,) = [thing for thing in assemble(stage("crossing", named=guise)).world.objects if thing.track]
    assert mover.label in KINDS["people"]
    assert mover.movability > 0.8


def test_a_sensor_sees_past_where_a_mover_was_and_nowhere_else(stage):
    scene = stage("crossing", named=True, depth=True)
    probes = observe(scene.views, scene.footage, scene.field, PatchMatcher()).probes
    absent = cv2.resize(probes[0]["absent"][probes[0]["labels"]], (256, 192))
    inside = cv2.blur(np.float32(scene.clip.masks[probes.frames[0]]), (25, 25))
    assert absent[inside > 0.99].mean() > 0.5  # cells on its rim are not tested
    assert absent[inside == 0].mean() < 0.01


def test_slow_motion_adds_up_to_a_drift(stage):
    scene = stage("creeping", named=True)
    probes = observe(scene.views, scene.footage, scene.field, PatchMatcher()).probes
    probe = probes[10]
    inside = cv2.blur(np.float32(scene.clip.masks[probes.frames[10]]), (25, 25))[2::4, 2::4]
    inside = cv2.resize(inside, probe["drift"].shape[::-1], interpolation=cv2.INTER_NEAREST)
    assert np.median(probe["distance"][inside > 0.99]) < DRIFTED < np.median(probe["drift"][inside > 0.99])
    assert (probe["drift"][inside == 0] > DRIFTED).mean() < 0.03


@pytest.mark.parametrize(("mover", "encoded"), [("crossing", True), (None, False)])
def test_frames_far_from_keyframes_are_encoded_only_if_something_moves(stage, mover, encoded):
    scene = stage(mover, named=True, keyframes=(0,))
    encoder = Mock(**{"encode.return_value": scene.tokens(59)})
    probes = observe(scene.views, scene.footage, scene.field, PatchMatcher(), encoder).probes
    assert encoder.encode.call_count == encoded
    assert (probes[len(probes) - 1]["carried"][:, TRUST].min() == 1) == encoded


def test_nothing_moves_in_an_empty_room(stage):
    world = assemble(stage(None, named=True)).world
    assert world.objects
    assert not any(thing.track or thing.observed.moving for thing in world.objects)
    assert not any(world.masks[n].any() for n in range(60))


def test_a_still_camera_with_one_keyframe_finds_the_mover(stage):
    scene = stage("crossing", still=True, keyframes=(0,), named=True)
    world = assemble(scene).world
    assert [thing.motion for thing in world.objects] == ["moving"]
    assert overlap(world, scene, range(42, 60)) > 0.75


def test_without_a_field_there_are_masks_for_lost_frames_too_and_they_repeat(stage):
    scene = stage("escorting", lost=(0, 26, 27), keyframes=(1, 30, 59))
    world = assemble(scene).world
    assert not world.objects
    assert [n for n in range(60) if not world.masks[n].any()] == [0, 26, 27]
    assert overlap(world, scene, range(30, 60)) > 0.75
    assert torch.equal(assemble(scene).world.masks.data, world.masks.data)


def test_a_single_tracked_frame_gives_blank_masks(stage):
    world = assemble(stage("crossing", named=True, keyframes=(0,), lost=range(1, 60))).world
    assert len(world.masks) == 60
    assert not world.masks[0].any()
    assert all(thing.observed.seconds == 0 for thing in world.objects)


def test_the_shipped_calibration_rises_strictly_within_zero_and_one():
    evidence, probability = map(np.array, calibration())
    assert (np.diff(evidence) > 0).all()
    assert (np.diff(probability) > 0).all()
    assert 0 <= probability[0] < 0.01 < 0.99 < probability[-1] <= 1
