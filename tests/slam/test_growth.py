"""How the graph behaves as a video gets long."""

import numpy as np
import pytest
import torch

import quorum
from quorum import Camera, shelf
from quorum.evaluation.trajectory import score_trajectory
from quorum.slam import backend, graph, residuals, system

CAMERA = Camera.centred(256, 192, 250.0)


def swaying(times):
    return np.sin(times[:, None] * [2.2, 4.0, 1.5]) * [0.5, 0.1, 0.2], np.sin(times[:, None] * 2.2) * [0.05, 0.45, 0.02]


@pytest.fixture(scope="module")
def clip(film):
    return film(CAMERA, swaying, 64)


def track(images, *overrides):
    """Return the session, and its number of keyframes after each frame."""
    session, counts = quorum.Session(quorum.load_config("geometry", overrides), "cpu"), []
    for number, image in enumerate(images):
        session.track(image, number / 30)
        counts.append(session.keyframes)
    return session, counts


def ate_cm(run, poses):
    times = np.arange(len(poses)) / 30
    return score_trajectory((run.timestamps, run.poses), (times, poses), times).ate_cm


def test_going_back_and_forth_stops_adding_keyframes(clip):
    order = [*range(40), *range(38, 0, -1)] * 4
    session, counts = track([clip.images[n] for n in order])
    first, last = counts[77], counts[-1] - counts[-79]
    assert first >= 8
    assert last <= 1
    run = session.finish()
    assert run.report.tracked == len(order)
    assert ate_cm(run, clip.poses[order]) < 0.3


def test_keyframes_on_disk_give_the_same_result(clip, monkeypatch):
    expected = track(clip.images[:40])[0].finish()
    monkeypatch.setattr(graph, "RESIDENT_KEYFRAMES", 0)
    session, _ = track(clip.images[:40])
    keyframe = session.route.slam.graph.keyframes[1]
    assert all(shelf.holds([keyframe.features, keyframe.image, *next(iter(keyframe.edges.values()))]))
    assert np.array_equal(session.finish().poses, expected.poses)


def test_a_graph_too_large_for_every_cell_is_solved_on_fewer(clip, monkeypatch):
    monkeypatch.setattr(residuals, "ENOUGH_CELLS", 0)
    monkeypatch.setattr(backend, "CELLS_AT_ONCE", 1000)
    session, _ = track(clip.images)
    strides, solve = set(), session.route.slam.adjuster.solve
    monkeypatch.setattr(session.route.slam.adjuster, "solve", lambda *a: strides.add(a[1].stride) or solve(*a))
    run = session.finish()
    assert session.route.slam.tracker.stride == 2
    assert max(strides) == 3
    assert ate_cm(run, clip.poses) < 0.4
    assert run.camera.fx == pytest.approx(CAMERA.fx, rel=0.02)


def test_more_than_1024_keyframes(texture, monkeypatch):
    """A camera pans along a wall that never repeats, and keeps every frame."""
    monkeypatch.setattr(system.Slam, "_wants_keyframe", lambda *_: True)
    monkeypatch.setattr(system.Slam, "_reuse", lambda *_: False)
    monkeypatch.setattr(system.Audit, "misled", lambda *_: [])
    wall, frames = np.hstack([texture(seed)[:64] for seed in range(3)]), 1030
    settings = quorum.load_config("geometry", ["tracking.neighbours=2", "tracking.window=3", "tracking.loops=false"])
    session = quorum.Session(settings, "cpu", camera=Camera.centred(64, 64, 100.0))
    for number in range(frames):
        session.track(wall[:, 2 * number : 2 * number + 64].copy(), number / 30, np.full((64, 64), 2.0))
    run = session.finish()
    assert (run.report.keyframes, run.report.segments) == (frames, 1)
    travelled = torch.from_numpy(run.poses[:, :3, 3]).diff(dim=0).norm(dim=1).sum()
    assert float(travelled) == pytest.approx(0.04 * (frames - 1), rel=0.05)
