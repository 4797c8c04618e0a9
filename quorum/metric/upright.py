"""The world frame in which z is up, x follows the walls and the floor is at zero."""

import math
from collections.abc import Mapping, Sequence
from itertools import compress

import torch
from torch import Tensor
from torch.nn import functional as F

from quorum.field.store import Field
from quorum.geometry import Camera
from quorum.geometry.pose import from_parts
from quorum.geometry.similarity import Similarity
from quorum.geometry.view import DepthView
from quorum.mapping.frame import Ground
from quorum.mapping.views import main_views
from quorum.metric.edges import edge_planes
from quorum.metric.gravity import FULL_EDGES, Cues, find_vertical
from quorum.metric.labels import floors_and_lying
from quorum.metric.patches import Patches, flat_patches

MAX_VIEWS = 32
LEVEL = math.cos(math.radians(15))
WALL_WIDTH = math.radians(5)
MIN_WALLS = 0.03  # of the views' area, or of their edges
MIN_FLOOR = 0.003  # of the views' area
FLOOR_BAND = 0.04  # of the cameras' height over it
FLOOR_LABEL = 0.3  # least mean probability of being a floor
LOWER_FLOOR = 0.2  # of the support of the best floor, from which a lower one is preferred
MAX_BELOW = 0.25  # patches under a floor, for each one on it


def find_upright(
    views: Sequence[DepthView], camera: Camera, field: Field | None, hints: Mapping[int, Tensor]
) -> tuple[Similarity, Ground]:
    """Return the rigid change to z up, and the ground after it. `hints` are up directions in the camera, by frame.

    The origin is on the floor below the first camera, or at that camera if no floor was seen. Segments that were
    never joined have unrelated frames, so the one with the most keyframes decides.
    """
    views = [view for view in views if view.T_world_camera.isfinite().all()]
    if not views:
        return Similarity(), Ground("none: no frame was tracked")
    views = list(compress(views, main_views(torch.tensor([view.segment for view in views]))))
    chosen = views[:: math.ceil(len(views) / MAX_VIEWS)]
    poses = torch.stack([view.T_world_camera for view in chosen])
    hinted = [view.T_world_camera[:3, :3] @ hints[view.frame].cpu().double() for view in views if view.frame in hints]
    known = torch.stack(hinted).float() if hinted else torch.empty(0, 3)

    patches, floors = flat_patches(chosen, camera, field), None
    lying = torch.zeros(len(patches.points))
    if field is not None and patches.codes.numel():
        floors, lying = floors_and_lying(patches.codes, field.decoder(), field.language_model)
    edges, lengths = edge_planes(chosen, camera)
    rotations, coverage = poses[:, :3, :3].float(), len(patches.points) / patches.windows
    known = F.normalize(known[known.isfinite().all(1)], dim=1)
    cues = Cues(rotations, known, patches.points, patches.normals, coverage, lying, edges, lengths / len(chosen))
    up, names = find_vertical(cues)

    x = _heading(cues, up, poses[0, :3, :3])
    rotation = torch.stack([x, torch.linalg.cross(up, x), up])
    origin = rotation @ poses[0, :3, 3]
    floor = _floor(patches, floors, up.float(), float((poses[:, :3, 3] @ up).median()))
    source = ", ".join(names) or "the cameras alone, taken to be held upright"
    if floor is not None:
        origin[2] = floor
        source += "; the floor is " + ("the lowest level surface" if floors is None else "recognised")
    return Similarity(from_parts(rotation, -origin)), Ground(source, floor=None if floor is None else 0.0)


def _heading(cues: Cues, up: Tensor, R_world_first: Tensor) -> Tensor:
    """Return the level direction along or across the dominant walls that is nearest the first camera's right."""
    right, _, forward = R_world_first.T
    if (right @ up).abs() > LEVEL:  # a camera on its side
        right = torch.linalg.cross(forward, up)
    x = F.normalize(right - (right @ up) * up, dim=0)
    y = torch.linalg.cross(up, x)
    normals, edges = cues.normals.double(), cues.edges.double()
    walls = (normals @ up).square() < 1 - LEVEL**2
    # Blank walls have no depth, but level edges run along them. Those that may be upright or on the horizon are vague.
    slanted = ((edges @ up).square() > 1 - LEVEL**2) & ((edges @ up).abs() < LEVEL)
    directions = torch.cat([normals[walls], edges[slanted]])
    areas = torch.full((int(walls.sum()),), cues.coverage / max(len(normals), 1))
    weights = torch.cat([areas, cues.lengths[slanted] / max(float(cues.lengths.sum()), FULL_EDGES)])
    phases = 4 * torch.atan2(directions @ y, directions @ x)  # walls at right angles to each other share a phase
    candidates = torch.linspace(-math.pi, math.pi, 91, dtype=torch.float64)
    votes = weights * ((phases - candidates[:, None]).cos() > math.cos(4 * WALL_WIDTH))
    totals = votes.sum(1)
    if totals.max() - totals.median() < MIN_WALLS:
        return x
    best = votes[totals.argmax()].double()
    angle = torch.atan2(best @ phases.sin(), best @ phases.cos()) / 4
    return angle.cos() * x + angle.sin() * y


def _floor(patches: Patches, labels: Tensor | None, up: Tensor, eye: float) -> float | None:
    """Return the height of the lowest wide level surface that looks like a floor and has little under it."""
    heights = patches.points @ up
    level = (patches.normals @ up > LEVEL) & (heights < eye)
    if not level.any():
        return None
    drops = (eye - heights[level]).log()
    weights = torch.ones_like(drops) if labels is None else labels[level]
    candidates = drops.quantile(torch.linspace(0, 1, 200))
    on = ((drops - candidates[:, None]).abs() < FLOOR_BAND).float()
    support, count = on @ weights, on.sum(1)
    under = (eye - heights > (candidates[:, None] + 5 * FLOOR_BAND).exp()).sum(1)
    valid = (support >= MIN_FLOOR * patches.windows) & (support >= FLOOR_LABEL * count) & (under <= MAX_BELOW * count)
    if not valid.any():
        return None
    lowest = candidates[valid & (support >= LOWER_FLOOR * support[valid].max())].max()
    best = (support * (valid & (candidates > lowest - 5 * FLOOR_BAND))).argmax()
    return float(heights[level][on[best].bool()].median())
