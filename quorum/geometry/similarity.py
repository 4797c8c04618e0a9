"""A change of world frame and units."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from quorum.geometry.pose import inverse


@dataclass(frozen=True, eq=False)
class Similarity:
    """Takes a point p of the old world to `T_new_old @ (scale · p)`."""

    T_new_old: Tensor = field(default_factory=lambda: torch.eye(4, dtype=torch.float64))
    scale: float = 1.0

    def points(self, points: Tensor) -> Tensor:
        """Return points (..., 3) in the new world."""
        rigid = self.T_new_old.to(points)
        return self.scale * points @ rigid[:3, :3].T + rigid[:3, 3]

    def poses(self, T_old_camera: Tensor) -> Tensor:
        """Return rigid poses (..., 4, 4) in the new world, whose units the cameras' own frames then share."""
        scaled = T_old_camera.clone()
        scaled[..., :3, 3] *= self.scale
        return self.T_new_old @ scaled

    def inverse(self) -> "Similarity":
        """Return the change back."""
        T_old_new = inverse(self.T_new_old)
        T_old_new[:3, 3] /= self.scale
        return Similarity(T_old_new, 1 / self.scale)

    def after(self, first: "Similarity") -> "Similarity":
        """Return the change that is `first` and then this one."""
        return Similarity(self.poses(first.T_new_old), self.scale * first.scale)
