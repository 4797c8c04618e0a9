from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from torch.nn import functional

import quorum
from quorum import Camera, QuorumError
from quorum.config.load import presets
from quorum.evaluation.trajectory import score_trajectory
from quorum.field import flow_prior, memory, residual, topology
from quorum.models import LANGUAGE_MODEL, Tokens
from quorum.pipeline.assembly import assemble
from quorum.sources import open_source, read_frame_list, read_trajectory

CAMERA = Camera.centred(320, 240, 310.0)  # the session's own first guess is 272
SMALL = CAMERA.resized(192, 144)
DEMO = Path(__file__).parents[2] / "demo" / "office.mp4"


def waves(times, amplitudes, rates):
    return np.array(amplitudes) * np.sin(times[:, None] * rates)


def handheld(times):
    return waves(times, [0.4, 0.15, 0.3], [2.2, 4.0, 1.5]), waves(times, [0.1, -0.2, 0.08], [4.5, 3.0, 3.5])


def shaky(times):
    return handheld(times)[0], waves(times, [0.08, -0.12, 0.06], [11.0, 8.0, 9.0])


def sweeping(times):
    """Turn with the travel, so that a short clip has several keyframes."""
    return handheld(times)[0], waves(times, [0.1, 0.2, 0.08], [4.5, 3.0, 3.5])


def turning(times):
    return np.zeros((len(times), 3)), waves(times, [0.12, 0.5, 0.05], [4.0, 1.8, 3.0])


def still(times):
    return np.zeros((len(times), 3)), np.zeros((len(times), 3))


def circling(times):
    """Walk round the room facing outwards, once in 2.4 s."""
    angle, zero = 2 * np.pi * times / 2.4, np.zeros_like(times)
    positions = np.stack([0.5 * np.sin(angle), 0.1 * np.sin(3 * angle), 0.5 * np.cos(angle) - 0.6], 1)
    return positions, np.stack([zero, angle, zero], 1)


def card(time):
    """Cover about a fifth of the view, and cross the epipolar lines."""
    return (0.1 + 0.25 * time, 0.15 * np.cos(5 * time), 1.2 + 0.1 * time), 0.24


def solve(images, config="geometry", overrides=(), device="cpu", **options):
    session = quorum.Session(quorum.load_config(config, overrides), device, **options)
    for frame, image in enumerate(images):
        session.track(image, frame / 30)
    return session.finish()


def score(run, clip):
    return score_trajectory((run.timestamps, run.poses), (clip.timestamps, clip.poses), clip.timestamps)


def from_first(run):
    return np.linalg.inv(run.poses[0]) @ run.poses


def assert_follows(run, clip, ate_cm):
    assert (run.report.tracked, run.report.segments) == (len(clip.images), 1)
    assert score(run, clip).ate_cm < ate_cm


@pytest.fixture(scope="module")
def walk(film):
    return film(CAMERA, handheld, 36)


@pytest.fixture(scope="module")
def walked(walk):
    return solve(walk.images)


@pytest.fixture(scope="module")
def stroll(film):
    return film(SMALL, sweeping, 16)


@pytest.fixture
def views(monkeypatch):
    """The list that receives the keyframes which a session hands to mapping."""
    handed = []

    def record(solved, *rest):
        handed.extend(solved.views)
        return assemble(solved, *rest)

    monkeypatch.setattr("quorum.pipeline.session.assemble", record)
    return handed


@pytest.fixture
def fake_models(monkeypatch):
    """Replace the networks by random features of local colour."""
    generator = torch.Generator().manual_seed(0)
    structure, language = (torch.randn(3, size, generator=generator) for size in (160, 768))

    def encode(image):
        colour = torch.from_numpy(cv2.resize(cv2.blur(image, (15, 15)), (16, 12), interpolation=cv2.INTER_AREA)) / 40
        return Tokens((colour @ structure).sin(), functional.normalize((colour @ language).cos() + 1, dim=-1))

    encoder = SimpleNamespace(encode=encode, language_model=LANGUAGE_MODEL)
    monkeypatch.setattr("quorum.pipeline.stack.load_encoder", lambda _: encoder)


