"""Small things, from the images. A cup has a handful of voxels and no depth of its own, but a sharp outline."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor

from quorum.geometry.pose import transform
from quorum.geometry.view import Footage
from quorum.mapping.patches import LIGHTNESS

if TYPE_CHECKING:
    from quorum.mapping.map import Map

STRIDE, FEW = 2, 12  # every other keyframe is searched, unless there are few
MIN_AREA, MAX_AREA = 30, 1200  # pixels of the working image
STEP, VARIATION = 5, 0.5  # of the stable regions: grey levels, and the change of area over them
MIN_FILL, MIN_WIDTH = 0.4, 3  # of the least rectangle around a blob: its share, and pixels
MARGIN, RING = 2, 7  # pixels from a blob to where its surroundings begin and end
ALIKE = 0.2  # share of the surroundings that may have its colour
MIN_CONTRAST, FULL_CONTRAST = 5.0, 20.0  # CIELAB
SIZE_POWER = 0.2  # prefers a whole thing to its label or its handle
NEAR = 1.5  # voxel edges from a pixel to its voxel
TOGETHER = 2.0  # voxel edges between two sightings of one thing


@dataclass(frozen=True, eq=False)
class Blob:
    """A patch of one view that is unlike everything around it."""

    view: int
    pixels: NDArray[np.int32]  # (m, 2) x and y in the working image
    salience: float
    voxels: Tensor  # int64

    def mask(self, height: int, width: int) -> Tensor:
        """Return the pixels of its convex hull."""
        hull = cv2.fillConvexPoly(np.zeros((height, width), np.uint8), cv2.convexHull(self.pixels), 1)
        return torch.from_numpy(cv2.dilate(hull, np.ones((3, 3), np.uint8))).bool()


def salient(world: "Map", footage: Footage, allowed: Tensor) -> list[list[Blob]]:
    """Return the sightings of each thing that stands out in several views, on voxels that a mask (n,) allows.

    Things and their sightings are both in falling order of salience.
    """
    if not allowed.any():
        return []
    tree = KDTree(world.centres.numpy())
    views = range(0, len(world.views), STRIDE if len(world.views) > FEW else 1)
    blobs = [blob for view in views for blob in _blobs(world, footage, view, tree, allowed)]
    if not blobs:
        return []
    blobs.sort(key=lambda blob: -blob.salience)
    centres = torch.stack([world.centres[blob.voxels].median(0).values for blob in blobs]).numpy()
    taken, things = set[int](), []
    nearby = KDTree(centres)
    for index, centre in enumerate(centres):
        if index not in taken:
            near = nearby.query_ball_point(centre, TOGETHER * world.voxel_size, return_sorted=True)
            best = {blobs[other].view: blobs[other] for other in reversed(near) if other not in taken}
            things.append(sorted(best.values(), key=lambda blob: -blob.salience))
            taken.update(near)
    things = [sightings for sightings in things if len(sightings) > 1]
    return sorted(things, key=lambda sightings: -sum(blob.salience for blob in sightings[:3]))


def _blobs(world: "Map", footage: Footage, view: int, tree: KDTree, allowed: Tensor) -> Iterator[Blob]:
    image, disparity = footage.images[int(world.views.frames[view])], world.views.disparity[view]
    found = list(outlines(image))
    if not found:
        return
    samples = [pixels[:: 1 + len(pixels) // 100] for pixels, _ in found]
    pixels = torch.from_numpy(np.concatenate(samples))
    x, y = (pixels * torch.tensor(disparity.shape[::-1]) // torch.tensor(image.shape[1::-1])).T
    points = footage.camera.unproject(pixels.float()) / disparity[y, x, None]
    points = transform(world.views.T_world_camera[view].float(), points).nan_to_num(1e30, 1e30, 1e30)
    nearest = torch.from_numpy(tree.query(points.numpy(), distance_upper_bound=NEAR * world.voxel_size)[1])
    for (outline, salience), voxels in zip(found, nearest.split([len(sample) for sample in samples]), strict=True):
        if allowed[voxels[voxels < tree.n]].sum() > len(voxels) / 2:
            yield Blob(view, outline, salience, voxels[voxels < tree.n].unique())


def outlines(image: NDArray[np.uint8]) -> Iterator[tuple[NDArray[np.int32], float]]:
    """Yield the pixels (m, 2) of the compact regions of an RGB image that stand out, and their salience in (0, 1]."""
    lab = cv2.cvtColor(image, cv2.COLOR_RGB2Lab)
    colours = lab * np.array([LIGHTNESS / 2.55, 1, 1], np.float32)
    regions, boxes = cv2.MSER.create(STEP, MIN_AREA, MAX_AREA, VARIATION, 0.3).detectRegions(lab[..., 0].copy())
    for region, (left, top, width, height) in zip(regions, boxes, strict=True):
        pixels = np.asarray(region, np.int32)
        corner = np.array([left, top]) - RING
        window = colours[max(corner[1], 0) : top + height + RING, max(corner[0], 0) : left + width + RING]
        sides = cv2.minAreaRect(pixels)[1]
        fill = len(pixels) / ((sides[0] + 1) * (sides[1] + 1))
        if window.shape[:2] != (height + 2 * RING, width + 2 * RING) or min(sides) < MIN_WIDTH or fill < MIN_FILL:
            continue
        outside = np.ones(window.shape[:2], np.uint8)
        outside[tuple((pixels - corner).T[::-1])] = 0
        distance = cv2.distanceTransform(outside, cv2.DIST_L2, 3)
        ring = window[(distance > MARGIN) & (distance <= RING)] - window[distance == 0].mean(0)
        rank = int(ALIKE * len(ring))
        contrast = float(np.partition(np.square(ring).sum(1), rank)[rank]) ** 0.5
        if contrast > MIN_CONTRAST:
            yield pixels, min(contrast / FULL_CONTRAST, 1) * (len(pixels) / MAX_AREA) ** SIZE_POWER
