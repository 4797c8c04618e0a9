"""Recognise a place seen before, verify it densely, and bend or join the map to agree."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from quorum.field import topology
from quorum.geometry.grid import inside, sample
from quorum.geometry.pose import inverse, turned_at
from quorum.matching import Reach
from quorum.passes import releasing
from quorum.slam import pose_graph, residuals
from quorum.slam.features import Features
from quorum.slam.graph import Batch, Graph, Keyframe, Shot
from quorum.slam.linking import Linker
from quorum.slam.tracker import Fit, Tracker
from quorum.slam.twins import UNMISTAKABLE, Clues, hops, is_cut, plain, within_drift

HOPS = 2  # keyframes this few edges away are neighbours, not loops
MIN_SUPPORT, MIN_SHARE = 0.05, 0.3
MIN_DEPTH_CELLS = 40
MAX_DEPTH_SPREAD = 0.1  # the median deviation of log disparity between the two visits
SMALL_DRIFT = 0.75  # cells; bundle adjustment absorbs this much unaided
LOOP_WEIGHT = 10.0


class Loop(NamedTuple):
    """A verified second look at what an older keyframe saw."""

    older: Keyframe
    pose: Tensor  # of the newer keyframe, as the older one's surroundings would have it
    scale: float  # by which the newer keyframe's scene must grow to agree


def neighbourhood(keyframe: Keyframe) -> set[Keyframe]:
    """Return the keyframes within `HOPS` edges."""
    reached = {keyframe}
    for _ in range(HOPS):
        reached |= {target for source in reached for target in source.edges}
    return reached


class Loops:
    """Place recognition for loops, for relocalisation and for joining segments."""

    def __init__(self, graph: Graph, tracker: Tracker, linker: Linker, features: Features) -> None:
        self.graph, self.tracker, self.linker, self.features = graph, tracker, linker, features
        self.closed, self.clues = 0, Clues(graph)

    def sightings(self, keyframe: Keyframe) -> Iterator[tuple[Keyframe, Fit]]:
        """Yield distant keyframes against which `keyframe` can be located beyond doubt."""
        graph, known, lost = self.graph, neighbourhood(keyframe), not keyframe.edges
        # Segments that only turn have no depth, so they can be found only from where they stood.
        turning = set() if keyframe.segment in graph.solid else {k.segment for k in graph.keyframes} - graph.solid
        wanted = (graph.solid if lost or not turning else set()) | (turning - {keyframe.segment})
        distant = [k for k in graph.keyframes if k not in known and k.segment in wanted]
        if not distant:
            return
        expected = self.linker.nearby(keyframe, [k for k in distant if k.segment == keyframe.segment])[:1]
        alike = [distant[n] for n in topology.retrieve(self.linker.likeness(keyframe, distant))]
        for older, guessed in [(k, True) for k in expected] + [(k, False) for k in alike]:
            pose = keyframe.pose if guessed else self.features.pose(older, keyframe.frame, quick=not lost)
            if pose is not None:
                if older.segment in turning:
                    pose = turned_at(pose, older.pose)
                shot = Shot(keyframe.frame, keyframe.features, pose, keyframe.velocity)
                fit = self.tracker.locate([older], shot, Reach.FAR)
                if fit.support > MIN_SUPPORT and fit.share > (UNMISTAKABLE if older.segment in turning else MIN_SHARE):
                    yield older, fit

    def relocalise(self, keyframe: Keyframe, last: Keyframe | None) -> tuple[Keyframe, Fit] | None:
        """Find a lost keyframe near the `last` one that was tracked against, or anywhere if the place is plain."""
        near = set() if last is None else neighbourhood(last)
        for older, fit in self.sightings(keyframe):
            if plain(fit) or (older in near and not is_cut(older.image.numpy(), keyframe.image.numpy())):
                return older, fit
        return None

    def close(self, keyframe: Keyframe) -> bool:
        """Link a keyframe to a place that it sees again. Return whether the map was bent or joined for that."""
        for older, fit in self.sightings(keyframe):
            if (loop := self._measure(keyframe, older, fit)) is None:
                continue
            joining = older.segment != keyframe.segment
            if joining:
                real = plain(fit) or self.clues.confirm(keyframe, older, fit, _between(keyframe, loop))
            else:
                edges = hops(keyframe, older)
                real = fit.share >= UNMISTAKABLE or within_drift(loop.pose, keyframe.pose, older.level, edges)
            if not real:
                continue
            drift = Batch.of([(older, keyframe)], self.graph.camera).reproject()[0, :2] - fit.predicted[0, :2]
            bending = joining or float(drift.norm(dim=0).median()) > SMALL_DRIFT or not 0.95 < loop.scale < 1.05
            if joining:
                self._join(keyframe, loop)
            elif bending:
                self._bend(keyframe, loop)
            self.linker.link([(keyframe, older)], Reach.MEDIUM)
            self.closed += 1
            return bending
        return False

    def _measure(self, keyframe: Keyframe, older: Keyframe, fit: Fit) -> Loop | None:
        """Compare the depth of the two visits, which must agree up to one factor."""
        if keyframe.segment not in self.graph.solid:
            return Loop(older, fit.pose, keyframe.level / older.level)
        disparity, certainty, stable = sample(
            torch.stack([keyframe.disparity, keyframe.certainty, keyframe.stability])[None], fit.predicted
        )[0]
        agreeing = residuals.agreement(fit.matches.squared_error(fit.predicted), self.graph.sigma) * residuals.say(
            fit.matches.confidence
        )
        sure = torch.stack([certainty, stable, older.certainty, older.stability, agreeing[0]]).amin(0) > 0.5
        ratio = (disparity / fit.predicted[0, 2])[sure & inside(fit.predicted, *sure.shape)[0]].log()
        if len(ratio) < MIN_DEPTH_CELLS or not (ratio - ratio.median()).abs().median() < MAX_DEPTH_SPREAD:
            return None
        return Loop(older, fit.pose, float(ratio.median().exp()))

    def _join(self, keyframe: Keyframe, loop: Loop) -> None:
        """Move the later of two segments into the frame of the earlier."""
        S_there_here = _between(keyframe, loop)
        kept, moved = sorted((keyframe.segment, loop.older.segment))
        S_moved_kept = inverse(S_there_here) if moved == keyframe.segment else S_there_here
        for member in self.graph.segment(moved):
            _place(member, member.pose @ S_moved_kept)
            member.segment = kept
        self.graph.solid.discard(moved)

    def _bend(self, keyframe: Keyframe, loop: Loop) -> None:
        members = self.graph.segment(keyframe.segment)
        number = {member: n for n, member in enumerate(members)}
        edges = [(source, target) for source in members for target in source.edges if number[source] < number[target]]
        pairs = torch.tensor([(number[a], number[b]) for a, b in [*edges, (loop.older, keyframe)]])
        units = torch.stack([_scaling(member.level) for member in members])
        start = units @ torch.stack([member.pose for member in members])
        ends = start[pairs[:, 1]]
        ends[-1] = _scaling(keyframe.level / loop.scale) @ loop.pose
        weight = torch.cat([_strengths(edges), torch.tensor([LOOP_WEIGHT])])
        relaxed = pose_graph.relax(start, pairs, ends @ inverse(start[pairs[:, 0]]), weight)
        for member, similarity in zip(members, inverse(units) @ relaxed, strict=True):
            _place(member, similarity)


def _between(keyframe: Keyframe, loop: Loop) -> Tensor:
    """Return the similarity from a keyframe's segment to the one that a loop leads to."""
    return inverse(loop.pose) @ _scaling(loop.scale) @ keyframe.pose


def _strengths(edges: Sequence[tuple[Keyframe, Keyframe]]) -> Tensor:
    """Return how firmly each edge holds, so that drift is put where little was seen."""
    means = [(a.edges[b].confidence * a.stability).mean() for a, b in releasing(edges)]
    return torch.stack(means).cpu().double() + 1e-3


def _scaling(factor: float) -> Tensor:
    return torch.diag(torch.tensor([factor, factor, factor, 1], dtype=torch.float64))


def _place(keyframe: Keyframe, S_camera_world: Tensor) -> None:
    """Split a similarity into the keyframe's pose and a change of its scale."""
    factor = 1 / float(S_camera_world[0, :3].norm())
    keyframe.pose = _scaling(factor) @ S_camera_world
    keyframe.rescale(factor)
