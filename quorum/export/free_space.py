"""Which points a keyframe saw past, and so showed to be empty."""

import torch
from torch import Tensor
from torch.nn import functional as F

from quorum.geometry.pose import inverse, transform
from quorum.mapping import Map
from quorum.mapping.surface import mappable

WINDOW = 5  # cells, all of which must be beyond a point; a thin thing is easily missed by one


class FreeSpace:
    """The trusted depth of a map's keyframes."""

    def __init__(self, world: Map) -> None:
        self.views, self.masks = world.views, mappable(world.views)
        self.camera = world.camera.resized(self.masks.shape[2], self.masks.shape[1])
        self.rays = self.camera.rays()

    def bounds(self, view: int, reach: float) -> Tensor:
        """Return the corners (2, 3) of the box around a camera and what it saw, at most `reach` away on each axis."""
        mask, pose = self.masks[view], self.views.T_world_camera[view].float()
        eye = pose[:3, 3]
        seen = torch.cat([transform(pose, self.rays[mask] / self.views.disparity[view][mask][:, None]), eye[None]])
        return torch.stack([seen.amin(0), seen.amax(0)]).clamp(eye - reach, eye + reach)

    def passes(self, view: int, points: Tensor, margin: float = 0.0) -> Tensor:
        """Return which points (n, 3) are nearer than the surface behind them, by `margin` of their depth."""
        local = transform(inverse(self.views.T_world_camera[view]).float(), points.float())
        pixels, ahead = self.camera.sees(local)
        x, y = pixels[ahead].round().long().T
        nearest = F.max_pool2d(self.views.disparity[view][None], WINDOW, 1, WINDOW // 2)[0]
        return ahead.masked_scatter(
            ahead, self.masks[view, y, x] & (nearest[y, x] * local[ahead, 2] * (1 + margin) < 1)
        )
