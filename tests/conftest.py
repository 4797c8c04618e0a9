import os
from functools import cache
from pathlib import Path
from types import MappingProxyType, SimpleNamespace
from typing import NamedTuple

import cv2
import numpy as np
import pytest
import torch
from hypothesis import settings
from scipy.spatial.transform import Rotation

import quorum
from quorum.geometry import Camera
from quorum.geometry.view import DepthView
from quorum.models import LANGUAGE_MODEL
from quorum.native import loader

settings.register_profile("repeatable", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def test_data() -> Path:
    """The folder of packed data sets, which is not part of the repository."""
    folder = os.environ.get("QUORUM_TEST_DATA")
    if not folder:
        pytest.skip("QUORUM_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def make_run():
    """Return a function from timestamps to a run whose camera slides past a red wall at depth 1."""
    from quorum.mapping import build_map
    from quorum.pipeline.result import Report

    def make(timestamps):
        times, count = np.array(timestamps, np.float64), len(timestamps)
        poses = np.tile(np.eye(4), (count, 1, 1))
        poses[:, 0, 3], poses[:, 1, 3] = 0.05 * np.arange(count), 0.02 * np.sin(np.arange(count))
        camera, ones = Camera.centred(64, 48, 60.0), torch.ones(6, 8)
        image = torch.tensor([200, 30, 10], dtype=torch.uint8).repeat(24, 32, 1)
        views = [DepthView(n, times[n], 0, torch.tensor(poses[n]), ones, ones, ones, ones, image) for n in range(count)]
        report = Report(count, count, count, 1, 0, 1.5, "cpu", "none", [], {"tracking": 1.0})
        world, config = build_map(views, camera, None), quorum.load_config("geometry")
        return quorum.Run(times, poses, np.arange(count), np.zeros(count, np.int64), camera, world, report, config)

    return make


@pytest.fixture
def fake_sessions(monkeypatch, make_run):
    """Replace tracking by `make_run`, and return the list that collects the sessions that get created."""
    sessions = []

    class FakeSession:
        keyframes, movability = 0, MappingProxyType({})
        stack = SimpleNamespace(encoder=SimpleNamespace(language_model=LANGUAGE_MODEL))

        def __init__(self, config, **options):
            self.config, self.options, self.timestamps = config, options, []
            sessions.append(self)

        def preview(self, frames):
            pass

        def track(self, image, timestamp, depth=None, pose=None):
            self.timestamps.append(timestamp)

        def finish(self):
            return make_run(self.timestamps)

    monkeypatch.setattr("quorum.pipeline.runner.Session", FakeSession)
    return sessions


@pytest.fixture
def make_scene(make_run):
    """Return a function that writes a TUM folder of five frames, whose true path is `make_run`'s, doubled."""
    from quorum.sources import write_trajectory

    def make(folder):
        folder.mkdir(parents=True)
        run = make_run([100 + n / 10 for n in range(5)])
        cv2.imwrite(str(folder / "frame.png"), np.zeros((48, 64, 3), np.uint8))
        (folder / "rgb.txt").write_text("".join(f"{time} frame.png\n" for time in run.timestamps))
        run.poses[:, :3, 3] *= 2
        write_trajectory(folder / "groundtruth.txt", run.timestamps, run.poses)
        return folder

    return make


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return request.param


@pytest.fixture(params=["cpu", "cpu_avx2", "cpu_avx512", "cuda"])
def kernel_device(request, monkeypatch):
    """Select each build of the kernels that this machine can run, and return its device."""
    best, build = loader.backend_name("cpu"), request.param
    if not (torch.cuda.is_available() if build == "cuda" else build <= best):
        pytest.skip(f"this machine cannot run {build}")
    monkeypatch.setattr(loader, "backend_name", lambda _: build)
    loader.library.cache_clear()
    yield build.partition("_")[0]
    loader.library.cache_clear()


@pytest.fixture(scope="session")
def texture():
    """Return a function from a seed and a side to a square of RGB noise with detail at every scale."""

    @cache
    def make(seed, side=768):
        random, total = np.random.default_rng(seed), np.zeros((side, side, 3), np.float32)
        for grain in (4, 8, 16, 32, 64):
            size = side // grain
            noise = random.normal(size=(size, size, 1)) + 0.5 * random.normal(size=(size, size, 3))
            total += cv2.resize(noise.astype(np.float32), (side, side), interpolation=cv2.INTER_CUBIC)
        return (128 + 18 * total).clip(0, 255).astype(np.uint8)

    return make


class Clip(NamedTuple):
    images: list
    timestamps: np.ndarray
    poses: np.ndarray  # T_world_camera, at the middle of the readout
    masks: list  # where the mover is
    depths: list  # z in metres


ROOM = np.array([1.8, 1.1, 2.4], np.float32)  # half sides in metres
PANELS = [((-0.65, 0.3, 1.4), 0.3), ((0.7, -0.35, 1.7), 0.35)]  # centre and half side of squares that face the origin
MOVER_TINT = (1.0, 0.5, 0.25)  # without the field, only colour tells one thing from another
TEXELS_PER_METRE = 150
FRAME_RATE = 30


def _rays(camera):
    pixels = np.stack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)), -1).astype(np.float32)
    matrix = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
    plane = cv2.undistortPoints(pixels.reshape(-1, 1, 2), matrix, np.array([camera.k1, camera.k2, 0, 0]))
    return cv2.convertPointsToHomogeneous(plane).reshape(camera.height, camera.width, 3)


