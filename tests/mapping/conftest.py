from functools import cache

import pytest
import torch
from torch.nn.functional import normalize

from quorum.field.store import Field
from quorum.field.vocabulary import CATEGORIES
from quorum.geometry import Camera
from quorum.geometry.view import DepthView
from quorum.mapping import build_map
from quorum.mapping.grouping import group
from quorum.mapping.naming import category_embeddings
from quorum.models import LANGUAGE_MODEL


@cache
def embedding(name):
    """Return a unit vector whose cosine with the name's text is as small as an image's."""
    known, picture = category_embeddings(LANGUAGE_MODEL), torch.linspace(0, 999, 768).sin()
    own = known[[category.name for category in CATEGORIES].index(name)] - 0.8 * known.mean(0)
    basis = torch.linalg.qr(known.T).Q
    return normalize(0.5 * own + normalize(picture - basis @ (basis.T @ picture), dim=0), dim=0)


class Wall:
    """A grey wall at z = 2 with a red poster, 0.6 square about x = 0.5, seen by cameras that slide along x."""

    camera = Camera.centred(320, 240, 320.0)

    def poster(self, x, width, height):
        points = 2 * self.camera.resized(width, height).rays()
        return ((points[..., 0] + x - 0.5).abs() < 0.3) & (points[..., 1].abs() < 0.3)

    def view(self, frame, x=0.0, scale=1.0, **changes):
        T_world_camera, ones = torch.eye(4, dtype=torch.float64), torch.ones(48, 64)
        T_world_camera[0, 3] = scale * x
        image = torch.where(self.poster(x, 256, 192)[..., None], torch.tensor([220, 20, 20]), 128).byte()
        grids = {"disparity": ones / (2 * scale), "confidence": ones, "stability": ones, "alpha": 2 * ones}
        return DepthView(
            frame, 1e9 + frame / 30, 0, **({"T_world_camera": T_world_camera} | grids | changes), image=image
        )

    def map(self, scale=1.0):
        field, views = Field(4, LANGUAGE_MODEL), []
        for frame, x in ((0, 0.0), (5, 0.3), (9, 0.6)):
            language = torch.where(self.poster(x, 32, 24)[..., None], embedding("poster"), embedding("wall"))
            field.add(frame, language[..., :8], language)
            views.append(self.view(frame, x, scale))
        return group(build_map(views, self.camera, field))


@pytest.fixture
def wall():
    return Wall()
