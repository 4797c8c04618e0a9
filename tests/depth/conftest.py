from dataclasses import dataclass, field

import cv2
import numpy as np
import pytest
import torch
from torch.nn import functional as F

from quorum.geometry import Camera
from quorum.geometry.view import DepthView, Footage

GRAIN = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 150, (256, 256)).astype(np.float32), (0, 0), 2.5)


@dataclass
class Scene:
    """A pale wall at z = 3, behind a red board at z = 1.5, seen by cameras that slide along x.

    Its views are as tracking gives them: one cell per 4x4 pixels of the image, with the board a cell too fat.
    """

    camera: Camera = field(default_factory=lambda: Camera.centred(256, 192, 240.0))
    places: tuple[float, ...] = (-0.4, -0.2, 0.0, 0.2, 0.4)
    board: tuple[int, ...] = (0, 1, 2, 3, 4)  # the frames that have it
    blank: bool = False  # whether the wall is plain, and so unmeasured, above a skirting and between two pillars
    scale: float = 1.0

    def render(self, frame, shrink=2):
        """Return the image, its true disparity, where the board is and where the wall is plain."""
        rays = self.camera.resized(self.camera.width // shrink, self.camera.height // shrink).rays().numpy()
        x, y = rays[..., 0], rays[..., 1]
        board = (abs(1.5 * x + self.places[frame]) < 0.25) & (abs(1.5 * y) < 0.25) & (frame in self.board)
        depth = np.where(board, 1.5, 3).astype(np.float32)
        x, y = depth * x + self.places[frame], depth * y
        grain = cv2.remap(GRAIN, 128 + 40 * x, 128 + 40 * y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        plain = ~board & (abs(x) < 1.1) & (y < 0.85) & self.blank
        image = np.where(board[..., None], [170, 50, 50], 190) + (grain * ~plain)[..., None]
        grids = image.clip(0, 255).astype(np.uint8), 1 / (self.scale * depth), board, plain
        return [torch.from_numpy(grid) for grid in grids]

    def views(self):
        result = []
        for frame, place in enumerate(self.places):
            image, disparity, _, plain = self.render(frame)
            cells = F.max_pool2d(disparity[None], 8, 4, padding=2)[0]
            measured = F.max_pool2d((~plain).float()[None], 8, 4, padding=2)[0]
            pose, ones = torch.eye(4, dtype=torch.float64), torch.ones_like(cells)
            pose[0, 3] = self.scale * place
            grids = cells.where(measured > 0, 0.5 / self.scale), 0.9 * measured, ones, ones
            result.append(DepthView(frame, frame / 30, 0, pose, *grids, image))
        return result

    def footage(self, depths=None):
        poses = {view.frame: view.T_world_camera for view in self.views()}
        return Footage(self.camera, [n / 30 for n in poses], poses, dict.fromkeys(poses, 0), {}, depths or {})

    def error(self, view):
        return (self.render(view.frame)[1] / view.disparity - 1).abs()


@pytest.fixture
def scene():
    return Scene
