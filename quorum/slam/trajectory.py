"""Every frame's pose: anchored to a keyframe while tracking, and solved afresh against the finished map."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from quorum import ba
from quorum.geometry.pose import inverse, to_twist
from quorum.matching import Matcher, Reach
from quorum.slam import residuals
from quorum.slam.adjustment import KERNEL_SIGMAS, ROTATION, Adjuster
from quorum.slam.graph import Batch, Graph, Keyframe, Shot
from quorum.slam.spool import Spool
import os
FRAMES_AT_ONCE = 24
REFERENCES = int(os.environ.get("RF",3))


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
        self.anchors: dict[int, Anchor] = {}

    def velocity(self, frame: int) -> Tensor:
        """Return a tracked frame's twist per second, from the frames on either side that share its segment."""
        segment = self.anchors[frame].keyframe.segment
        run = [n for n in (frame - 1, frame, frame + 1) if n in self.anchors and self.anchors[n].keyframe.segment == segment]
        first, last = run[0], run[-1]
        twist = to_twist(self.anchors[first].pose @ inverse(self.anchors[last].pose))
        return twist / (self.timestamps[last] - self.timestamps[first] or 1.0)

    def shot(self, frame: int, pose: Tensor) -> Shot:
        """Read a frame back from the spool."""
        return Shot(frame, self.timestamps[frame], self.matcher.describe(self.spool[frame]), pose)

    def refine(self, frames: Sequence[int], references: int = REFERENCES) -> None:
        """Solve the tracked `frames` for pose alone against the keyframes around them."""
        frames = [n for n in frames if n in self.anchors and self.anchors[n].keyframe.frame != n]
        for start in range(0, len(frames), FRAMES_AT_ONCE):
            shots = [self.shot(n, self.anchors[n].pose) for n in frames[start : start + FRAMES_AT_ONCE]]
            self._solve(shots, references)

    def _references(self, frame: int, count: int) -> list[Keyframe]:
        keyframe = self.anchors[frame].keyframe
        return sorted([keyframe, *keyframe.edges], key=lambda k: abs(k.frame - frame))[:count]

    def _solve(self, shots: Sequence[Shot], references: int) -> None:
        graph = self.graph
        for shot in shots:
            shot.velocity = self.velocity(shot.frame)
        pairs = [(keyframe, shot) for shot in shots for keyframe in self._references(shot.frame, references)]
        batch = Batch.of(pairs, graph.camera)
        state, predicted, fixed = batch.state, batch.reproject(), len(batch.keyframes)
        features = ([pair[side].features for pair in pairs] for side in (0, 1))
        matches = self.matcher.match(*features, predicted[:, :2], Reach.MEDIUM)

        free = torch.zeros(len(batch.shots), 6, dtype=torch.bool)
        for row, shot in zip(free[fixed:], shots, strict=True):
            row.copy_(ROTATION | (self.anchors[shot.frame].keyframe.segment in graph.solid))
        source = batch.source.to(predicted.device)
        stable = torch.stack([k.stability for k in batch.keyframes])
        known = torch.stack([k.certainty * k.support.clamp(max=1) + 0.01 for k in batch.keyframes])
        weight, alpha = (residuals.trust(stable) * known)[source], self.adjuster.alpha(stable)[source]
        for _ in range(3):
            # Frames are independent, so each gets its own scale, through the information.
            sigma = residuals.deviation(matches, matches.squared_error(predicted), weight).nan_to_num(1.0)
            information = matches.information / sigma[:, None, None, None].clamp(min=0.5 * graph.sigma).square()
            problem = ba.Problem(
                batch.source, batch.target, matches.position, information, free, weight, alpha, KERNEL_SIGMAS, free_disparity=False
            )
            state = ba.solve(problem, state, 4, tolerance=1e-3).state
            for shot, pose in zip(shots, state.poses[fixed:], strict=True):
                self.anchors[shot.frame] = Anchor.of(self._references(shot.frame, 1)[0], pose)
            if graph.camera.readout:
                velocities = [k.velocity for k in batch.keyframes] + [self.velocity(shot.frame) for shot in shots]
                state = replace(state, velocities=torch.stack(velocities))
            predicted = batch.reproject(state)