def moving_share(views, clip):
    """Return the share of cells judged to move, well inside the mover and well outside it."""
    moving = np.stack([view.stability.numpy() < 0.5 for view in views])
    masks = [cv2.blur(np.float32(clip.masks[view.frame]), (33, 33))[4::8, 4::8] for view in views]
    return moving[np.stack(masks) > 0.99].mean(), moving[np.stack(masks) < 0.01].mean()


def test_recovers_the_path_and_the_focal_length(walk, walked):
    assert_follows(walked, walk, 0.1)
    assert score(walked, walk).rotation_deg < 0.2
    assert walked.camera.fx == pytest.approx(CAMERA.fx, rel=0.02)
    assert walked.poses[0, 2, 1] < -0.999  # the first camera is level, and its y points down
    assert walked.report.warnings == []


def test_an_ideal_camera_gets_no_distortion_and_no_readout(walked):
    assert (walked.camera.k1, walked.camera.k2, walked.camera.readout) == (0, 0, 0)


def test_the_map_lies_on_the_far_wall(walk, walked):
    points = (walked.map.centres.numpy() - walked.poses[0, :3, 3]) @ walked.poses[0, :3, :3] * score(walked, walk).scale
    assert np.median(points[points[:, 2] > 2, 2]) == pytest.approx(2.4, rel=0.03)


def test_the_same_input_twice_gives_identical_output(stroll, device):
    first, second = (solve(stroll.images, device=device) for _ in range(2))
    assert_follows(first, stroll, 0.5)
    assert first.report.backend.startswith(device)
    assert np.array_equal(first.poses, second.poses)
    assert first.camera == second.camera
    assert torch.equal(first.map.centres, second.map.centres)


def test_each_frame_gets_a_pose_as_it_arrives(stroll):
    session = quorum.Session(quorum.load_config("geometry"), "cpu")
    poses = np.stack([session.track(image, time) for image, time in zip(stroll.images, stroll.timestamps, strict=True)])
    ours, true = poses[-1, :3, 3], stroll.poses[-1, :3, 3]
    assert ours @ true > 0.98 * np.linalg.norm(ours) * np.linalg.norm(true)


def test_estimates_the_distortion_of_a_wide_lens(film):
    camera = replace(Camera.centred(320, 240, 240.0), k1=-0.25, k2=0.07)
    clip = film(camera, handheld, 30)
    run = solve(clip.images)
    assert_follows(run, clip, 0.3)
    assert run.camera.fx == pytest.approx(camera.fx, rel=0.02)
    assert (run.camera.k1, run.camera.k2) == pytest.approx((camera.k1, camera.k2), abs=0.03)
    assert run.camera.readout == 0


@pytest.mark.parametrize(("size", "readout"), [((320, 240), 0.025), ((240, 320), -0.025)], ids=["wide", "portrait"])
def test_estimates_a_rolling_shutter(film, size, readout):
    clip = film(replace(Camera.centred(*size, 310.0), readout=readout), sweeping, 40)
    run = solve(clip.images)
    assert_follows(run, clip, 0.3)
    assert run.camera.readout == pytest.approx(readout, rel=0.1)
    assert run.camera.fx == pytest.approx(310, rel=0.03)


def test_a_given_calibration_is_held(film):
    camera = Camera(195, 141, 190.0, 188.0, 99.0, 68.0, -0.1, 0.02)
    clip = film(camera, handheld, 16)
    run = solve(clip.images, camera=camera)
    assert_follows(run, clip, 0.5)
    assert vars(run.camera) == pytest.approx(vars(camera), abs=1e-9)


def test_a_rigid_mover_from_the_first_frame_is_found_and_does_not_bend_the_path(film, views):
    clip = film(CAMERA, handheld, 36, mover=card)
    run = solve(clip.images)
    assert_follows(run, clip, 0.5)
    assert run.camera.fx == pytest.approx(CAMERA.fx, rel=0.03)
    on_mover, elsewhere = moving_share(views, clip)
    assert on_mover > 0.8
    assert elsewhere < 0.1


