import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from quorum import Camera

CAMERA = Camera.centred(256, 192, 240.0)


def covered(frames, colour):
    """What a sensor gives with nothing in front of it: one colour, darker towards the corners, and noise."""
    y, x = np.mgrid[-1:1:192j, -1:1:256j]
    shade = np.array(colour) * (1 - 0.15 * (x * x + y * y))[..., None]
    return list(np.random.default_rng(0).normal(shade, 2.5, (frames, *shade.shape)).clip(0, 255).astype(np.uint8))


def turn_errors(run, poses):
    ours, true = (np.linalg.inv(path[0]) @ path for path in (run.poses, poses[run.frames]))
    return np.degrees(Rotation.from_matrix(ours[:, :3, :3].transpose(0, 2, 1) @ true[:, :3, :3]).magnitude())


@pytest.fixture(scope="module")
def walk(film, paths):
    return film(CAMERA, paths.walk, 36, seed=3)


def test_a_mover_that_fills_most_of_the_view_leaves_path_and_focal_length_alone(as_user, ate, film, paths):
    def mover(time):
        (place,), _ = paths.walk(np.array([time]))
        return place + np.array([0.05 + 2.5 * max(1.1 - time, 0), 0.12 * np.sin(6 * time), 0.9]), 0.35

    clip = film(CAMERA, paths.walk, 44, mover=mover)
    assert np.mean(clip.masks[-10:]) > 0.6
    run = as_user(clip.images)
    assert (run.report.tracked, run.report.segments, run.zooms.factors) == (44, 1, {})
    assert run.camera.fx == pytest.approx(CAMERA.fx, rel=0.05)
    assert ate(run, clip.poses) < 1.0


@pytest.mark.parametrize("colour", [(60, 8, 5), (190, 185, 180)], ids=["finger", "blank wall"])
def test_frames_that_show_nothing_get_no_pose(as_user, ate, walk, colour):
    run = as_user(covered(4, colour) + walk.images[4:16] + covered(8, colour) + walk.images[24:])
    assert run.frames.tolist() == [*range(4, 16), *range(24, 36)]
    assert run.report.segments == 1
    assert ate(run, walk.poses) < 0.5


def test_a_segment_is_joined_when_it_comes_to_a_known_place(as_user, ate, film):
    def path(times):
        angle = np.where(times < 0.5, 0.5 * times, np.maximum(1.7 - 2 * (times - 0.5), 0.1))
        positions = np.stack([0.4 * np.sin(3 * times), 0.2 * np.sin(4 * times), 0 * times], 1)
        return positions, np.outer(angle, [0, 1, 0])

    clip = film(CAMERA, path, 42)
    run = as_user(clip.images)
    assert (run.report.tracked, run.report.segments) == (42, 1)
    assert run.report.loops > 0
    assert ate(run, clip.poses) < 1.0


def test_a_cut_to_a_room_with_the_same_floor_starts_a_segment_that_stays_apart(as_user, ate, film, paths):
    first, other = (film(CAMERA, paths.walk, 44, seed=seed) for seed in (0, 3))
    floor = (np.arange(CAMERA.height) > 0.68 * CAMERA.height)[:, None, None]
    second = [np.where(floor, a, np.uint8(b * [0.3, 1, 0.5])) for a, b in zip(first.images, other.images, strict=True)]
    run = as_user(first.images[:22] + second[22:])
    assert run.segments.tolist() == [0] * 22 + [1] * 22
    assert max(ate(run, first.poses, run.segments == segment) for segment in (0, 1)) < 1.0


def test_a_camera_that_only_turns_is_found_again_after_a_loss(as_user, film, paths):
    clip = film(CAMERA, paths.pan, 30)
    run = as_user(clip.images[:12] + covered(8, (0, 0, 0)) + clip.images[20:])
    assert (run.report.tracked, run.report.segments) == (22, 1)
    assert abs(run.poses[:, :3, 3] - run.poses[0, :3, 3]).max() < 1e-6
    assert turn_errors(run, clip.poses).max() < 1.0


def test_a_turning_segment_is_joined_when_it_comes_to_a_known_view(as_user, film):
    def path(times):
        angle = np.where(times < 0.4, times, np.maximum(1.7 - 2.2 * (times - 0.4), 0))
        return np.zeros((len(times), 3)), np.outer(angle, [0.1, 1, 0])

    clip = film(CAMERA, path, 36)
    run = as_user(clip.images)
    assert (run.report.tracked, run.report.segments) == (36, 1)
    assert abs(run.poses[:, :3, 3] - run.poses[0, :3, 3]).max() < 1e-6
    assert turn_errors(run, clip.poses).max() < 1.5


def test_a_single_plane_is_mapped_flat(as_user, ate, film, paths):
    def path(times):
        positions, turns = paths.walk(times)
        backwards = Rotation.from_rotvec([0, np.pi, 0]) * Rotation.from_rotvec(turns)
        return positions / 2 - [0, 0, 1.2], backwards.as_rotvec()

    clip = film(CAMERA, path, 24)
    run = as_user(clip.images)
    points = run.map.centres.numpy()
    spreads = np.linalg.svd(points - points.mean(0), compute_uv=False)
    assert spreads[2] < 0.02 * spreads[1]
    assert ate(run, clip.poses) < 0.5


def test_an_odd_size_with_a_pincushion_lens_gives_the_same_files_twice(as_user, ate, film, paths):
    camera = Camera(321, 239, 330.0, 330.0, 160.0, 119.0, 0.2)
    clip = film(camera, paths.walk, 30)
    first, second = (as_user(clip.images) for _ in range(2))
    assert (first.camera.width, first.camera.height) == (321, 239)
    assert (first.camera.fx, first.camera.k1) == pytest.approx((330, 0.2), rel=0.02, abs=0.04)
    assert ate(first, clip.poses) < 0.3
    for name in ("trajectory.txt", "camera.json", "map.safetensors"):
        assert (first.folder / name).read_bytes() == (second.folder / name).read_bytes()
