"""Every frame's pose: anchored to a keyframe while tracking, and solved afresh against the finished map."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from quorum import ba
from quorum.geometry.pose import inverse, to_twist
from quorum.matching import Matcher, Reach
from quorum.slam import residuals
from quorum.slam.adjustment import KERNEL_SIGMAS, ROTATION, Adjuster
from quorum.slam.graph import Batch, Graph, Keyframe, Shot
from quorum.slam.smoothing import smooth
from quorum.slam.spool import Spool
from quorum.slam.tracker import MIN_SUPPORT

FRAMES_AT_ONCE = 24
REFERENCES = 2
RETRY_REFERENCES = 5
ROUNDS = 3
WEAK = 0.35  # of the usual support
MAX_GAP = 30  # frames
MIN_STEP, DEFAULT_STEP = 0.25, 1 / 30  # of the usual time between frames, and in seconds if that is unknown
CUT = 5.0  # a step this many times as fast as the one beside it is a cut in the video, not motion
INDEPENDENT = 0.02  # the share of matches that count as independent: patches overlap, and share the map's errors


class Evidence(NamedTuple):
    """How well a frame's own matches fix its pose."""

    support: float  # the share of cells that agree, in its best reference
    information: Tensor  # (6, 6)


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

    def __init__(self, graph: Graph, matcher: Matcher, adjuster: Adjuster, spool: Spool) -> None:
        self.graph, self.matcher, self.adjuster, self.spool = graph, matcher, adjuster, spool
        self.timestamps: list[float] = []
        self.clock: list[float] = []  # the same from 0, with steps that a glitch made too short lengthened
        self.anchors: dict[int, Anchor] = {}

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

    def velocity(self, frame: int) -> Tensor:
        """Return a tracked frame's twist per second, from the frames on either side that share its segment."""
        anchors, keyframe = self.anchors, self.anchors[frame].keyframe
        sides = [n for n in (frame - 1, frame + 1) if n in anchors and anchors[n].keyframe.segment == keyframe.segment]
        if not sides:
            return torch.zeros(6, dtype=torch.float64)
        twists = to_twist(anchors[frame].pose @ inverse(torch.stack([anchors[n].pose for n in sides]))).numpy()
        steps = np.array([self.clock[n] - self.clock[frame] for n in sides])
        velocities = twists / steps[:, None]
        speed = np.linalg.norm(velocities * ([keyframe.level] * 3 + [1] * 3), axis=1)
        steady = speed <= CUT * speed.min()
        return torch.from_numpy(np.average(velocities[steady], axis=0, weights=abs(steps[steady])))

    def refine(self, frames: Iterable[int], references: int, reach: Reach = Reach.MEDIUM) -> dict[int, Evidence]:
        """Solve anchored `frames` for pose alone against the keyframes around them.

        A keyframe's pose is only measured, not moved, unless the reach is far.
        """
        todo = [n for n in frames if n in self.anchors and self._references(n, 1)]
        evidence: dict[int, Evidence] = {}
        for start in range(0, len(todo), FRAMES_AT_ONCE):
            evidence |= self._solve(todo[start : start + FRAMES_AT_ONCE], references, reach)
        return evidence

    def finish(self) -> None:
        """Solve every frame, give the poorly fixed and the lost ones a second try from their neighbours, and smooth."""
        evidence = self.refine(sorted(self.anchors), REFERENCES)
        if not evidence:
            return
        usual = float(np.median([item.support for item in evidence.values()]))
        weak = {frame: self.anchors[frame] for frame, item in evidence.items() if item.support < WEAK * usual}
        lost = self._bridge_gaps()
        self._smooth({frame: item for frame, item in evidence.items() if frame not in weak}, [*weak, *lost])
        for frame, retry in self.refine(sorted([*weak, *lost]), RETRY_REFERENCES, Reach.FAR).items():
            # Across a long weak stretch the neighbours' guess can be far worse than the frame's own.
            if frame in weak and retry.support < evidence[frame].support:
                self.anchors[frame] = weak[frame]
            else:
                evidence[frame] = retry
        for frame in lost:
            if frame not in evidence or evidence[frame].support < MIN_SUPPORT:
                del self.anchors[frame]
        self._smooth(evidence, list(self.anchors))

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
            anchors, nothing = [self.anchors[n] for n in run], 1e-3 * torch.eye(6, dtype=torch.float64)
            poses = smooth(
                torch.stack([anchor.pose for anchor in anchors]),
                torch.stack([evidence[n].information + nothing if n in evidence else nothing for n in run]),
                torch.tensor([self.clock[n] for n in run], dtype=torch.float64),
                torch.tensor([1 / anchor.keyframe.level for anchor in anchors], dtype=torch.float64),
            )
            self.anchors |= {
                n: Anchor.of(a.keyframe, pose) for n, a, pose in zip(run, anchors, poses, strict=True) if n in wanted
            }

    def _references(self, frame: int, count: int) -> list[Keyframe]:
        """Return the keyframes nearest in time, and then the best-founded ones."""
        keyframe = self.anchors[frame].keyframe
        near = min((keyframe, *keyframe.edges), key=lambda k: abs(k.frame - frame))
        around = sorted((k for k in (near, *near.edges) if k.frame != frame), key=lambda k: abs(k.frame - frame))
        return [*around[:2], *sorted(around[2:], key=lambda k: -k.worth)][:count]

    def _solve(self, frames: Sequence[int], references: int, reach: Reach) -> dict[int, Evidence]:
        graph, anchors = self.graph, self.anchors
        shots = [Shot(n, self.matcher.describe(self.spool[n]), anchors[n].pose, self.velocity(n)) for n in frames]
        pairs = [(keyframe, shot) for shot in shots for keyframe in self._references(shot.frame, references)]
        batch = Batch.of(pairs, graph.camera)
        state, predicted, fixed = batch.state, batch.reproject(), len(batch.keyframes)
        sources, targets = ([pair[side].features for pair in pairs] for side in (0, 1))
        matches = self.matcher.match(sources, targets, predicted[:, :2], reach)

        free = torch.zeros(len(batch.shots), 6, dtype=torch.bool)
        free[fixed:] = ROTATION | torch.tensor([[anchors[n].keyframe.segment in graph.solid] for n in frames])
        source = batch.source.to(predicted.device)
        stable = torch.stack([k.stability for k in batch.keyframes])
        known = torch.stack([k.certainty * k.support.clamp(max=1) + 0.01 for k in batch.keyframes])
        weight = (torch.stack([k.weight for k in batch.keyframes]) * known)[source]
        alpha = self.adjuster.alpha(stable)[source]
        for _ in range(ROUNDS):
            # Frames are independent, so each edge gets its own scale, through the information.
            sigma = residuals.deviation(matches, matches.squared_error(predicted), weight).nan_to_num(1.0)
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
            for frame, pose in zip(frames, state.poses[fixed:], strict=True):
                if reach is Reach.FAR or anchors[frame].keyframe.frame != frame:
                    anchors[frame] = Anchor.of(anchors[frame].keyframe, pose)
            if graph.camera.readout:
                velocities = [k.velocity for k in batch.keyframes] + [self.velocity(frame) for frame in frames]
                state = replace(state, velocities=torch.stack(velocities))
            predicted = batch.reproject(state)

        agreement = residuals.agreement(matches.squared_error(predicted), 2 * graph.sigma)
        agreeing = agreement * residuals.say(matches.confidence) * (residuals.trust(stable) * known)[source]
        support = torch.zeros(len(frames)).scatter_reduce_(0, batch.target - fixed, agreeing.mean((1, 2)).cpu(), "amax")
        blocks = solution.linearisation.blocks[:, 6:12, 6:12].cpu()
        curvature = blocks.new_zeros(len(frames), 6, 6).index_add_(0, batch.target - fixed, blocks) * INDEPENDENT
        return dict(zip(frames, map(Evidence, support.tolist(), curvature), strict=True))
