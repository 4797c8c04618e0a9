from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from quorum import passes
from quorum.depth import densify
from quorum.geometry.pose import from_twist
from quorum.mapping import Map, build_map
from quorum.matching import PatchMatcher
from quorum.motion import observe, probes
from quorum.motion.backdrop import Backdrop


def assemble(scene, views=None, footage=None):
    evidence = observe(views or scene.views, footage or scene.footage, scene.field, PatchMatcher())
    return evidence.attach(build_map(evidence.views, scene.footage.camera, scene.field), None)


def test_a_frame_is_compared_with_old_keyframes_if_the_recent_ones_look_elsewhere(stage):
    scene = stage(None, keyframes=(0, 5, 10, 15, 40, 50))
    away = from_twist(torch.tensor([0, 0, 0, 0, 2.0, 0], dtype=torch.float64))
    old = [replace(view, timestamp=view.timestamp - 600) for view in scene.views[:4]]
    assert sorted(Backdrop([*old, *scene.views[4:]], scene.footage).around(45)) == [4, 5]
    turned = [replace(view, T_world_camera=away) for view in scene.views[4:]]
    assert Backdrop([*old, *turned], scene.footage).around(45) == [3, 2, 1, 0]


def test_a_mover_long_after_the_last_keyframe_gets_its_mask(stage):
    scene = stage("crossing")
    world = assemble(scene, [replace(view, frame=-1, timestamp=view.timestamp - 600) for view in scene.views])
    said = np.stack([cv2.resize(world.masks[n].numpy(), (256, 192)) > 127 for n in range(42, 60)])
    true = np.stack(scene.clip.masks[42:60])
    assert (said & true).sum() > 0.7 * (said | true).sum()


def test_a_mover_is_one_object_through_the_chapters_of_a_long_video(stage, monkeypatch):
    monkeypatch.setattr(probes, "CHAPTER", 11)
    (mover,) = assemble(stage("escorting", named=True)).objects
    assert mover.track[0].frame <= 3
    assert mover.track[-1].frame >= 56


def test_no_track_joins_segments_whose_frames_are_unrelated(stage):
    scene = stage("escorting", named=True)
    views = [replace(view, segment=int(view.frame >= 30)) for view in scene.views]
    world = assemble(scene, views, replace(scene.footage, segments={n: int(n >= 30) for n in range(60)}))
    assert sorted(sorted({point.frame >= 30 for point in thing.track}) for thing in world.objects) == [[False], [True]]


def test_threads_and_stacks_on_disk_change_nothing(stage, monkeypatch, tmp_path):
    scene, before, worlds = stage("crossing", named=True, depth=True), torch.get_num_threads(), []
    for threads, room in ((1, passes.IN_MEMORY), (3, 0)):
        monkeypatch.setattr(passes, "IN_MEMORY", room)
        torch.set_num_threads(threads)
        try:
            assemble(scene, densify(scene.views, scene.footage, scene.field)).save(tmp_path / "map")
        finally:
            torch.set_num_threads(before)
        worlds.append(Map.load(tmp_path / "map"))
    first, second = worlds
    torch.testing.assert_close(vars(first.views), vars(second.views))
    assert torch.equal(first.masks.data, second.masks.data)
    assert second.objects[0].box.centre == pytest.approx(first.objects[0].box.centre, abs=1e-4)
