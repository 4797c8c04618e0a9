"""The vertical: a search over all directions, then a robust fit."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

DIRECTIONS = 2000  # 4.5° apart
SEARCH_SAMPLES = 3000
AT_ONCE = 40  # directions, so that their products with the samples stay in the cache
SEARCH_WIDTH = math.radians(7)
FIT_WIDTHS = [math.radians(degrees) for degrees in (8, 8, 6, 6, 4, 4, 3, 3, 2, 2, 2)]

# What a direction gains in the search if all surfaces agree with it. A room fits six directions about equally well,
# so labels, hints and the way that cameras are held choose among those.
FACING_UP, FACING_DOWN, UPRIGHT, EDGES = 1.0, 0.7, 0.7, 0.3
LABEL, HINT, CAMERA_TILT, CAMERA_ROLL = 2.0, 4.0, 0.7, 0.5
USUAL_PITCH = math.radians(15)  # below the horizon: people film downwards more often than upwards

# Weights in the fit. Cameras are pitched freely but seldom rolled; both count only where nothing else does.
FIT_EDGES, FIT_CHORDS, FIT_HINT, FIT_ROLL, FIT_TILT = 0.5, 2.0, 1e-2, 1e-3, 5e-6
CHORD_STEPS = (7, 17, 41, 97)
ROUGHLY_LEVEL = math.cos(math.radians(25))
FULL_EDGES = 2.0  # image sides of edge per view from which more edges are not more evidence
SUPPORT_WIDTH = math.radians(15)
MIN_SUPPORT = 0.02  # of the views' area, beyond what chance gives
LEVEL_SURFACES = "level surfaces"


@dataclass(frozen=True)
class Cues:
    """Everything that bears on the vertical, as float32 in the world frame."""

    rotations: Tensor  # (v, 3, 3) of the cameras
    hints: Tensor  # (h, 3) unit up directions from a network
    points: Tensor  # (n, 3) of flat patches
    normals: Tensor  # (n, 3) likewise
    coverage: float  # the share of the views' area that those patches have
    lying: Tensor  # (n,) in [-1, 1]: 1 on what the field takes for a floor, -1 on a wall
    edges: Tensor  # (m, 3) normals of the planes through edges
    lengths: Tensor  # (m,) in image sides per view


def find_vertical(cues: Cues) -> tuple[Tensor, list[str]]:
    """Return the unit up direction (3,) in float64, and the names of the cues that it rests on."""
    start, hinted = _search(cues), max(len(cues.hints), 1)
    rights, ups = cues.rotations[:, :, 0], cues.rotations[:, :, 1]
    prior = _Term(rights, FIT_ROLL / len(rights)).form() + _Term(ups, FIT_TILT / len(ups), along=True).form()
    prior += _Term(cues.hints, FIT_HINT / hinted, along=True).form()
    share = cues.coverage / max(len(cues.normals), 1)
    terms = {
        LEVEL_SURFACES: _Term(cues.normals, share, along=True),
        "upright surfaces": _Term(cues.normals, share),
        "upright edges": _Term(cues.edges, FIT_EDGES * cues.lengths / max(float(cues.lengths.sum()), FULL_EDGES)),
    }
    up = _fit(start, prior, list(terms.values()))
    # A cue that agrees no better than by chance would only echo the start.
    names = [name for name, term in terms.items() if term.support(up) >= MIN_SUPPORT]
    used = [terms[name] for name in names]
    if LEVEL_SURFACES in names:
        used.append(_Term(_chords(cues.points[cues.normals @ up > ROUGHLY_LEVEL]), FIT_CHORDS * share))
    up = _fit(up, prior, used)
    return F.normalize(up.double(), dim=0), names + ["a network's estimate"] * bool(len(cues.hints))


@dataclass(frozen=True)
class _Term:
    """Unit vectors (n, 3) that should be at right angles to the vertical, or `along` it."""

    vectors: Tensor
    weights: Tensor | float
    along: bool = False

    def agreement(self, up: Tensor, width: float) -> Tensor:
        squares = (self.vectors @ up).square()
        return _near(1 - squares if self.along else squares, width)

    def support(self, up: Tensor) -> float:
        """Return the weight that agrees beyond chance, which puts at most half as much in a width as in twice that."""
        excess = 2 * self.agreement(up, SUPPORT_WIDTH) - self.agreement(up, 2 * SUPPORT_WIDTH)
        return float((self.weights * excess).sum())

    def form(self, trust: Tensor | float = 1.0) -> Tensor:
        """Return the matrix (3, 3) whose quadratic form is the weighted sum of squared errors."""
        scatter = (self.vectors.double().T * self.weights * trust) @ self.vectors.double()
        return scatter.trace() * torch.eye(3) - scatter if self.along else scatter


def _fit(up: Tensor, prior: Tensor, terms: list[_Term]) -> Tensor:
    for width in FIT_WIDTHS:
        total = sum((term.form(term.agreement(up, width)) for term in terms), prior)
        solution = torch.linalg.eigh(total).eigenvectors[:, 0].float()
        up = solution if solution @ up >= 0 else -solution
    return up


def _chords(points: Tensor) -> Tensor:
    """Return the directions between level patches. On one surface they are far more exact than the patches' normals.

    Patches are in order of view, so most pairs share one, and drift does not enter.
    """
    return F.normalize(torch.cat([points[step:] - points[:-step] for step in CHORD_STEPS]), dim=1)


def _search(cues: Cues) -> Tensor:
    half = _sphere(DIRECTIONS)[: DIRECTIONS // 2]  # surfaces and edges say much the same of opposite directions
    directions = torch.cat([half, -half])
    rights, downs, forwards = cues.rotations.unbind(2)
    usual = -(math.cos(USUAL_PITCH) * downs + math.sin(USUAL_PITCH) * forwards).mean(0)
    score = CAMERA_TILT * directions @ usual - CAMERA_ROLL * (directions @ rights.T).square().mean(1)
    score += HINT * directions @ cues.hints.sum(0) / max(len(cues.hints), 1)
    if len(cues.normals):
        step = math.ceil(len(cues.normals) / SEARCH_SAMPLES)
        normals, label = cues.normals[::step].T.contiguous(), LABEL * cues.lying[::step]
        gains = torch.cat([_surface_gains(some @ normals, label) for some in half.split(AT_ONCE)])
        score += min(1.0, cues.coverage / (5 * MIN_SUPPORT)) * gains.T.flatten()
    if len(cues.edges):
        step = math.ceil(len(cues.edges) / SEARCH_SAMPLES)
        edges, lengths = cues.edges[::step].T.contiguous(), cues.lengths[::step]
        agreement = torch.cat(
            [_near((some @ edges).square(), SEARCH_WIDTH / 2) @ lengths for some in half.split(AT_ONCE)]
        )
        score += EDGES * step * agreement.repeat(2) / max(float(cues.lengths.sum()), FULL_EDGES)
    return directions[score.argmax()]


def _surface_gains(cosines: Tensor, label: Tensor) -> Tensor:
    """Return the mean gain (d, 2) of directions and of their opposites, given their cosines (d, n) with normals."""
    squares, ahead = cosines.square(), FACING_UP + label - FACING_DOWN
    level = _near(1 - squares, 2 * SEARCH_WIDTH)  # noise takes a normal out of a cap sooner than out of a band
    either = _near(squares, SEARCH_WIDTH) @ (UPRIGHT - label) + level @ (FACING_DOWN + ahead / 2)
    lead = (level * cosines.sign()) @ ahead / 2
    return torch.stack([either + lead, either - lead], 1) / len(label)


def _near(squared_sine: Tensor, width: float) -> Tensor:
    """Return the Geman-McClure weight of an angle: 1 at zero, and a quarter at `width`."""
    return (1 + squared_sine / width**2).square().reciprocal()


def _sphere(count: int) -> Tensor:
    """Return evenly spread unit vectors (count, 3), on a Fibonacci spiral."""
    index = torch.arange(count, dtype=torch.float64)
    z, azimuth = 1 - (2 * index + 1) / count, index * math.pi * (3 - math.sqrt(5))
    radius = (1 - z.square()).sqrt()
    return torch.stack([radius * azimuth.cos(), radius * azimuth.sin(), z], 1).float()
