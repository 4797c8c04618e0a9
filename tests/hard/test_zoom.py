import cv2
import numpy as np
import pytest
import torch

from quorum import Camera
from quorum.geometry.zoom import Zooms, magnified

CAMERA = Camera.centred(288, 216, 260.0)


def ramp(frames, start, end, first, last):
    return np.exp(np.interp(np.arange(frames), [start, end], np.log([first, last])))


def zoomed(images, factors):
    """Crop and enlarge, as a digital zoom does."""
    height, width = images[0].shape[:2]
    matrices = (cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), 0, factor) for factor in factors)
    pairs = zip(images, matrices, strict=False)
    return [cv2.warpAffine(image, matrix, (width, height), flags=cv2.INTER_CUBIC) for image, matrix in pairs]


def focals(run):
    return np.array([run.camera_of(frame).fx for frame in run.frames])


@pytest.fixture(scope="module")
def walk(film, paths):
    return film(CAMERA, paths.walk, 44, seed=2)


@pytest.mark.parametrize(
    "factors",
    [
        ramp(44, *zoom)
        for zoom in [(20, 34, 1, 1.5), (20, 34, 1.4, 1), (24, 25, 1, 2), (24, 25, 1.6, 1), (0, 43, 1, 1.5)]
    ],
    ids=["in", "out", "longer lens", "wider lens", "throughout"],
)
def test_the_focal_length_follows_a_zoom_while_walking(as_user, ate, walk, factors):
    run = as_user(zoomed(walk.images, factors))
    assert (run.report.tracked, run.report.segments, run.report.warnings) == (44, 1, [])
    assert ate(run, walk.poses) < 1.0  # read as travel, each costs 10 cm or more
    assert focals(run) == pytest.approx(CAMERA.fx * factors, rel=0.04)
    assert np.loadtxt(run.folder / "focals.txt")[:, 1] == pytest.approx(focals(run), abs=0.01)
    assert max(run.map.masks[frame].float().mean() for frame in run.frames) < 1
    for view in (run.map.views[index] for index in range(len(run.map.views))):
        assert not view.confidence[~run.zooms.shown(view.frame, *view.confidence.shape)].any()


@pytest.mark.parametrize("factors", [ramp(20, 0, 15, 1.3, 1), ramp(20, 9, 10, 1, 2)], ids=["out", "another lens"])
def test_a_zoom_on_a_tripod_is_no_travel(as_user, film, paths, factors):
    run = as_user(zoomed(film(CAMERA, paths.still, 20).images, factors))
    assert (run.report.tracked, run.report.segments) == (20, 1)
    assert abs(run.poses - run.poses[0]).max() < 2e-3
    assert focals(run) / focals(run)[0] == pytest.approx(factors / factors[0], rel=0.005)
    assert any("no parallax" in warning for warning in run.report.warnings)


def test_a_zoom_that_goes_too_far_starts_a_segment(as_user, ate, walk):
    run = as_user(zoomed(walk.images[:38], ramp(38, 20, 32, 1, 4.5)))
    assert run.report.segments == 2
    assert any("zooms more than" in warning for warning in run.report.warnings)
    assert (run.segments == 0).sum() >= 28
    assert ate(run, walk.poses, run.segments == 0) < 1.0


def test_travel_towards_a_flat_wall_is_no_zoom(as_user, ate, film):
    def path(times):
        """Step aside, and then go straight at the wall behind the room's panels."""
        positions = np.stack([np.minimum(times, 0.4), 0 * times, -0.4 - 1.5 * (times - 0.4).clip(0)], 1)
        return positions, np.tile([0, np.pi, 0], (len(times), 1))

    clip = film(CAMERA, path, 28)
    run = as_user(clip.images)
    assert not run.zooms.factors
    assert ate(run, clip.poses) < 1.0


def test_a_breathing_lens_and_an_approaching_mover_are_no_zoom(as_user, film, paths):
    clip = film(CAMERA, paths.walk, 30, mover=lambda time: ((0.3, 0.1, 1.9 - 0.6 * time), 0.22))
    assert not as_user(zoomed(clip.images, 1.008 + 0.008 * np.sin(np.arange(30) / 3))).zooms.factors


def test_a_zoomed_camera_sees_a_point_where_the_magnified_picture_has_it():
    camera, point = Camera(160, 120, 150.0, 152.0, 83.0, 57.0, -0.1, 0.02), torch.tensor([0.2, -0.1, 1.0])
    x, y = np.meshgrid(np.arange(160, dtype=np.float32), np.arange(120, dtype=np.float32))
    column, row = camera.zoomed(1.7).project(point).tolist()
    found = cv2.getRectSubPix(magnified(np.dstack([x, y, x]), 1.7), (1, 1), (column, row))[0, 0, :2]
    assert found == pytest.approx(camera.project(point).numpy(), abs=0.05)


@pytest.mark.parametrize("stride", [1, 2])
def test_padding_at_either_end_of_a_match_is_not_visible(stride):
    rows, columns = torch.meshgrid(torch.arange(0.0, 12, stride), torch.arange(0.0, 16, stride), indexing="ij")
    position = torch.stack([columns + 2, rows]).expand(2, -1, -1, -1)
    from_padded, into_padded = Zooms({1: 2.0}).visible([(1, 0), (0, 1)], position, 12, 16)
    middle = (rows >= 4) & (rows <= 7)
    assert torch.equal(from_padded, middle & (columns >= 5) & (columns <= 10))
    assert torch.equal(into_padded, middle & (columns >= 3) & (columns <= 8))
