from functools import cache
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from torch.nn import functional

from quorum.field.store import Field
from quorum.field.vocabulary import CATEGORIES
from quorum.geometry import Camera
from quorum.geometry.view import DepthView, Footage
from quorum.mapping.naming import category_embeddings
from quorum.models import LANGUAGE_MODEL, Tokens

CAMERA = Camera.centred(256, 192, 220.0)
FRAMES, HALF = 60, 0.25
PAUSE = range(22, 39)


def sliding(times):
    return np.outer(times - 1, [0.15, 0.0, 0.0]), np.zeros((len(times), 3))


def standing(times):
    return np.zeros((len(times), 3)), np.zeros((len(times), 3))


def crossing(time):
    """A panel that rises across the far wall, waits from 0.7 to 1.3 s, and goes on."""
    travelled = min(time, 0.7) + max(time - 1.3, 0)
    return (0.1 * travelled - 0.1, 0.4 - 0.55 * travelled, 2.0), HALF


def escorting(time):
    """A panel that goes the camera's way, faster, so it stays on its epipolar lines and has a negative depth."""
    return (0.3 * (time - 1), 0.2, 2.0), HALF


def creeping(time):
    """A panel that rises by a tenth of a pixel between two probes."""
    return (0.0, -0.009 * time, 2.0), HALF


MOVERS = {"crossing": crossing, "creeping": creeping, "escorting": escorting, None: None}


def tokens(mask, name):
    """What an encoder that tells a thing from a wall would return."""
    names, known = [category.name for category in CATEGORIES], category_embeddings(LANGUAGE_MODEL)
    share = torch.from_numpy(cv2.resize(np.float32(mask), (16, 12), interpolation=cv2.INTER_AREA))[..., None]
    language = share * known[names.index(name)] + (1 - share) * known[names.index("wall")]
    noise = torch.randn(12, 16, 40, generator=torch.Generator().manual_seed(0))
    return Tokens(torch.cat([share, 1 - share, 0.02 * noise], -1), functional.normalize(language, dim=-1))


@pytest.fixture(scope="session")
def stage(film):
    """Return a function that films the test room and hands it over as tracking would, with true poses and depth."""

    @cache
    def shoot(mover, still):
        return film(CAMERA, standing if still else sliding, FRAMES, mover=MOVERS[mover])

    def make(mover, *, still=False, depth=False, named=False, keyframes=(0, 15, 30, 45, 59), lost=()):
        clip, empty = shoot(mover, still), shoot(None, still)
        poses = {n: torch.from_numpy(clip.poses[n]) for n in range(FRAMES) if n not in lost}
        depths = {n: torch.from_numpy(np.float32(clip.depths[n])) for n in range(FRAMES) if depth}
        footage = Footage(CAMERA, clip.timestamps.tolist(), poses, dict.fromkeys(poses, 0), clip.images, depths)
        views, field = [], Field(32, LANGUAGE_MODEL) if named else None
        for n in keyframes:
            # Tracking fills a mover's cells from the scene behind, and here has noticed no instability at all.
            disparity = torch.from_numpy(1 / np.float32(empty.depths[n][::2, ::2]))
            confidence = torch.from_numpy(np.float32(np.where(clip.masks[n][::2, ::2], 0.05, 1))) * (not still)
            ones, image = torch.ones(24, 32), torch.from_numpy(clip.images[n][::2, ::2].copy())
            views.append(DepthView(n, clip.timestamps[n], 0, poses[n], disparity, confidence, ones, 0 * ones, image))
            if named:
                field.add(n, *tokens(clip.masks[n], "cardboard box" if named is True else named))
        scene = SimpleNamespace(clip=clip, views=views, footage=footage, field=field, mover=MOVERS[mover], pause=PAUSE)
        scene.tokens = lambda frame: tokens(clip.masks[frame], "cardboard box")
        return scene

    return make
