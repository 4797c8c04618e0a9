import pytest
import torch

from quorum.field.store import Field
from quorum.geometry import Camera
from quorum.geometry.view import DepthView
from quorum.mapping import build_map, search


class Wall:
    """A grey wall at z = 2 with a red poster, 0.6 square about x = 0.5, seen by cameras that slide along x.

    Language has four axes: what all tokens share, "wall", "poster", and one that nothing in the scene has.
    """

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
        field, views = Field(4), []
        for frame, x in ((0, 0.0), (5, 0.3), (9, 0.6)):
            language = torch.eye(4)[0] + 0.2 * torch.eye(4)[1 + self.poster(x, 32, 24).long()]
            field.add(frame, language, torch.nn.functional.normalize(language, dim=-1))
            views.append(self.view(frame, x, scale))
        return build_map(views, self.camera, field)


@pytest.fixture
def wall():
    return Wall()


@pytest.fixture
def toy_language(monkeypatch):
    """Embed queries on the axes of `Wall`, with the wall as their only rival."""
    axes = {"poster": 2, "elephant": 3}
    monkeypatch.setattr(search, "embed", lambda text: (torch.eye(4)[axes[text]], torch.eye(4)[1:2]))
