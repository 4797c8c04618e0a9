"""What is known about the map's units, and about which way is up."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from quorum.geometry.similarity import Similarity
from quorum.mapping.objects import Vector, vector


@dataclass(frozen=True)
class Scale:
    """Where the units come from."""

    source: str = "none: the units are arbitrary"
    uncertainty: float | None = None  # one deviation, as a share of a length; None unless the units are metres

    @property
    def metric(self) -> bool:
        """Whether the units are metres."""
        return self.uncertainty is not None

    def __str__(self) -> str:
        return f"metres ±{self.uncertainty:.0%}, from {self.source}" if self.metric else self.source


@dataclass(frozen=True)
class Ground:
    """Which way is up."""

    source: str
    up: Vector = (0.0, 0.0, 1.0)
    floor: float | None = None  # the floor's height along `up`, if it was seen

    def transformed(self, change: Similarity) -> "Ground":
        """Return the same ground in another world frame."""
        up = torch.tensor(self.up, dtype=torch.float64)
        turned = change.T_new_old[:3, :3] @ up
        floor = None if self.floor is None else float(change.points(self.floor * up) @ turned)
        return Ground(self.source, vector(turned), floor)


def level_axes(ground: Ground | None, T_world_camera: Tensor) -> Tensor:
    """Return a right-handed frame as rows (3, 3), the last of them up. Without a ground, cameras are held level."""
    up = torch.tensor(ground.up) if ground else -T_world_camera[:, :3, 1].nansum(0).float()
    up = F.normalize(up, dim=0) if up.any() else torch.eye(3)[2]
    second = F.normalize(torch.linalg.cross(up, torch.eye(3)[up.abs().round(decimals=5).argmin()]), dim=0)
    return torch.stack([torch.linalg.cross(second, up), second, up])
