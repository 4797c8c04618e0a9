"""The online system: a pose for each frame as it arrives, and final poses at the end."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from quorum.config import Config
from quorum.geometry import Camera
from quorum.geometry.pose import from_twist, inverse
from quorum.matching import CELL, Matcher, Reach
from quorum.slam import residuals
from quorum.slam.adjustment import Adjuster
from quorum.slam.backend import Backend
from quorum.slam.bootstrap import Bootstrap
from quorum.slam.calibration import Calibration
from quorum.slam.consensus import Consensus
from quorum.slam.features import Features
from quorum.slam.frontend import Frontend
from quorum.slam.graph import Graph, Keyframe, Shot
from quorum.slam.linking import Linker
from quorum.slam.loops import Loops
from quorum.slam.semantics import Semantics
from quorum.slam.spool import Spool
from quorum.slam.stopwatch import Stopwatch
from quorum.slam.tracker import Fit, Tracker
from quorum.slam.trajectory import Anchor, Trajectory
import os
MIN_TEXTURE = 0.05  # the share of cells that must be matchable for a frame to start a segment
MIN_OVERLAP = 0.7
FADED = 0.5  # of the support that the reference gave at first
BOOTSTRAP_PATIENCE = 2.5  # times the usual flow between keyframes
MIN_SEGMENT_FRAMES = 5


class Slam:
    """Tracks working-size RGB frames. `camera` is at that size, and `known` if it is a calibration."""

    def __init__(self, config: Config, camera: Camera, matcher: Matcher, semantics: Semantics | None, *, known: bool) -> None:
        graph = self.graph = Graph(camera.resized(camera.width // CELL, camera.height // CELL))
        self.config, self.matcher, self.spool, self.stopwatch = config, matcher, Spool(), Stopwatch()
        self.calibration = Calibration(graph.camera, config.camera, known=known)
        self.adjuster, self.consensus = Adjuster(graph, config, semantics), Consensus(graph, config, semantics)
        linker = self.linker = Linker(graph, matcher, config, semantics)
        self.tracker, self.features = Tracker(graph, matcher, self.adjuster), Features(graph, self.spool)
        self.trajectory = Trajectory(graph, matcher, self.adjuster, self.spool)
        self.frontend = Frontend(graph, config, matcher, linker, self.adjuster, self.consensus, semantics)
        self.backend = Backend(graph, config, linker, self.adjuster, self.consensus, self.calibration, self.trajectory)
        self.loops = Loops(graph, self.tracker, linker, self.features)
        self.keyframe_flow = config.tracking.keyframe_flow * (graph.camera.width * graph.camera.height) ** 0.5
        self.bootstrap: Bootstrap | None = None
        self.references: list[Keyframe] = []
        self.best_support = 0.0

    def track(self, image: NDArray[np.uint8], timestamp: float) -> Tensor | None:
        """Return the next frame's T_camera_world, or None if it is lost."""
        trajectory, frame = self.trajectory, len(self.trajectory.timestamps)
        with self.stopwatch("tracking"):
            self.spool.append(image)
            trajectory.timestamps.append(timestamp)
            shot = Shot(frame, timestamp, self.matcher.describe(image), torch.eye(4, dtype=torch.float64))
            fit = self._locate(shot) if self.references else None
        if os.environ.get("V")=="2" and fit: print(frame,"sup %.3f share %.2f sig %.3f/%.3f flow %.1f ov %.2f shift %.2f"%(fit.support,fit.share,fit.sigma,self.graph.sigma,fit.flow,fit.overlap,fit.shift))
        if fit is None or not fit.usable:
            if os.environ.get("V"): print("LOST",frame)
            self._restart(shot, image)
        else:
            shot.pose = fit.pose
            trajectory.anchors[frame] = Anchor.of(self.references[0], fit.pose)
            if self._wants_keyframe(shot, fit):
                self._add_keyframe(shot, image)
        return trajectory.anchors[frame].pose if frame in trajectory.anchors else None

    def _guesses(self, shot: Shot) -> Iterator[tuple[Tensor, Reach]]:
        """Yield poses to start from, the likeliest and cheapest first."""
        trajectory, last = self.trajectory, next(reversed(self.trajectory.anchors))
        pose, shot.velocity = trajectory.anchors[last].pose, trajectory.velocity(last)
        elapsed = shot.timestamp - trajectory.timestamps[last] if last == shot.frame - 1 else 0.0
        moved = from_twist(-elapsed * shot.velocity) @ pose
        yield moved, Reach.MEDIUM
        yield moved, Reach.FAR
        yield pose, Reach.FAR
        if (recognised := self.features.pose(self.references[0], shot.frame)) is not None:
            if self.bootstrap is not None:  # no depth yet, so only the turn means anything
                recognised[:3, 3] = recognised[:3, :3] @ -inverse(pose)[:3, 3]
            yield recognised, Reach.FAR

    def _locate(self, shot: Shot) -> Fit:
        hint = self.bootstrap.views[-1].matches.position if self.bootstrap is not None and self.bootstrap.views else None
        fits = []
        for pose, reach in self._guesses(shot):
            fits.append(self.tracker.locate(self.references, replace(shot, pose=pose), reach, hint))
            if fits[-1].good:
                break
        return max(fits, key=lambda fit: fit.support)

    def _wants_keyframe(self, shot: Shot, fit: Fit) -> bool:
        self.best_support = max(self.best_support, fit.support)
        faded = fit.support < FADED * self.best_support
        if self.bootstrap is None:
            return fit.flow > self.keyframe_flow or fit.overlap < MIN_OVERLAP or faded
        expiring = fit.flow > BOOTSTRAP_PATIENCE * self.keyframe_flow or fit.overlap < MIN_OVERLAP or faded
        with self.stopwatch("initialisation"):
            solved = self.bootstrap.add(shot, fit) or (expiring and self.bootstrap.conclude())
        if solved:
            self._anchor_views(self.bootstrap)
        return solved or expiring

    def _anchor_views(self, bootstrap: Bootstrap) -> None:
        for view in bootstrap.views:
            self.trajectory.anchors[view.shot.frame] = Anchor.of(bootstrap.anchor, view.shot.pose)

    def _conclude(self) -> None:
        """End a segment that is still waiting for parallax. If there was a little, its views become keyframes."""
        bootstrap, self.bootstrap = self.bootstrap, None
        with self.stopwatch("initialisation"):
            if bootstrap is None or not bootstrap.conclude():
                return
        self._anchor_views(bootstrap)
        for view in bootstrap.views:
            view.shot.pose = self.trajectory.anchors[view.shot.frame].pose
            self._add_keyframe(view.shot, self.spool[view.shot.frame])

    def _add_keyframe(self, shot: Shot, image: NDArray[np.uint8]) -> None:
        reference = self.references[0]
        shot.velocity = self.trajectory.velocity(shot.frame)
        with self.stopwatch("field"):
            keyframe = self.frontend.create(shot, image, reference.segment, reference)
        self._extend(keyframe, reference)

    def _extend(self, keyframe: Keyframe, reference: Keyframe) -> None:
        self.trajectory.anchors[keyframe.frame] = Anchor.of(keyframe, keyframe.pose)
        with self.stopwatch("local adjustment"):
            self.frontend.connect(keyframe, reference)
        solid = keyframe.segment in self.graph.solid
        with self.stopwatch("loops"):
            bent = solid and self.config.tracking.loops and self.loops.close(keyframe)
        if bent or self.backend.due:
            with self.stopwatch("global adjustment"):
                self.backend.solve()
        # The second reference is the best-founded view of this place, which outlasts a passing mover.
        self._follow([keyframe, *self.linker.nearby(keyframe, list(keyframe.edges))[: int(solid)]])

    def _follow(self, references: list[Keyframe]) -> None:
        self.references, self.best_support = references, 0.0
        solid = references[0].segment in self.graph.solid
        self.bootstrap = None if solid else Bootstrap(self.graph, references[0], self.calibration, self.consensus)

    def _restart(self, shot: Shot, image: NDArray[np.uint8]) -> None:
        """Relocalise a lost frame, or else start a new segment with it where the last one ended."""
        if float(residuals.say(self.frontend.texture(shot)).mean()) < MIN_TEXTURE:
            return
        graph, anchors = self.graph, self.trajectory.anchors
        previous = self.references[0] if self.references else None
        if anchors:
            shot.pose = anchors[next(reversed(anchors))].pose
        shot.velocity = torch.zeros_like(shot.velocity)
        self._drop_false_start()
        self._conclude()
        with self.stopwatch("field"):
            keyframe = self.frontend.create(shot, image, 1 + max((k.segment for k in graph.keyframes), default=-1), previous)
        with self.stopwatch("loops"):
            sighting = next(self.loops.sightings(keyframe), None) if self.config.tracking.loops else None
        if sighting is None:
            anchors[shot.frame] = Anchor.of(keyframe, keyframe.pose)
            self._follow([keyframe])
        else:
            keyframe.segment, keyframe.pose = sighting[0].segment, sighting[1].pose
            self._extend(keyframe, sighting[0])

    def _drop_false_start(self) -> None:
        """Forget a segment that was lost again within a few frames of its only keyframe."""
        graph, anchors = self.graph, self.trajectory.anchors
        if graph.keyframes and not graph.keyframes[-1].edges:
            frames = [n for n in range(graph.keyframes[-1].frame, len(self.trajectory.timestamps)) if n in anchors]
            if len(frames) < MIN_SEGMENT_FRAMES:
                graph.keyframes.pop()
                self.bootstrap = None
                for frame in frames:
                    del anchors[frame]

    def finish(self) -> None:
        """Solve the whole graph, and then every frame against it."""
        if len(self.graph.keyframes) > 1:
            self._drop_false_start()
        self._conclude()
        with self.stopwatch("global adjustment"):
            self.backend.finish()
        with self.stopwatch("final poses"):
            self.trajectory.finish()
