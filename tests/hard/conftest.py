from itertools import count
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

import quorum
from quorum.cli import main
from quorum.evaluation.trajectory import score_trajectory


@pytest.fixture(scope="session")
def paths():
    """Camera paths for `film`."""

    def waves(times, amplitudes, rates):
        return np.array(amplitudes) * np.sin(times[:, None] * rates)

    def walk(times):
        return waves(times, [0.45, 0.2, 0.25], [2.6, 3.4, 1.7]), waves(times, [0.07, 0.12, 0.06], [4.0, 2.6, 3.0])

    def pan(times):
        return np.zeros((len(times), 3)), waves(times, [0.08, 0.6, 0.03], [3.0, 2.0, 2.5])

    def still(times):
        return np.zeros((len(times), 3)), np.zeros((len(times), 3))

    return SimpleNamespace(walk=walk, pan=pan, still=still)


@pytest.fixture(scope="session")
def as_user(tmp_path_factory):
    """Return a function that saves images as a folder, runs the command on it, and loads the run."""
    root, numbers = tmp_path_factory.mktemp("hard"), count()

    def run(images, *options):
        folder = root / str(next(numbers))
        (folder / "input").mkdir(parents=True)
        for index, image in enumerate(images):
            cv2.imwrite(str(folder / "input" / f"{index}.png"), image[..., ::-1])
        with pytest.raises(SystemExit) as ended:
            main(["run", str(folder / "input"), "-o", str(folder / "run"), "--config", "geometry", *options])
        assert ended.value.code == 0
        loaded = quorum.load(folder / "run")
        for values in (loaded.poses, loaded.camera.intrinsics(), loaded.map.centres, loaded.map.views.disparity):
            assert np.isfinite(np.asarray(values)).all()
        loaded.folder = folder / "run"
        return loaded

    return run


@pytest.fixture(scope="session")
def ate():
    """Return a function from a run, the true poses of its input, and the rows to score, to centimetres."""

    def score(run, poses, rows=slice(None)):
        times = np.arange(len(poses)) / 30
        return score_trajectory((times[run.frames[rows]], run.poses[rows]), (times, poses), times).ate_cm

    return score
