"""The paper's stack from frames to a map, with DROID's network set to be a plain correlation matcher."""

import numpy as np

import quorum
from quorum import Camera, ba
from quorum.evaluation.trajectory import score_trajectory
from quorum.matching import Reach, droid
from quorum.models import text_encoder
from quorum.models.radseg import RadSeg
from quorum.pipeline import session


def orbiting(times):
    """Keep the far wall in the middle of the view, as the constructed matcher is blind near the border."""
    waves = np.sin(times[:, None] * [3.0, 12.0, 6.0])
    return waves * [0.9, 0.15, 0.2], waves[:, [1, 0, 0]] * [0.06, -0.36, 0.02]


def sliding(times):
    return times[:, None] * [2.7, 0.9, 0], np.zeros((len(times), 3))


def solve(clip, preset, overrides, **options):
    running = quorum.Session(quorum.load_config(preset, overrides), "cpu", **options)
    for image, timestamp in zip(clip.images, clip.timestamps, strict=True):
        running.track(image, timestamp)
    return running.finish()


def record(monkeypatch, owner, name):
    """Return a list that collects the first argument of each call."""
    seen, original = [], getattr(owner, name)

    def recording(first, *rest, **options):
        seen.append(first)
        return original(first, *rest, **options)

    monkeypatch.setattr(owner, name, recording)
    return seen


def test_droid_follows_a_camera_and_its_advice_reaches_the_solver_and_the_depth(models_here, film, monkeypatch):
    problems, solved = record(monkeypatch, ba, "solve"), record(monkeypatch, session, "assemble")
    camera = Camera.centred(256, 192, 256.0)
    clip = film(camera, orbiting, 6)
    run = solve(
        clip, "geometry", ["stack.matcher=droid", "tracking.neighbours=2", "tracking.loops=false"], camera=camera
    )
    score = score_trajectory((run.timestamps, run.poses), (clip.timestamps, clip.poses), clip.timestamps)
    assert (run.report.tracked, run.report.segments) == (6, 1)
    assert score.ate_cm < 1.5  # of a path of 50 cm
    damping = [problem.disparity_damping for problem in problems if problem.disparity_damping is not None]
    assert damping
    assert all(grid.min() > 0 for grid in damping)
    assert {view.disparity.shape for view in solved[0].views} == {(96, 128)}


def test_the_paper_preset_with_droid_makes_a_map_that_can_be_saved_and_queried(
    models_here, geocalib, film, monkeypatch, tmp_path
):
    monkeypatch.setattr(droid, "UPDATES", dict.fromkeys(Reach, 2))
    clip = film(Camera.centred(160, 128, 160.0), sliding, 8)
    solved = record(monkeypatch, session, "assemble")
    solve(clip, "paper", []).save(tmp_path / "run")
    run = quorum.load(tmp_path / "run")
    assert run.report.keyframes > 1
    assert "depth network" in run.report.scale_source
    assert {tuple(hint.tolist()) for hint in solved[0].up_hints.values()} == {(0, -1, 0)}
    assert run.map.encoder == RadSeg.language_model
    assert np.isfinite(run.poses).all()
    asked = record(monkeypatch, text_encoder(RadSeg.language_model), "encode")
    run.query("a purple trombone")
    assert "purple trombone" in str(asked)
