"""Every frame's pose: anchored to a keyframe while tracking, and solved afresh against the finished map."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress, groupby, pairwise, repeat
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from quorum import ba, shelf
from quorum.geometry.pose import inverse, to_twist
from quorum.geometry.view import Images
from quorum.matching import Matches, Reach
from quorum.slam import residuals
from quorum.slam.adjustment import KERNEL_SIGMAS, ROTATION
from quorum.slam.graph import Batch, Graph, Keyframe, Shot, concatenate, stacked
from quorum.slam.smoothing import smooth
from quorum.slam.tracker import MIN_SUPPORT, Tracker

FRAMES_AT_ONCE = 24
ROUNDS = 3
SHAKY = 1.4  # times the usual deviation of a position
WEAK = 0.35  # of the usual support
MAX_GAP = 30  # frames
MIN_STEP, DEFAULT_STEP = 0.25, 1 / 30  # of the usual time between frames, and in seconds if that is unknown
CUT = 5.0  # a step this many times as fast as the one beside it is a cut in the video, not motion
NOTHING = 1e-3 * torch.eye(6, dtype=torch.float64)  # the information of a frame with no matches
# The share of matches that count as independent: patches overlap, and share the errors of the map and, under a rolling
# shutter, those of the velocity.
INDEPENDENT, INDEPENDENT_ROLLING = 0.02, 0.004


class Evidence(NamedTuple):
    """How well a frame's own matches fix its pose."""

    support: float  # the share of cells that agree, in its best reference
    information: Tensor  # (6, 6)


class Search(NamedTuple):
    """How to match a frame anew."""

    references: int
    reach: Reach


THOROUGH, RETRY = Search(2, Reach.MEDIUM), Search(5, Reach.FAR)


class Sighting(NamedTuple):
    """A frame's matches from some keyframes."""

    references: Sequence[Keyframe]
    matches: Matches


@dataclass
class Anchor:
    """A pose relative to a keyframe, in units of that keyframe's depth, so that it follows loop closures."""

    keyframe: Keyframe
    relative: Tensor

    @classmethod
    def of(cls, keyframe: Keyframe, pose: Tensor) -> "Anchor":
        """Anchor T_camera_world."""
        relative = pose @ inverse(keyframe.pose)
        relative[:3, 3] *= keyframe.level
        return cls(keyframe, relative)

    @property
    def pose(self) -> Tensor:
        """T_camera_world as the keyframe now has it."""
        relative = self.relative.clone()
        relative[:3, 3] /= self.keyframe.level
        return relative @ self.keyframe.pose


