"""Straight edges in the images, which show the vertical without any depth."""

from collections.abc import Sequence

import cv2
import torch
from torch import Tensor
from torch.nn import functional as F

from quorum.geometry import Camera
from quorum.geometry.view import DepthView
from quorum.passes import each

MIN_LENGTH = 0.08  # of the image's longer side; shorter edges have no reliable direction


def edge_planes(views: Sequence[DepthView], camera: Camera) -> tuple[Tensor, Tensor]:
    """Return the world normals (n, 3) of the planes through each edge and its camera, and the edges' lengths (n,).

    An edge can be vertical only if its plane holds the vertical. Lengths are shares of the image's longer side.
    """

    def planes(view: DepthView) -> tuple[Tensor, Tensor]:
        height, width = view.image.shape[:2]
        detector = cv2.createLineSegmentDetector(cv2.LSD_REFINE_NONE)
        found = detector.detect(cv2.cvtColor(view.image.numpy(), cv2.COLOR_RGB2GRAY))[0]
        ends = torch.empty(0, 2, 2) if found is None else torch.from_numpy(found).reshape(-1, 2, 2)
        length = (ends[:, 0] - ends[:, 1]).norm(dim=1) / max(height, width)
        rays = camera.resized(width, height).unproject(ends[length >= MIN_LENGTH])
        normals = F.normalize(torch.linalg.cross(rays[:, 0], rays[:, 1]), dim=1)
        return normals @ view.T_world_camera[:3, :3].float().T, length[length >= MIN_LENGTH]

    normals, lengths = zip(*each(planes, views), strict=True)
    return torch.cat(normals), torch.cat(lengths)
