import threading
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from quorum.mapping.objects import Change
from quorum.pipeline.overview import Room
from quorum.viewer.cloud import SLABS, Cloud
from quorum.viewer.colouring import Colouring
from quorum.viewer.film import Film
from quorum.viewer.worker import Worker


def nodes(viewer):
    return dict(viewer._server.scene._handle_from_node_name)


@pytest.fixture
def runs(gallery, make_run):
    changed = [replace(thing, history=(Change(1, "displaced", thing.box),)) for thing in gallery.map.objects]
    views = replace(gallery.map.views, frames=torch.tensor([0, 5, -1]))
    return {
        "empty": make_run([]),
        "one frame, no field": make_run([1.0]),
        "segments": replace(make_run([1.0, 2.0, 3.0]), segments=np.array([0, 0, 1])),
        "no voxels": replace(gallery, map=gallery.map.keeping(torch.zeros(len(gallery.map.members), dtype=torch.bool))),
        "revisit": replace(gallery, map=replace(gallery.map, views=views, objects=tuple(changed), visits=2)),
    }


def test_every_kind_of_run_shows_in_every_mode_with_the_same_nodes(viewer, runs):
    before = nodes(viewer).keys()
    for run in runs.values():
        viewer.show(run)
        viewer.wait()
        assert viewer._shown.run is run
        for mode in viewer._mode.options:
            viewer._mode.value = mode
            viewer._recolour()
        for thing in run.map.objects:
            viewer._choose(thing.id)
        assert nodes(viewer).keys() == before
    assert "Change" in viewer._mode.options


def test_a_question_stands_through_live_snapshots(viewer, gallery):
    viewer.show(gallery, dense=False)
    viewer._questions._text.value = "poster"
    viewer.wait()
    later = replace(gallery, map=gallery.map.keeping(gallery.map.centres[:, 0] > 0))
    viewer.move_camera(gallery.poses[3])
    viewer.show(later, dense=False)
    viewer.wait()
    assert viewer._mode.value == "Query"
    assert len(viewer._shown.colouring.heat) == len(later.map.members)
    assert nodes(viewer)["/hits/0"].text == "1. poster"
    np.testing.assert_allclose(nodes(viewer)["/camera"].position, gallery.poses[3, :3, 3])
    viewer.move_camera(None)
    assert not nodes(viewer)["/camera"].visible


def test_the_stability_mode_adds_what_was_left_out_as_unstable(gallery):
    stability = gallery.map.views.stability.clone()
    stability[0, 10:20, 10:20] = 0.1
    points, colours = Colouring(replace(gallery.map, views=replace(gallery.map.views, stability=stability))).unstable
    assert len(points) == 6 * 6
    np.testing.assert_allclose(points.mean(0), (-17 / 32, -9 / 32, 2), atol=1e-4)
    assert (colours[:, 0] > 2 * colours[:, 2].astype(int)).all()


def test_jobs_that_come_too_fast_give_way_to_the_newest():
    worker, go, done = Worker(), threading.Event(), []
    worker.post("slow", go.wait)
    for number in range(100):
        worker.post("show", lambda number=number: done.append(number))
    go.set()
    worker.wait()
    worker.close()
    assert done == [99]


def test_dense_points_take_their_voxel_s_colour_and_object(gallery):
    world = gallery.map
    cloud = Cloud.of(world, Room.of(gallery), 100_000)
    assert len(cloud.points) > 3 * len(world.members)
    assert np.linalg.norm(cloud.points - world.centres.numpy()[cloud.voxels], axis=1).max() < 2 * world.voxel_size
    field, red = Colouring(world).colours("Field PCA", cloud).astype(float), cloud.colours[:, 0] > 200
    assert np.abs(field[red].mean(0) - field[~red].mean(0)).max() > 80
    distance, voxel = cloud.pick(np.array([0.5, 0, 0]), np.array([0, 0, 1.0]), SLABS)
    assert (distance, world.object(int(world.members[voxel])).label) == (pytest.approx(2, abs=0.01), "poster")
    assert cloud.pick(np.array([0.5, 0, 0]), np.array([0, 0, 1.0]), 1) is None


def test_the_timeline_has_the_input_s_frames_or_else_says_why_not(make_run, tmp_path):
    for frame in range(3):
        cv2.imwrite(str(tmp_path / f"{frame}.png"), np.full((48, 64, 3), 100 * frame, np.uint8))
    film = Film(make_run(np.arange(3) / 30))
    film.read(None, lambda: False)
    assert "--source" in film.problem
    assert film.picture(1)[0][0, 0].tolist() == pytest.approx([200, 30, 10], abs=3)
    film = Film(make_run(np.arange(3) / 30))
    film.read(tmp_path, lambda: False)
    assert [film.picture(place)[0].mean() for place in range(3)] == pytest.approx([0, 100, 200], abs=2)
