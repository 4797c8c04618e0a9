"""A pinhole camera with radial distortion and a rolling shutter."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

UNDISTORT_STEPS = 8
MIN_RADIAL_SLOPE = 0.05
FOLD_MARGIN = 1.02  # of the angle to the furthest corner
MAX_GAIN = 2.5  # beyond the fold of a lens polynomial there is no ray, but the answer stays finite


def radial(squared_radius: Tensor, intrinsics: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distortion factor 1 + k1·r² + k2·r⁴ and its derivative in r²."""
    k1, k2 = intrinsics[4], intrinsics[5]
    return 1 + squared_radius * (k1 + k2 * squared_radius), k1 + 2 * k2 * squared_radius


def project(points: Tensor, intrinsics: Tensor) -> Tensor:
    """Return the pixels (..., 2) of camera-frame points (..., 3)."""
    plane = points[..., :2] / points[..., 2:]
    factor, _ = radial(plane.square().sum(-1, keepdim=True), intrinsics)
    return intrinsics[:2] * factor * plane + intrinsics[2:4]


def unproject(pixels: Tensor, intrinsics: Tensor) -> Tensor:
    """Return the rays (..., 3), with z = 1, through pixels (..., 2)."""
    distorted = (pixels - intrinsics[2:4]) / intrinsics[:2]
    squared = distorted.square().sum(-1, keepdim=True)
    gain = torch.ones_like(squared)
    for _ in range(UNDISTORT_STEPS):  # Newton's method on gain · factor(gain² · r²) = 1
        radius = gain * gain * squared
        factor, slope = radial(radius, intrinsics)
        gain = gain - (gain * factor - 1) / (factor + 2 * radius * slope).clamp(min=MIN_RADIAL_SLOPE)
        gain = gain.clamp(1 / MAX_GAIN, MAX_GAIN)
    return torch.cat([gain * distorted, torch.ones_like(gain)], -1)


def pixel_grid(height: int, width: int, device: torch.device | str = "cpu") -> Tensor:
    """Return the (height, width, 2) coordinates, x first, of every pixel centre."""
    columns, rows = (torch.arange(n, dtype=torch.float32, device=device) for n in (width, height))
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)


@dataclass(frozen=True)
class Camera:
    """Intrinsics in pixels, with pixel centres at integers and OpenCV's k1 and k2.

    `readout` is the time in seconds that the shutter takes from top to bottom, or from left to right in a portrait
    image. It is negative for the opposite direction, and 0 for a global shutter.
    """

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    k1: float = 0.0
    k2: float = 0.0
    readout: float = 0.0

    @classmethod
    def centred(cls, width: int, height: int, focal: float) -> "Camera":
        """Return an ideal camera whose axis meets the middle of the image."""
        return cls(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2)

    def resized(self, width: int, height: int) -> "Camera":
        """Return the camera of the same view resampled to another size."""
        sx, sy = width / self.width, height / self.height
        cx, cy = (self.cx + 0.5) * sx - 0.5, (self.cy + 0.5) * sy - 0.5
        return replace(self, width=width, height=height, fx=self.fx * sx, fy=self.fy * sy, cx=cx, cy=cy)

    def zoomed(self, factor: float) -> "Camera":
        """Return the camera whose image is this one's, `factor` times as large about its centre."""
        cx, cy = (
            c + (factor - 1) * (c - (size - 1) / 2) for c, size in ((self.cx, self.width), (self.cy, self.height))
        )
        return replace(self, fx=self.fx * factor, fy=self.fy * factor, cx=cx, cy=cy, readout=self.readout / factor)

    def intrinsics(self, device: torch.device | str = "cpu") -> Tensor:
        """Return the float64 vector `fx fy cx cy k1 k2 readout` that the solver works on."""
        values = [self.fx, self.fy, self.cx, self.cy, self.k1, self.k2, self.readout]
        return torch.tensor(values, dtype=torch.float64, device=device)

    def with_intrinsics(self, intrinsics: Tensor) -> "Camera":
        """Return a camera of this size with the values of a solver's vector."""
        return Camera(self.width, self.height, *intrinsics.tolist())

    def project(self, points: Tensor) -> Tensor:
        """Return the pixels (..., 2) of camera-frame points (..., 3)."""
        return project(points, self.intrinsics().to(points))

    def sees(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Return the finite pixels (..., 2) of camera-frame points (..., 3), and which of them the image shows."""
        pixels, size = self.project(points), points.new_tensor([self.width, self.height])
        shown = ((pixels > -0.5) & (pixels < size - 0.5)).all(-1) & (points[..., 2] > 0)
        if self.k1 or self.k2:  # a lens polynomial folds points from far outside the view back into the image
            widest = self.unproject(size * points.new_tensor([[0], [1]]) - 0.5).abs().amax(0)
            shown &= points[..., :2].norm(dim=-1) < FOLD_MARGIN * widest[:2].norm() * points[..., 2]
        return pixels.nan_to_num(-1, -1, -1), shown

    def unproject(self, pixels: Tensor) -> Tensor:
        """Return the rays (..., 3), with z = 1, through pixels (..., 2)."""
        return unproject(pixels, self.intrinsics().to(pixels))

    def rays(self, device: torch.device | str = "cpu") -> Tensor:
        """Return the (height, width, 3) rays through every pixel centre."""
        return self.unproject(pixel_grid(self.height, self.width, device))
