"""Whether one map's views still show the surfaces of another."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from quorum.geometry.grid import resize, sample
from quorum.geometry.pose import inverse, transform
from quorum.mapping import Map
from quorum.mapping.surface import TRUSTED
from quorum.passes import releasing

DEPTH_TOLERANCE = 0.025  # of the depth
DEPTH_ERROR = 0.2  # likewise, on blank surfaces
COLOUR_TOLERANCE = 0.07  # of the full range, beyond the colours of the pixels around
SHADE = 1.3  # the factor by which light may differ, beyond the change of the whole view
MIN_VIEWS = 2


class Sight(NamedTuple):
    """For each point, the number of views that show it as it was, show another colour, and see past it."""

    confirmed: Tensor
    recoloured: Tensor
    passed: Tensor
    differing: Tensor  # of the last two, those that no error of depth explains

    @property
    def looks(self) -> Tensor:
        """How many views have a clear line to the point's place."""
        return self.confirmed + self.recoloured + self.passed

    @property
    def seen(self) -> Tensor:
        """Whether they are enough to judge by."""
        return self.looks >= MIN_VIEWS

    @property
    def same(self) -> Tensor:
        """Whether the point is still there. Errors of depth and outline come and go, so a minority suffices."""
        return 2 * self.confirmed > self.recoloured + self.passed


def sight(points: Tensor, colours: Tensor, world: Map) -> Sight:
    """Look for points (n, 3) of these uint8 colours in the views of a map in the same frame."""
    counts = torch.zeros(4, len(points), dtype=torch.int32)
    height, width = world.views.disparity.shape[1:]
    camera = world.camera.resized(width, height)
    for view in map(world.views.__getitem__, releasing(world.views.main)):
        local = transform(inverse(view.T_world_camera).float(), points)
        pixels, shown = camera.sees(local)
        ahead, position = shown.nonzero()[:, 0], pixels[shown].T[None, :, None]
        if not len(ahead):
            continue
        image = resize(view.image.permute(2, 0, 1)[None] / 255, (height, width))[0]
        planes = torch.cat([view.disparity[None], image])
        stability = resize(view.stability[None, None], (height, width))[0]
        trust = torch.minimum(view.confidence[None], stability)
        grids = [trust, planes, F.max_pool2d(planes, 3, 1, 1), -F.max_pool2d(-planes, 3, 1, 1)]
        trust, middle, most, least = sample(torch.cat(grids)[None], position)[0, :, 0].split([1, 4, 4, 4])
        depth = local[ahead, 2]
        passed = most[0] * depth < 1 - DEPTH_TOLERANCE
        touching = ~passed & (middle[0] * depth < 1 + DEPTH_TOLERANCE)
        expected = colours[ahead].T / 255
        if touching.any():  # exposure and white balance
            expected = expected * ((middle[1:] + 0.02) / (expected + 0.02))[:, touching].median(1, keepdim=True).values
        expected = expected * (middle[1:].sum(0) / (expected.sum(0) + 1e-3)).clamp(1 / SHADE, SHADE)
        alike = torch.maximum(least[1:] - expected, expected - most[1:]).amax(0) < COLOUR_TOLERANCE
        # The same colour a little further back may be the same surface, with an error in one of the two depths.
        differing = (touching | passed) & ~alike | (most[0] * depth < 1 - DEPTH_ERROR)
        counts[:, ahead] += torch.stack([touching & alike, touching & ~alike, passed, differing]) & (trust >= TRUSTED)
    return Sight(*counts)
