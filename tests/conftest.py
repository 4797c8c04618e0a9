import os
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import settings

import quorum
from quorum.geometry import Camera
from quorum.geometry.view import DepthView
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
        keyframes = 0

        def __init__(self, config, **options):
            self.config, self.options, self.timestamps = config, options, []
            sessions.append(self)

        def track(self, image, timestamp):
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