class Trajectory:
    """The timestamps of all frames, and the anchors of those that were tracked."""

    def __init__(self, graph: Graph, tracker: Tracker, spool: Images) -> None:
        self.graph, self.tracker, self.spool = graph, tracker, spool
        self.timestamps: list[float] = []
        self.clock: list[float] = []  # the same from 0, with steps that a glitch made too short lengthened
        self.anchors: dict[int, Anchor] = {}
        self.sightings: dict[int, Sighting] = {}  # matches stay true when the map changes, so they are made once

    def append(self, timestamp: float) -> int:
        """Note the next frame's time, and return its index."""
        time = 0.0
        if self.clock:
            usual = float(np.median(np.diff(self.clock[-10:]))) if len(self.clock) > 1 else 0.0
            step = timestamp - self.timestamps[-1]
            time = self.clock[-1] + (step if abs(step) > MIN_STEP * abs(usual) else MIN_STEP * usual or DEFAULT_STEP)
        self.timestamps.append(timestamp)
        self.clock.append(time)
        return len(self.clock) - 1

    def remember(self, frame: int, references: Sequence[Keyframe], matches: Matches) -> None:
        """Keep a frame's matches on disk, for solving it again."""
        self.sightings[frame] = Sighting(tuple(references), Matches(*map(self.graph.shelf.put, matches)))

    def forget(self, keyframes: Collection[Keyframe]) -> None:
        """Drop the poses and matches that rest on `keyframes`."""
        for frame in [n for n, anchor in self.anchors.items() if anchor.keyframe in keyframes]:
            del self.anchors[frame]
        self.sightings = {n: s for n, s in self.sightings.items() if not any(k in keyframes for k in s.references)}

    def poses(self, frames: Sequence[int]) -> Tensor:
        """Return T_camera_world (n, 4, 4) of tracked frames, as their keyframes now have it."""
        anchors = [self.anchors[n] for n in frames]
        relative = torch.stack([anchor.relative for anchor in anchors])
        relative[:, :3, 3] /= relative.new_tensor([[anchor.keyframe.level] for anchor in anchors])
        return relative @ torch.stack([anchor.keyframe.pose for anchor in anchors])

    def place(self, frames: Sequence[int], poses: Tensor) -> None:
        """Give anchored frames new poses."""
        keyframes = [self.anchors[n].keyframe for n in frames]
        relative = poses @ inverse(torch.stack([k.pose for k in keyframes]))
        relative[:, :3, 3] *= relative.new_tensor([[k.level] for k in keyframes])
        self.anchors.update(zip(frames, map(Anchor, keyframes, relative), strict=True))

    def velocities(self, frames: Sequence[int]) -> Tensor:
        """Return tracked frames' twists per second (n, 6), from the frames on either side that share their segment."""
        anchors, clock = self.anchors, self.clock

        def beside(frame: int, other: int) -> int:
            return (
                other
                if other in anchors and anchors[other].keyframe.segment == anchors[frame].keyframe.segment
                else frame
            )

        trios = [(n, beside(n, n - 1), beside(n, n + 1)) for n in frames]
        poses = self.poses([n for trio in trios for n in trio]).view(-1, 3, 4, 4)
        twists = to_twist(poses[:, :1] @ inverse(poses[:, 1:])).numpy()
        steps = np.array([[clock[side] - clock[n] for side in sides] for n, *sides in trios])
        velocities = twists / np.where(steps, steps, np.inf)[..., None]
        units = np.array([[[anchors[n].keyframe.level] * 3 + [1] * 3] for n in frames])
        speed = np.where(steps, np.linalg.norm(velocities * units, axis=2), np.inf)
        weight = abs(steps) * (speed <= CUT * speed.min(1, keepdims=True))
        return torch.from_numpy((weight[..., None] * velocities).sum(1) / (weight.sum(1, keepdims=True) + 1e-12))

    def refine(self, frames: Iterable[int], search: Search | None = None) -> dict[int, Evidence]:
        """Solve anchored `frames` for pose alone, from the matches that tracked them unless a `search` is given.

        A keyframe's pose is only measured, not moved, except by a retry.
        """
        todo = [n for n in frames if n in self.anchors and self._references(n, 1)]
        stride = 1 if search else self.tracker.stride
        evidence: dict[int, Evidence] = {}
        for group in shelf.batches(todo, FRAMES_AT_ONCE * stride):
            known = {} if search else {n: self.sightings[n] for n in group if n in self.sightings}
            known |= self._match([n for n in group if n not in known], search or THOROUGH, stride)
            evidence |= self._solve({n: known[n] for n in group}, stride, search is RETRY)
        return evidence

    def finish(self) -> None:
        """Solve every frame, look harder at the poorly fixed and the lost ones, and smooth."""
        evidence = self.refine(sorted(self.anchors))
        if not evidence:
            return
        evidence |= self.refine(self._shaky(evidence), THOROUGH)
        usual = float(np.median([item.support for item in evidence.values()]))
        weak = {frame: self.anchors[frame] for frame, item in evidence.items() if item.support < WEAK * usual}
        lost = self._bridge_gaps()
        self._smooth({frame: item for frame, item in evidence.items() if frame not in weak}, [*weak, *lost])
        for frame, retry in self.refine(sorted([*weak, *lost]), RETRY).items():
            # Across a long weak stretch the neighbours' guess can be far worse than the frame's own.
            if frame in weak and retry.support < evidence[frame].support:
                self.anchors[frame] = weak[frame]
            else:
                evidence[frame] = retry
        for frame in lost:
            if frame not in evidence or evidence[frame].support < MIN_SUPPORT:
                del self.anchors[frame]
        self._smooth(evidence, list(self.anchors))

    def _shaky(self, evidence: Mapping[int, Evidence]) -> list[int]:
        """Return the frames whose position is fixed much worse than most, and at least the worst two per keyframe."""
        information = torch.stack([item.information for item in evidence.values()]) + NOTHING
        levels = information.new_tensor([self.anchors[n].keyframe.level for n in evidence])
        deviation = levels * torch.linalg.inv_ex(information).inverse.diagonal(0, 1, 2)[:, :3].sum(1).sqrt()
        shaky = ~(deviation < SHAKY * deviation.nanmedian())
        shaky[deviation.argsort(descending=True, stable=True)[: 2 * len(self.graph.keyframes)]] = True
        return list(compress(evidence, shaky.tolist()))

    def _bridge_gaps(self) -> list[int]:
        """Anchor the frames of short gaps within a segment to the frame before the gap, and return them."""
        lost: list[int] = []
        for before, after in pairwise(sorted(self.anchors)):
            if (
                after - before <= MAX_GAP
                and self.anchors[before].keyframe.segment == self.anchors[after].keyframe.segment
            ):
                lost += range(before + 1, after)
                self.anchors |= dict.fromkeys(range(before + 1, after), self.anchors[before])
        return lost

    def _smooth(self, evidence: Mapping[int, Evidence], movable: Collection[int]) -> None:
        """Smooth each unbroken run of frames, and keep the result for those that are `movable`."""
        frames, wanted = sorted(self.anchors), set(movable)
        for (segment, _), group in groupby(
            enumerate(frames), lambda at: (self.anchors[at[1]].keyframe.segment, at[1] - at[0])
        ):
            run = [frame for _, frame in group]
            if segment not in self.graph.solid:
                continue
            poses = smooth(
                self.poses(run),
                torch.stack([evidence[n].information + NOTHING if n in evidence else NOTHING for n in run]),
                torch.tensor([self.clock[n] for n in run], dtype=torch.float64),
                torch.tensor([1 / self.anchors[n].keyframe.level for n in run], dtype=torch.float64),
            )
            if kept := [place for place, frame in enumerate(run) if frame in wanted]:
                self.place([run[place] for place in kept], poses[kept])

    def _references(self, frame: int, count: int) -> list[Keyframe]:
        """Return the keyframes nearest in time, or the one tracked against if none is near, then the best-founded."""
        keyframe = self.anchors[frame].keyframe

        def distance(other: Keyframe) -> float:
            return min(abs(other.frame - frame), MAX_GAP + (other is not keyframe))

        near = min((keyframe, *keyframe.edges), key=distance)
        around = sorted((k for k in (near, *near.edges) if k.frame != frame), key=distance)
        return [*around[:2], *sorted(around[2:], key=lambda k: -k.worth)][:count]

    def _shots(self, frames: Sequence[int]) -> list[Shot]:
        """Return tracked frames as they now stand, without features."""
        nothing = torch.empty(0)
        return list(map(Shot, frames, repeat(nothing), self.poses(frames), self.velocities(frames)))

    def _match(self, frames: Sequence[int], search: Search, stride: int) -> dict[int, Sighting]:
        if not frames:
            return {}
        describe = self.tracker.matcher.describe
        shots = [replace(shot, features=describe(self.spool[shot.frame])) for shot in self._shots(frames)]
        references = [self._references(frame, search.references) for frame in frames]
        pairs = [(keyframe, shot) for shot, own in zip(shots, references, strict=True) for keyframe in own]
        guess = Batch.of(pairs, self.graph.camera, stride).reproject()[:, :2]
        parts = (
            part.split(list(map(len, references))) for part in self.tracker.match(pairs, guess, search.reach, stride)
        )
        return dict(zip(frames, map(Sighting, references, map(Matches, *parts)), strict=True))

    def _solve(self, sightings: Mapping[int, Sighting], stride: int, keyframes_too: bool) -> dict[int, Evidence]:
        graph, anchors, frames = self.graph, self.anchors, list(sightings)
        pairs = [(keyframe, shot) for shot in self._shots(frames) for keyframe in sightings[shot.frame].references]
        batch = Batch.of(pairs, graph.camera, stride)
        state, predicted, fixed = batch.state, batch.reproject(), len(batch.keyframes)
        matches = concatenate(Matches(*(part.to(predicted) for part in sightings[n].matches)) for n in frames)

        free = torch.zeros(len(batch.shots), 6, dtype=torch.bool)
        free[fixed:] = ROTATION | torch.tensor([[anchors[n].keyframe.segment in graph.solid] for n in frames])
        moved = [place for place, n in enumerate(frames) if keyframes_too or anchors[n].keyframe.frame != n]
        source = batch.source.to(predicted.device)
        stable = stacked((k.stability for k in batch.keyframes), stride)
        known = stacked((k.certainty * k.support.clamp(max=1) + 0.01 for k in batch.keyframes), stride)
        weight = (stacked((k.weight for k in batch.keyframes), stride) * known)[source]
        alpha = self.tracker.adjuster.alpha(stable)[source]
        for _ in range(ROUNDS):
            # Frames are independent, so each edge gets its own scale, through the information.
            sigma = residuals.deviation(matches, matches.squared_error(predicted), weight, stride).nan_to_num(1.0)
            information = matches.information / sigma[:, None, None, None].clamp(min=0.5 * graph.sigma).square()
            problem = ba.Problem(
                batch.source,
                batch.target,
                matches.position,
                information,
                free,
                weight,
                alpha,
                KERNEL_SIGMAS,
                free_disparity=False,
            )
            solution = ba.solve(problem, state, 4, tolerance=1e-3)
            state = solution.state
            if moved:
                self.place([frames[place] for place in moved], state.poses[fixed:][moved])
            if graph.camera.readout:
                state = replace(
                    state, velocities=torch.cat([stacked(k.velocity for k in batch.keyframes), self.velocities(frames)])
                )
            predicted = batch.reproject(state)

        agreement = residuals.agreement(matches.squared_error(predicted), 2 * graph.sigma)
        agreeing = agreement * residuals.say(matches.confidence) * (residuals.trust(stable) * known)[source]
        support = torch.zeros(len(frames)).scatter_reduce_(0, batch.target - fixed, agreeing.mean((1, 2)).cpu(), "amax")
        blocks = solution.linearisation.blocks[:, 6:12, 6:12].cpu()
        curvature = blocks.new_zeros(len(frames), 6, 6).index_add_(0, batch.target - fixed, blocks)
        curvature *= (INDEPENDENT_ROLLING if graph.camera.readout else INDEPENDENT) * stride**2
        return dict(zip(frames, map(Evidence, support.tolist(), curvature), strict=True))