def _cast(origins, rays, panels, atlas):
    """Return the image, the depth, and the index of the surface that each ray meets: six walls, then the panels."""
    rays = np.where(abs(rays) < 1e-9, np.float32(1e-9), rays)
    reach = (np.sign(rays) * ROOM - origins) / rays
    axis, distance = reach.argmin(-1), reach.min(-1)
    points = origins + distance[..., None] * rays
    surface = 2 * axis + (np.take_along_axis(points, axis[..., None], -1)[..., 0] > 0)
    u, v = np.where(axis == 0, points[..., 2], points[..., 0]), np.where(axis == 1, points[..., 2], points[..., 1])
    for index, (centre, half) in enumerate(panels, 6):
        start = origins - np.float32(centre)
        reach = -start[..., 2] / rays[..., 2]
        x, y = (start[..., n] + reach * rays[..., n] for n in (0, 1))
        hit = (abs(x) < half) & (abs(y) < half) & (reach > 0) & (reach < distance)
        u[hit], v[hit], distance[hit], surface[hit] = x[hit], y[hit], reach[hit], index
    side = atlas.shape[1]
    column, row = TEXELS_PER_METRE * u + side / 2, TEXELS_PER_METRE * v + side * (surface + 0.5)
    return cv2.remap(atlas, np.float32(column), np.float32(row), cv2.INTER_LINEAR), distance, surface


@pytest.fixture(scope="session")
def film(texture):
    """Return a function that ray-casts a textured room, sharing no geometry code with the package.

    `path` takes times (n) to camera positions and rotation vectors, each (n, 3). `mover` takes a time to the centre
    and half side of one more panel. Another `seed` gives another room.
    """

    def make(camera, path, frames, seed=0, mover=None):
        surfaces = [texture(10 * seed + n) for n in range(9)]
        atlas, rays = np.concatenate([*surfaces[:-1], np.uint8(surfaces[-1] * MOVER_TINT)]), _rays(camera)
        times, portrait = np.arange(frames) / FRAME_RATE, camera.height > camera.width
        lines = rays.swapaxes(0, 1) if portrait else rays
        delays = camera.readout * ((np.arange(len(lines)) + 0.5) / len(lines) - 0.5)
        random, images, masks, depths = np.random.default_rng(seed), [], [], []
        for time in times:
            positions, turns = path(time + delays)
            directions = lines @ np.float32(Rotation.from_rotvec(turns).inv().as_matrix())
            panels = [*PANELS, mover(time)] if mover else PANELS
            image, depth, surface = _cast(np.float32(positions)[:, None], directions, panels, atlas)
            if portrait:
                image, depth, surface = image.swapaxes(0, 1), depth.T, surface.T
            images.append(np.ascontiguousarray((image + random.integers(-2, 3, image.shape)).clip(0, 255), np.uint8))
            masks.append(surface == 6 + len(PANELS))
            depths.append(np.ascontiguousarray(depth, np.float32))
        poses, (positions, turns) = np.tile(np.eye(4), (frames, 1, 1)), path(times)
        poses[:, :3, :3], poses[:, :3, 3] = Rotation.from_rotvec(turns).as_matrix(), positions
        return Clip(images, times, poses, masks, depths)

    return make
