"""The vertical: a search over all directions, then a robust fit."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

DIRECTIONS = 2000  # 4.5° apart
SEARCH_SAMPLES = 3000
SEARCH_WIDTH = math.radians(7)
FIT_WIDTHS = [math.radians(degrees) for degrees in (8, 8, 6, 6, 4, 4, 3, 3, 3, 3)]

# What a direction gains in the search if all surfaces agree with it. A room fits six directions about equally well,
# so labels, hints and the way that cameras are held choose among those.
FACING_UP, FACING_DOWN, UPRIGHT, EDGES = 1.0, 0.7, 0.7, 0.3
LABEL, HINT, CAMERA_TILT, CAMERA_ROLL = 2.0, 4.0, 0.7, 0.5
USUAL_PITCH = math.radians(15)  # below the horizon: people film downwards more often than upwards

# Weights in the fit. Cameras are pitched freely but seldom rolled; both count only where nothing else does.
FIT_EDGES, FIT_HINT, FIT_ROLL, FIT_TILT = 0.5, 1e-2, 1e-3, 5e-6
FULL_EDGES = 2.0  # image sides of edge per view from which more edges are not more evidence
SUPPORT_WIDTH = math.radians(15)
MIN_SUPPORT = 0.02  # of the views' area, beyond what chance gives


@dataclass(frozen=True)
class Cues:
    """Everything that bears on the vertical, as float32 in the world frame."""

    rotations: Tensor  # (v, 3, 3) of the cameras
    hints: Tensor  # (h, 3) unit up directions from a network
    normals: Tensor  # (n, 3) of flat patches
    coverage: float  # the share of the views' area that those patches have
    lying: Tensor  # (n,) in [-1, 1]: 1 on what the field takes for a floor, -1 on a wall
    edges: Tensor  # (m, 3) normals of the planes through edges
    lengths: Tensor  # (m,) in image sides per view


def find_vertical(cues: Cues) -> tuple[Tensor, list[str]]:
    """Return the unit up direction (3,) in float64, and the names of the cues that it rests on."""
    up = _search(cues)
    share = cues.coverage / max(len(cues.normals), 1)
    lengths = FIT_EDGES * cues.lengths / max(float(cues.lengths.sum()), FULL_EDGES)
    rights, ups, identity = cues.rotations[:, :, 0], -cues.rotations[:, :, 1], torch.eye(3, dtype=torch.float64)

    def across(vectors: Tensor, weights: Tensor | float) -> Tensor:
        """Return the quadratic form that is least for an up at right angles to the vectors."""
        return (vectors.double().T * weights) @ vectors.double()

    def along(vectors: Tensor, weights: Tensor | float) -> Tensor:
        scatter = across(vectors, weights)
        return scatter.trace() * identity - scatter

    prior = across(rights, FIT_ROLL / len(rights)) + along(ups, FIT_TILT / len(ups))
    prior += along(cues.hints, FIT_HINT / max(len(cues.hints), 1))
    names = ["level surfaces", "upright surfaces", "upright edges"]
    while True:  # without the cues that agree no better than by chance, which would only echo the start
        fitted, support = up, {}
        for width in FIT_WIDTHS:
            cosines, sines = cues.normals @ fitted, cues.edges @ fitted
            terms = {
                "level surfaces": (along, cues.normals, share, 1 - cosines.square()),
                "upright surfaces": (across, cues.normals, share, cosines.square()),
                "upright edges": (across, cues.edges, lengths, sines.square()),
            }
            total = prior.clone()
            for name in names:
                form, vectors, weights, errors = terms[name]
                total += form(vectors, weights * _near(errors, width))
                # Directions at random put half as much into a band as into one twice as wide, and less into a cap.
                excess = 2 * _near(errors, SUPPORT_WIDTH) - _near(errors, 2 * SUPPORT_WIDTH)
                support[name] = float((weights * excess).sum())
            solution = torch.linalg.eigh(total).eigenvectors[:, 0]
            fitted = (solution if solution @ up.double() >= 0 else -solution).float()
        supported = [name for name in names if support[name] >= MIN_SUPPORT]
        if supported == names:
            return F.normalize(fitted.double(), dim=0), names + ["a network's estimate"] * bool(len(cues.hints))
        names = supported


def _search(cues: Cues) -> Tensor:
    directions = _sphere(DIRECTIONS)
    rights, downs, forwards = cues.rotations.unbind(2)
    usual = -(math.cos(USUAL_PITCH) * downs + math.sin(USUAL_PITCH) * forwards).mean(0)
    score = CAMERA_TILT * directions @ usual - CAMERA_ROLL * (directions @ rights.T).square().mean(1)
    score += HINT * directions @ cues.hints.sum(0) / max(len(cues.hints), 1)
    if len(cues.normals):
        step = math.ceil(len(cues.normals) / SEARCH_SAMPLES)
        cosines, label = directions @ cues.normals[::step].T, LABEL * cues.lying[::step]
        # Noise takes a normal out of a cap sooner than out of a band, so the cap is wider.
        level = _near(1 - cosines.square(), 2 * SEARCH_WIDTH)
        level *= torch.where(cosines > 0, FACING_UP + label, FACING_DOWN)
        upright = _near(cosines.square(), SEARCH_WIDTH) * (UPRIGHT - label)
        score += min(1.0, cues.coverage / (5 * MIN_SUPPORT)) * (level + upright).mean(1)
    if len(cues.edges):
        step = math.ceil(len(cues.edges) / SEARCH_SAMPLES)
        agreement = _near((directions @ cues.edges[::step].T).square(), SEARCH_WIDTH / 2) @ cues.lengths[::step]
        score += EDGES * step * agreement / max(float(cues.lengths.sum()), FULL_EDGES)
    return directions[score.argmax()]


def _near(squared_sine: Tensor, width: float) -> Tensor:
    """Return the Geman-McClure weight of an angle: 1 at zero, and a quarter at `width`."""
    return (1 + squared_sine / width**2).square().reciprocal()


def _sphere(count: int) -> Tensor:
    """Return evenly spread unit vectors (count, 3), on a Fibonacci spiral."""
    index = torch.arange(count, dtype=torch.float64)
    z, azimuth = 1 - (2 * index + 1) / count, index * math.pi * (3 - math.sqrt(5))
    radius = (1 - z.square()).sqrt()
    return torch.stack([radius * azimuth.cos(), radius * azimuth.sin(), z], 1).float()
