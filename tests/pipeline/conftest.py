from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from torch.nn import functional

import quorum
from quorum.matching import PatchMatcher
from quorum.models import LANGUAGE_MODEL, Tokens, text_encoder


@pytest.fixture(scope="session")
def amble(film):
    """A short, small clip with several keyframes."""

    def path(times):
        waves = np.sin(times[:, None] * [2.2, 4.0, 1.5, 4.5, 3.0, 3.5]) * [0.4, 0.15, 0.3, 0.1, 0.2, 0.08]
        return waves[:, :3], waves[:, 3:]

    return film(quorum.Camera.centred(192, 144, 186.0), path, 24)


@pytest.fixture(scope="session")
def amble_folder(amble, tmp_path_factory):
    folder = tmp_path_factory.mktemp("amble")
    for number, image in enumerate(amble.images):
        cv2.imwrite(str(folder / f"{number}.png"), image[..., ::-1])
    return folder


@pytest.fixture(scope="session")
def colour_stack():
    """A stack whose encoder gives random features of local colour, and takes everything for a wall."""
    generator = torch.Generator().manual_seed(0)
    structure, language = (torch.randn(3, size, generator=generator) for size in (64, 768))
    wall = text_encoder(LANGUAGE_MODEL).encode_cached(["a photo of a wall"])[0]

    def encode(image):
        colour = torch.from_numpy(cv2.resize(cv2.blur(image, (15, 15)), (16, 12), interpolation=cv2.INTER_AREA)) / 40
        return Tokens((colour @ structure).sin(), functional.normalize(wall + 0.02 * (colour @ language).cos(), dim=-1))

    return quorum.Stack(PatchMatcher(), SimpleNamespace(encode=encode, language_model=LANGUAGE_MODEL))


@pytest.fixture(scope="session")
def assert_same():
    """Return a function that fails unless two runs agree to the bit."""

    def check(run, other):
        for name in ("poses", "timestamps", "input_frames", "segments"):
            np.testing.assert_array_equal(getattr(run, name), getattr(other, name))
        assert (run.camera, run.report.warnings) == (other.camera, other.report.warnings)
        for part in ("views", "voxels", "masks"):
            for name, tensor in vars(getattr(run.map, part)).items():
                assert tensor.equal(getattr(getattr(other.map, part), name)), name

    return check
