from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

import quorum
from quorum.geometry import Camera
from quorum.geometry.view import DepthView
from quorum.mapping import build_map
from quorum.mapping.pictures import Pictures
from quorum.pipeline.result import Report

FRAMES = 10
LENSES = {
    "ideal": Camera.centred(320, 240, 280.0),
    "phone": Camera(240, 320, 280.0, 284.0, 126.0, 152.0, k1=-0.15, k2=0.03, readout=0.03),
}


def swing(times):
    return np.outer(times, [1.5, 0.3, 0.3]) - [0.2, 0, 0], np.outer(np.sin(9 * times), [0.03, -0.1, 0.02])


def creep(time):
    """A mover that keeps to its epipolar lines, so that nothing but its mask gives it away."""
    return np.array([0.0, -0.3, 1.2]) - time * np.array([0.5, 0.1, 0.1]), 0.2


@pytest.fixture(scope="session")
def filmed(film, tmp_path_factory):
    """Return a function from the name of a lens to a run with true geometry, its clip, and its folder of frames."""
    made = {}

    def make(lens):
        camera, folder = LENSES[lens], tmp_path_factory.mktemp(lens)
        clip, half, views = film(camera, swing, FRAMES, mover=creep), (camera.width // 2, camera.height // 2), []
        for n, image in enumerate(clip.images):
            cv2.imwrite(str(folder / f"{n}.png"), image[..., ::-1])
        masks = [torch.from_numpy(cv2.resize(255 * np.uint8(mask), half)) for mask in clip.masks]
        for n in range(0, FRAMES, 3):
            disparity, image = (torch.from_numpy(cv2.resize(a, half)) for a in (1 / clip.depths[n], clip.images[n]))
            pose, ones, still = torch.tensor(clip.poses[n]), torch.ones_like(disparity), (masks[n] == 0).float()
            views.append(DepthView(n, clip.timestamps[n], 0, pose, disparity, ones, still, ones, image))
        world = replace(build_map(views, camera, None), masks=Pictures.pack(masks))
        report, config = Report(FRAMES, FRAMES, len(views), 1, 0, 1.0, "cpu", "none"), quorum.load_config("geometry")
        frames = np.arange(FRAMES)
        return quorum.Run(clip.timestamps, clip.poses, frames, 0 * frames, camera, world, report, config), clip, folder

    def cached(lens="ideal"):
        run, clip, folder = made[lens] = made.get(lens) or make(lens)
        return replace(run), clip, folder

    return cached


@pytest.fixture(scope="session")
def off_surfaces():
    """Return a function from points (n, 3) to their distances from the nearest static plane of the filmed room."""

    def distance(points):
        walls = np.abs(np.abs(points) - [1.8, 1.1, 2.4]).min(1)
        return np.minimum(walls, np.abs(points[:, 2:] - [1.4, 1.7]).min(1))

    return distance
