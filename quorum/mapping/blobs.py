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
from quorum.mapping.sightings import shown
from quorum.passes import releasing

if TYPE_CHECKING:
    from quorum.mapping.map import Map

FEW, MANY = 12, 64  # keyframes; of more than MANY, every other one is searched
ENOUGH, NEARER = 16, 1.5  # keyframes of one place, after which only a view that is this much nearer adds anything
SAMPLES, FRESH = 4096, 0.2  # voxels that stand for the places, and the share of those in a view that it must add to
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
    blobs = [blob for view in _searched(world, allowed) for blob in _blobs(world, footage, view, tree, allowed)]
    if not blobs:
        return []
    blobs.sort(key=lambda blob: -blob.salience)
    centres = np.stack([np.sort(tree.data[blob.voxels.numpy()], 0)[(len(blob.voxels) - 1) // 2] for blob in blobs])
    taken, things = set[int](), []
    nearby = KDTree(centres)
    for index, centre in enumerate(centres):
        if index not in taken:
            near = nearby.query_ball_point(centre, TOGETHER * world.voxel_size, return_sorted=True)
            best = {blobs[other].view: blobs[other] for other in reversed(near) if other not in taken}
            things.append(sorted(best.values(), key=lambda blob: -blob.salience))
            taken.update(near)
    needed = 3 if FEW < len(world.views) <= MANY else 2  # two keyframes in a row often show the same accident
    things = [sightings for sightings in things if len(sightings) >= needed]
    return sorted(things, key=lambda sightings: -sum(blob.salience for blob in sightings[:3]))


def _searched(world: "Map", allowed: Tensor) -> Iterator[int]:
    """Yield the views that show allowed voxels, but not those that only repeat what others show."""
    points = world.centres[allowed][:: 1 + int(allowed.sum()) // SAMPLES]
    searches, nearest = torch.zeros(len(points)), torch.full((len(points),), torch.inf)
    stride = 2 if len(world.views) > MANY else 1
    for view in releasing(range(0, len(world.views), stride)):
        _, (depth,), (seen,) = shown(world, points, torch.tensor([view]))
        if (seen & ((searches < ENOUGH) | (NEARER * depth < nearest))).sum() > FRESH * seen.sum():
            searches, nearest = searches + stride * seen, nearest.minimum(depth).where(seen, nearest)
            yield view


def _blobs(world: "Map", footage: Footage, view: int, tree: KDTree, allowed: Tensor) -> Iterator[Blob]:
    image, disparity = footage.images[int(world.views.frames[view])], world.views.disparity[view]
    regions, colours = outlines(image)
    if not regions:
        return
    samples = [pixels[:: 1 + len(pixels) // 100] for pixels in regions]
    pixels = torch.from_numpy(np.concatenate(samples))
    x, y = (pixels * torch.tensor(disparity.shape[::-1]) // torch.tensor(image.shape[1::-1])).T
    points = footage.camera.unproject(pixels.float()) / disparity[y, x, None]
    points = transform(world.views.T_world_camera[view].float(), points).nan_to_num(1e30, 1e30, 1e30)
    nearest = tree.query(points.numpy(), distance_upper_bound=NEAR * world.voxel_size)[1]
    permitted = np.append(allowed.numpy(), False)
    for region, voxels in zip(regions, np.split(nearest, np.cumsum(list(map(len, samples)))[:-1]), strict=True):
        if 2 * np.count_nonzero(permitted[voxels]) > len(voxels) and (salience := standing_out(region, colours)):
            yield Blob(view, region, salience, torch.from_numpy(np.unique(voxels[voxels < tree.n])))


def outlines(image: NDArray[np.uint8]) -> tuple[list[NDArray[np.int32]], NDArray[np.float32]]:
    """Return the pixels (m, 2) of each stable region of an RGB image, and the colours in which they are compared."""
    lab = cv2.cvtColor(image, cv2.COLOR_RGB2Lab)
    regions = cv2.MSER.create(STEP, MIN_AREA, MAX_AREA, VARIATION, 0.3).detectRegions(lab[..., 0].copy())[0]
    colours = lab.astype(np.float32) * np.array([LIGHTNESS / 2.55, 1, 1], np.float32)
    return [np.asarray(region, np.int32) for region in regions], colours


def standing_out(pixels: NDArray[np.int32], colours: NDArray[np.float32]) -> float:
    """Return how far, in [0, 1], pixels (m, 2) stand out from the colours (h, w, 3) around them; 0 unless compact."""
    (left, top, width, height), sides = cv2.boundingRect(pixels), cv2.minAreaRect(pixels)[1]
    corner = np.array([left, top]) - RING
    window = colours[max(corner[1], 0) : top + height + RING, max(corner[0], 0) : left + width + RING]
    fill = len(pixels) / ((sides[0] + 1) * (sides[1] + 1))
    if window.shape[:2] != (height + 2 * RING, width + 2 * RING) or min(sides) < MIN_WIDTH or fill < MIN_FILL:
        return 0.0
    outside = np.ones(window.shape[:2], np.uint8)
    outside[tuple((pixels - corner).T[::-1])] = 0
    distance = cv2.distanceTransform(outside, cv2.DIST_L2, 3)
    ring = window[(distance > MARGIN) & (distance <= RING)] - window[distance == 0].mean(0)
    rank = int(ALIKE * len(ring))
    contrast = float(np.sqrt(np.partition(np.square(ring).sum(1), rank)[rank]))
    size: float = (len(pixels) / MAX_AREA) ** SIZE_POWER
    return min(contrast / FULL_CONTRAST, 1) * size if contrast > MIN_CONTRAST else 0.0
