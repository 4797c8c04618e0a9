from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from quorum.geometry import Camera
from quorum.geometry.camera import pixel_grid

WIDE = Camera(752, 480, 460.0, 457.0, 367.0, 248.0, -0.28, 0.074, 0.02)
POINTS = torch.from_numpy(np.random.default_rng(0).uniform([-1, -0.7, 1], [1, 0.7, 4], (50, 3)))


@given(st.floats(-0.4, 0.3), st.floats(-0.1, 0.2))
def test_projection_agrees_with_opencv(k1, k2):
    matrix = np.array([[WIDE.fx, 0, WIDE.cx], [0, WIDE.fy, WIDE.cy], [0, 0, 1]])
    expected, _ = cv2.projectPoints(POINTS.numpy(), np.zeros(3), np.zeros(3), matrix, np.array([k1, k2, 0, 0]))
    np.testing.assert_allclose(replace(WIDE, k1=k1, k2=k2).project(POINTS), expected[:, 0], atol=1e-8)


@given(st.floats(-0.33, 0.3), st.floats(0.06, 0.2))
def test_unprojection_undoes_strong_distortion(k1, k2):
    camera = replace(WIDE, k1=k1, k2=k2)
    torch.testing.assert_close(camera.unproject(camera.project(POINTS)), POINTS / POINTS[:, 2:])


def test_rays_return_to_their_pixels_even_in_the_corners():
    torch.testing.assert_close(WIDE.project(WIDE.rays()), pixel_grid(480, 752), atol=1e-3, rtol=0)


def test_a_lens_that_folds_over_still_gives_finite_rays():
    assert replace(WIDE.resized(47, 30), k1=-0.6, k2=0.0).rays().isfinite().all()


@given(st.integers(8, 4000), st.integers(8, 4000))
def test_resizing_keeps_what_the_edges_of_the_image_see(width, height):
    def corners(camera):
        pixels = torch.tensor([[0, 0], [camera.width, camera.height]], dtype=torch.float64) - 0.5
        return camera.unproject(pixels)

    resized = WIDE.resized(width, height)
    torch.testing.assert_close(corners(resized), corners(WIDE))
    assert vars(resized.resized(752, 480)) == pytest.approx(vars(WIDE))


def test_a_centred_camera_stays_centred_when_resized():
    assert Camera.centred(640, 480, 512.0).resized(80, 60) == Camera.centred(80, 60, 64.0)


def test_the_solver_vector_holds_the_whole_camera():
    assert Camera.centred(752, 480, 1.0).with_intrinsics(WIDE.intrinsics()) == WIDE


def test_a_camera_sees_its_own_rays_but_nothing_behind_it_or_folded_into_its_image():
    camera = Camera(64, 48, 60.0, 60.0, 30.0, 25.0, k1=-0.15)
    assert camera.sees(camera.rays())[1].all()
    points = torch.tensor([[0.0, 0, -1], [2.58, 0, 1], [0, 0, 0]])
    pixels, shown = camera.sees(points)
    assert pixels[1].tolist() == pytest.approx([30, 25], abs=1)
    assert pixels.isfinite().all()
    assert not shown.any()
