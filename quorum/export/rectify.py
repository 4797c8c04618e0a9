"""Redrawing a frame without its lens's distortion and its rolling shutter."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from quorum.geometry import Camera
from quorum.geometry.grid import resize

Picture = NDArray[np.uint8]

LATTICE = 129  # points a side between which the redrawing is linear; a wide lens at 4K is then right to 0.1 px


@lru_cache(1)
def pinhole(lens: Camera) -> Camera:
    """Return the widest ideal camera of the same size whose whole view the lens shows.

    Its axis meets the middle of the image, as the trainers that ignore the principal point assume.
    """
    ideal = replace(Camera.centred(lens.width, lens.height, lens.fx), fy=lens.fy)
    if replace(lens, readout=0.0) == ideal:
        return ideal
    pixels = _lattice(lens)
    border = lens.unproject(torch.cat([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]))
    reach = float((border / ideal.unproject(pixels[-1, -1]))[:, :2].abs().amax(1).min())
    return replace(ideal, fx=lens.fx / reach, fy=lens.fy / reach)


def source_pixels(camera: Camera, lens: Camera, sweep: Tensor, disparity: Tensor) -> NDArray[np.float32]:
    """Return x and y (2, height, width) at which the lens saw each pixel of an ideal camera.

    `sweep` (6,) is the twist over one readout, and `disparity` a coarse grid over the ideal view.
    """
    rays = camera.unproject(_lattice(camera))
    nearness = resize(disparity[None, None], (LATTICE, LATTICE))[0, 0, ..., None]
    drift = torch.cross(sweep[3:].expand_as(rays), rays, -1) + sweep[:3] * nearness
    axis, pixels = int(lens.width >= lens.height), lens.project(rays)  # sensors sweep their shorter side
    for _ in range(2):  # when a point is read out depends on where it is seen
        times = (pixels[..., axis, None] + 0.5) / min(lens.width, lens.height) - 0.5
        pixels = lens.project(rays - times.clamp(-0.5, 0.5) * drift)
    grid = pixels.permute(2, 0, 1)[None].float().contiguous()
    return functional.interpolate(grid, (camera.height, camera.width), mode="bilinear", align_corners=True)[0].numpy()


def _lattice(camera: Camera) -> Tensor:
    """Return pixels (LATTICE, LATTICE, 2) from corner to corner."""
    x, y = (torch.linspace(0, side - 1, LATTICE, dtype=torch.float64) for side in (camera.width, camera.height))
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)