@pytest.mark.parametrize("frames", [1, 2, 20])
def test_a_still_camera_stays_put_and_depth_is_unobserved(film, views, frames):
    run = solve(film(SMALL, still, frames).images)
    assert run.report.tracked == frames
    assert np.allclose(from_first(run), np.eye(4), atol=1e-3)
    assert run.report.scale_source.startswith("none")
    assert any("no parallax" in warning for warning in run.report.warnings)
    assert all(view.confidence.max() < 0.5 for view in views)


def test_a_still_camera_finds_a_mover_and_stays_put(film, views):
    clip = film(CAMERA, still, 16, mover=card)
    run = solve(clip.images)
    assert np.allclose(from_first(run), np.eye(4), atol=2e-3)
    on_mover, elsewhere = moving_share(views, clip)
    assert on_mover > 0.7
    assert elsewhere < 0.15


def test_pure_rotation_invents_no_translation(film):
    clip = film(CAMERA, turning, 30)
    run = solve(clip.images)
    assert (run.report.tracked, run.report.segments) == (30, 1)
    assert abs(from_first(run)[:, :3, 3]).max() < 1e-6
    errors = Rotation.from_matrix(from_first(run)[:, :3, :3].transpose(0, 2, 1) @ clip.poses[:, :3, :3])
    assert np.degrees(errors.magnitude().max()) < 0.5
    assert any("no parallax" in warning for warning in run.report.warnings)


def test_black_frames_get_no_pose_and_tracking_resumes_in_the_same_segment(walk):
    dark = range(18, 24)
    run = solve([0 * image if frame in dark else image for frame, image in enumerate(walk.images)])
    assert run.frames.tolist() == [frame for frame in range(36) if frame not in dark]
    assert run.report.segments == 1
    assert score(run, walk).ate_cm < 0.3
    assert run.report.warnings == ["6 frames could not be tracked and have no pose"]


def test_a_cut_to_another_scene_starts_a_second_segment(film, stroll):
    run = solve(stroll.images + film(SMALL, sweeping, 16, seed=1).images)
    assert run.segments.tolist() == [0] * 16 + [1] * 16
    assert any("2 segments" in warning for warning in run.report.warnings)
    for poses in (run.poses[:16], run.poses[16:]):
        assert score(SimpleNamespace(timestamps=stroll.timestamps, poses=poses), stroll).ate_cm < 0.5


def test_a_walk_round_the_room_closes_its_loop(film):
    clip = film(Camera.centred(256, 192, 190.0), circling, 80)
    run = solve(clip.images, overrides=["tracking.keyframe_flow=0.15"])
    assert run.report.loops > 0
    assert_follows(run, clip, 0.5)
    gaps = np.linalg.norm(run.poses[72:, :3, 3] - run.poses[:8, :3, 3], axis=1)
    assert gaps.max() * score(run, clip).scale < 0.005


BLANK = np.zeros((96, 128, 3), np.uint8)


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        ([BLANK.astype(np.float32)], {}, "uint8 RGB"),
        ([BLANK[..., 0]], {}, "uint8 RGB"),
        ([np.zeros((96, 128, 4), np.uint8)], {}, "uint8 RGB"),
        ([BLANK[:20]], {}, "too small"),
        ([BLANK[:0]], {}, "too small"),
        ([BLANK, BLANK[:80]], {}, "from 128x96 to 128x80"),
        ([BLANK], {"camera": CAMERA}, "320x240 frames, not 128x96"),
        ([BLANK], {"device": "abacus"}, "unknown device"),
        ([BLANK] * 3, {}, "texture"),
        ([], {}, "no frames"),
    ],
)
def test_bad_input_is_a_clear_error(images, options, message):
    with pytest.raises(QuorumError, match=message):
        solve(images, **options)


