"""The similarity between two maps of one place."""

import math
from typing import NamedTuple

import torch
from scipy.spatial import KDTree
from torch import Tensor

from quorum.errors import QuorumError
from quorum.geometry.keypoints import keypoints
from quorum.geometry.pose import transform
from quorum.geometry.registration import register
from quorum.geometry.similarity import Similarity
from quorum.mapping import Map
from quorum.mapping.surface import TRUSTED
from quorum.passes import releasing
from quorum.visits.presence import sight

FEATURES = 400
LATER_VIEWS = 24
RATIO = 0.85
PAIRS_PER_VIEW, TRIALS = 2, 64
TOLERANCE = 0.03  # of a point's depth
MIN_MATCHES, MIN_INLIERS = 6, 25
ICP_POINTS, ICP_ROUNDS = 10_000, 12
MIN_AGREEING = 0.6  # of what the later views show of the earlier map; look-alike places fall short of it


class _Landmarks(NamedTuple):
    points: Tensor  # (n, 3) in the world
    depths: Tensor
    descriptors: Tensor


class _Matches(NamedTuple):
    source: Tensor  # (n, 3) in the later map
    target: Tensor
    tolerance: Tensor  # (n,) in the earlier map's units

    def errors(self, motions: Tensor) -> Tensor:
        """Return the distances (..., n), in tolerances, that motions (..., 4, 4) leave."""
        return (transform(motions, self.source) - self.target).norm(dim=-1) / self.tolerance


def relocalise(earlier: Map, later: Map) -> Similarity:
    """Return the change from the frame of `later` to that of `earlier`, or raise if they share no place."""
    known, views = [_landmarks(earlier, n) for n in releasing(earlier.views.main)], later.views.main
    pairs = []
    for view in views[:: max(1, math.ceil(len(views) / LATER_VIEWS))]:
        seen = _landmarks(later, view)
        candidates = [matches for other in known if (matches := _match(seen, other)) is not None]
        pairs += sorted(candidates, key=lambda matches: -len(matches.source))[:PAIRS_PER_VIEW]
    motion = _consensus(pairs) if pairs and len(earlier.centres) * len(later.centres) > 0 else None
    if motion is not None:
        motion = _refine(motion, earlier, later)
        scale = float(motion[:3, 0].norm())
        motion[:3, :3] /= scale
        change = Similarity(motion, scale)
        some = slice(None, None, math.ceil(len(earlier.centres) / ICP_POINTS))
        seen_again = sight(earlier.centres[some], earlier.colours[some], later.transformed(change))
        if seen_again.same[seen_again.seen].float().mean() > MIN_AGREEING:
            return change
    raise QuorumError("this video was not found in the earlier map: it must show part of the same place, and travel")


def _landmarks(world: Map, index: int) -> _Landmarks:
    view = world.views[index]
    pixels, descriptors = keypoints(view.image.numpy(), FEATURES)
    size, grid = (torch.tensor(shape[1::-1]) for shape in (view.image.shape, view.disparity.shape))
    x, y = ((pixels + 0.5) * grid / size).long().minimum(grid - 1).T
    mapped = view.confidence[y, x] >= TRUSTED
    rays, depths = world.camera.resized(*size.tolist()).unproject(pixels[mapped]), 1 / view.disparity[y, x][mapped]
    return _Landmarks(transform(view.T_world_camera, (rays * depths[:, None]).double()), depths, descriptors[mapped])


def _match(ours: _Landmarks, theirs: _Landmarks) -> _Matches | None:
    if len(theirs.points) < MIN_MATCHES:
        return None
    cosine, nearest = (ours.descriptors @ theirs.descriptors.T).topk(2)
    clear = 1 - cosine[:, 0] < RATIO**2 * (1 - cosine[:, 1])
    chosen = nearest[clear, 0]
    if len(chosen.unique()) < MIN_MATCHES:
        return None
    return _Matches(ours.points[clear], theirs.points[chosen], TOLERANCE * theirs.depths[chosen])


def _consensus(pairs: list[_Matches]) -> Tensor | None:
    """Let each pair of views propose a motion, and take the one that most pairs bear out.

    One pair can agree on a poster that has since been moved, but the others then do not.
    """
    everything, random = _Matches(*map(torch.cat, zip(*pairs, strict=True))), torch.Generator().manual_seed(0)
    proposals = []
    for pair in pairs:
        triples = torch.rand(TRIALS, len(pair.source), generator=random).argsort(1)[:, :3]
        trials = register(pair.source[triples], pair.target[triples], scaled=True)
        motion = trials[(pair.errors(trials) < 1).sum(1).argmax()]
        for matches, reach in ((pair, 1), (everything, 4), (everything, 2), (everything, 1)):
            motion = register(matches.source, matches.target, matches.errors(motion) < reach, scaled=True)
        proposals.append(motion)
    # A motion that shrinks everything to a point agrees with every match to that point.
    support = [len(everything.target[everything.errors(motion) < 1].unique(dim=0)) for motion in proposals]
    return proposals[support.index(max(support))] if max(support) >= MIN_INLIERS else None


def _refine(motion: Tensor, earlier: Map, later: Map) -> Tensor:
    """Pull the later voxels onto the nearest earlier ones."""
    source, target = later.centres[:: math.ceil(len(later.centres) / ICP_POINTS)].double(), earlier.centres.double()
    tree = KDTree(target.numpy())
    for _ in range(ICP_ROUNDS):
        distance, nearest = map(torch.from_numpy, tree.query(transform(motion, source).numpy()))
        weight = (1 - (distance / (1.5 * earlier.voxel_size)).square()).clamp(min=0).square()
        if weight.sum() < MIN_INLIERS:
            break
        motion = register(source, target[nearest], weight, scaled=True)
    return motion