def test_a_refused_frame_does_not_count_and_a_finished_session_takes_no_more(stroll):
    session = quorum.Session(quorum.load_config("geometry"), "cpu")
    with pytest.raises(QuorumError, match="finite"):
        session.track(stroll.images[0], float("nan"))
    session.track(stroll.images[0], 0.0)
    assert session.finish().report.frames == 1
    assert session.finish() is session.finish()
    with pytest.raises(QuorumError, match="finished"):
        session.track(stroll.images[1], 1.0)


CONSUMERS = {
    "flow_prior": (flow_prior, "semantic_offset"),
    "topology": (topology, "pooled"),
    "residual": (residual, "scale"),
    "stability": (memory, "learn"),
}
SWITCHED_OFF = {f"ablations/no_{name}": {name} for name in CONSUMERS} | {
    "geometry": set(CONSUMERS),
    "ablations/l2": {"stability"},
    "ablations/fixed_huber": {"stability"},
    "ablations/per_edge": {"stability"},
}


@pytest.mark.usefixtures("fake_models")
@pytest.mark.parametrize("preset", sorted(presets().keys() - {"paper"}))
def test_every_preset_tracks_and_calls_only_its_own_consumers(stroll, monkeypatch, preset):
    calls = Counter()

    def counting(name, function):
        def wrapper(*arguments):
            calls[name] += 1
            return function(*arguments)

        return wrapper

    for name, (module, function) in CONSUMERS.items():
        monkeypatch.setattr(module, function, counting(name, getattr(module, function)))
    run = solve(stroll.images, preset)
    assert set(calls) == set(CONSUMERS) - SWITCHED_OFF.get(preset, set())
    assert run.map.searchable == (preset != "geometry")
    assert_follows(run, stroll, 1.0)


def test_the_real_models_map_the_demo_clip_and_answer_queries(tmp_path):
    clip = tmp_path / "clip"
    clip.mkdir()
    for index, frame in zip(range(40), open_source(DEMO), strict=False):
        cv2.imwrite(str(clip / f"{index}.png"), frame.image[..., ::-1])
    quorum.run(clip, tmp_path / "run")
    run = quorum.load(tmp_path / "run")
    assert (run.report.tracked, run.report.segments) == (40, 1)
    assert run.camera.fx == pytest.approx(502, rel=0.1)
    assert "chair" in run.query("office chair")[0].label
    assert run.query("elephant") == []


def test_tsukuba_is_tracked_to_a_quarter_of_a_centimetre(test_data):
    folder = test_data / "tsukuba"
    times = np.array([time for time, _ in read_frame_list(folder / "rgb.txt")])
    run = quorum.run(folder / "rgb.mp4", config="geometry")
    result = score_trajectory((times[run.frames], run.poses), read_trajectory(folder / "groundtruth.txt"), times)
    assert (result.tracked, run.report.segments) == (1, 1)
    assert result.ate_cm < 0.25


def test_a_shaky_portrait_clip_with_a_rolling_shutter(film):
    clip = film(replace(Camera.centred(240, 320, 310.0), readout=-0.025), shaky, 30)
    assert_follows(solve(clip.images), clip, 0.5)


def test_a_run_of_unrelated_frames_leaves_nothing_behind(film, stroll, fake_models):
    junk = [film(SMALL, still, 1, seed=seed).images[0] for seed in range(1, 25)]
    run = solve(junk + stroll.images, "default")
    assert run.frames.tolist() == list(range(len(junk), len(junk) + len(stroll.images)))
    assert run.report.segments == 1


def test_a_cut_back_to_a_known_place_stays_sharp(walk):
    run = solve(walk.images + walk.images[6:16])
    assert (run.report.tracked, run.report.segments) == (46, 1)
    step = np.linalg.norm(run.poses[7, :3, 3] - run.poses[6, :3, 3])
    np.testing.assert_allclose(run.poses[36:, :3, 3], run.poses[6:16, :3, 3], atol=0.2 * step)
