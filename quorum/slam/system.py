"""The online system: a pose for each frame as it arrives, and final poses at the end."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import count

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from quorum import shelf
from quorum.config import Config
from quorum.geometry import Camera
from quorum.geometry.pose import from_twist, turned_at
from quorum.matching import CELL, Matcher, Reach
from quorum.passes import serially
from quorum.slam import residuals
from quorum.slam.adjustment import Adjuster, followed
from quorum.slam.audit import Audit
from quorum.slam.backend import Backend
from quorum.slam.bootstrap import Bootstrap, has_detail
from quorum.slam.calibration import Calibration
from quorum.slam.consensus import Consensus
from quorum.slam.features import Features
from quorum.slam.frontend import Frontend
from quorum.slam.graph import START_SIGMA, Graph, Keyframe, Shot
from quorum.slam.linking import Linker
from quorum.slam.loops import Loops
from quorum.slam.measured import Measured
from quorum.slam.reuse import stand_in
from quorum.slam.semantics import Semantics
from quorum.slam.spool import DepthSpool, Spool
from quorum.slam.stopwatch import Stopwatch
from quorum.slam.tracker import Fit, Tracker
from quorum.slam.trajectory import Anchor, Trajectory
from quorum.slam.twins import is_cut
from quorum.slam.zoom import Zoom

MIN_TEXTURE = 0.05  # the share of cells that must be matchable for a frame to start a segment
MIN_OVERLAP = 0.7
FADED = 0.5  # of the support that the reference gave at first
BOOTSTRAP_PATIENCE = 2.5  # times the usual flow between keyframes
EARLY = 0.3  # of the usual flow between keyframes, for a frame that has rare depth
MIN_SEGMENT_FRAMES = 5
PATIENCE = 3  # lost frames between attempts to relocalise or start afresh


class Slam:
    """Tracks working-size RGB frames. `camera` is at that size, and `known` if it is a calibration."""

    def __init__(
        self,
        config: Config,
        camera: Camera,
        matcher: Matcher,
        semantics: Semantics | None,
        depth_network: Callable[[NDArray[np.uint8]], Tensor] | None = None,
        *,
        known: bool,
    ) -> None:
        graph = self.graph = Graph(camera.resized(camera.width // CELL, camera.height // CELL))
        self.config, self.matcher, self.spool, self.stopwatch = config, matcher, Spool(), Stopwatch()
        self.depths, self.depth_network = DepthSpool(), depth_network
        self.calibration = Calibration(graph.camera, config.camera, known=known)
        self.keyframe_flow = config.tracking.keyframe_flow * (graph.camera.width * graph.camera.height) ** 0.5
        self.zoom = Zoom(graph, self.spool, self.keyframe_flow, enabled=not known)
        self.audit = Audit(graph, self.calibration, self.zoom)
        self.adjuster, self.consensus = Adjuster(graph, config, semantics), Consensus(graph, config, semantics)
        self.linker = Linker(graph, matcher, config, semantics)
        self.tracker, self.features = Tracker(graph, matcher, self.adjuster), Features(graph, self.zoom)
        self.trajectory = Trajectory(graph, self.tracker, self.zoom)
        self.frontend = Frontend(graph, config, matcher, self.linker, self.adjuster, self.consensus, semantics)
        self.backend = Backend(graph, self.linker, self.adjuster, self.consensus, self.calibration, self.trajectory)
        self.loops = Loops(graph, self.tracker, self.linker, self.features)
        self.anchors, self.segment_ids = self.trajectory.anchors, count()

        self.last = -1  # the frame that was tracked last
        self.references: list[Keyframe] = []  # what the next frame is tracked against, the newest first
        self.kept: set[Keyframe] = set()  # what tracking backwards may not take back
        self.best_support = 0.0  # since the references changed
        self.bootstrap: Bootstrap | None = None  # while the segment has seen no parallax

    def track(self, image: NDArray[np.uint8], timestamp: float, depth: Tensor | None = None) -> Tensor | None:
        """Return the next frame's T_camera_world, or None if it is lost. `depth` is a sensor's, in metres."""
        frame = self.trajectory.append(timestamp)
        with self.stopwatch("tracking"):
            self.spool.append(image)
            if depth is not None:
                self.depths.add(frame, depth)
                self.zoom.enabled = False  # a depth camera has a fixed lens
        self._step(frame, image)
        if frame in self.anchors and self.references[0].frame == frame and self.bootstrap is None:
            with self.stopwatch("audit"):
                misled = self.audit.misled(self.references[0])
            if misled:
                self._retract(misled)
                self._step(frame, image)
        return self.anchors[frame].pose if frame in self.anchors else None

    def finish(self) -> None:
        """Track backwards into the stretches that have no poses, solve the whole graph, and then every frame."""
        self._end_segment()
        self.kept = set(self.graph.keyframes)
        for frame in sorted(self.anchors, reverse=True):
            if frame > 0 and frame - 1 not in self.anchors and frame in self.anchors:
                self.last = frame
                self._follow(self.anchors[frame].keyframe)
                while (frame := frame - 1) >= 0 and frame not in self.anchors:
                    self._step(frame, self.spool[frame])
                self._end_segment()
        with self.stopwatch("global adjustment"):
            self.backend.finish()
        with self.stopwatch("final poses"):
            self.trajectory.finish()
        for keyframe in self.graph.keyframes:
            if keyframe.measured is not None and keyframe.segment not in self.graph.solid:
                keyframe.adopt(keyframe.measured)

    def _step(self, frame: int, image: NDArray[np.uint8]) -> None:
        self._try(frame, image)
        for again, last in self.zoom.retakes():
            self.last = last
            self._try(again, image if again == frame else self.spool[again])

    def _try(self, frame: int, image: NDArray[np.uint8]) -> None:
        light = self.tracker.stride > 1 and self.bootstrap is None  # and the other cores have frames to decode
        with self.stopwatch("tracking"), serially() if light else nullcontext():
            image = self.zoom.expect(frame, self.last, image)
            shot = Shot(frame, self.matcher.describe(image), torch.eye(4, dtype=torch.float64))
            fit = self._locate(shot, image) if self.references and self.last != self.zoom.dead_end else None
            if fit is not None and self.zoom.revises(frame, self.last, self.references, fit):
                return
        if fit is None or not fit.usable:
            # A flash or a jolt passes. The frames that are waited out get their poses at the end.
            if not self.references or abs(frame - self.last) % PATIENCE == 0:
                self._restart(shot, image)
            return
        newest = self.references[0]
        shot.pose, self.last, self.anchors[frame] = fit.pose, frame, Anchor.of(newest, fit.pose)
        if self.bootstrap is None:
            self.trajectory.remember(frame, self.references, fit.matches)
        if newest is self.graph.keyframes[-1]:  # what it was the first to see gets its depth from the frames after it
            solved = followed(newest.disparity, fit.disparity[0], fit.stride)
            newest.disparity = torch.where(newest.certainty < 0.5, solved, newest.disparity)
        if self._wants_keyframe(shot, fit) and not self.zoom.pending and not self._reuse(shot, fit):
            self._add_keyframe(shot, image)

    def _reuse(self, shot: Shot, fit: Fit) -> bool:
        """Go on from an old keyframe if the map has this view already, and return whether it has."""
        if self.bootstrap is not None or self._rare_depth(shot.frame, fit):
            return False
        with self.stopwatch("loops"):
            known = stand_in(shot, self.references[0], self.keyframe_flow, self.linker, self.tracker)
        if known is not None:
            self._follow(known)
        return known is not None

    def _guesses(self, shot: Shot) -> Iterator[tuple[Tensor, Reach]]:
        """Yield poses to start from, the likeliest and cheapest first."""
        pose, shot.velocity = self.anchors[self.last].pose, self.trajectory.velocities([self.last])[0]
        clock = self.trajectory.clock
        elapsed = clock[shot.frame] - clock[self.last] if abs(shot.frame - self.last) <= PATIENCE else 0.0
        moved = from_twist(-elapsed * shot.velocity) @ pose
        yield moved, Reach.MEDIUM
        yield moved, Reach.FAR
        yield pose, Reach.FAR
        if (recognised := self.features.pose(self.references[0], shot.frame)) is not None:
            if self.bootstrap is not None:  # no depth yet, so only the turn means anything
                recognised = turned_at(recognised, pose)
            yield recognised, Reach.FAR

    def _locate(self, shot: Shot, image: NDArray[np.uint8]) -> Fit:
        hint = (
            self.bootstrap.views[-1].matches.position if self.bootstrap is not None and self.bootstrap.views else None
        )
        fits, stride = [], self.tracker.stride if self.bootstrap is None else 1
        for pose, reach in self._guesses(shot):
            fits.append(self.tracker.locate(self.references, replace(shot, pose=pose), reach, stride, hint))
            if fits[-1].good:
                break
        best = max(fits, key=lambda fit: fit.support)
        if best.usable and not best.good and is_cut(self.zoom[self.last], image):  # two rooms may have the same floor
            return best._replace(support=0.0, share=0.0)
        return best

    def _wants_keyframe(self, shot: Shot, fit: Fit) -> bool:
        self.best_support = max(self.best_support, fit.support)
        flow = self.keyframe_flow * (1 if self.bootstrap is None else BOOTSTRAP_PATIENCE)
        expiring = fit.flow > flow or fit.overlap < MIN_OVERLAP or fit.support < FADED * self.best_support
        if self._rare_depth(shot.frame, fit):
            return True
        if self.bootstrap is None:
            return expiring
        with self.stopwatch("initialisation"):
            solved = self.bootstrap.add(shot, fit) or (expiring and self.bootstrap.conclude(ended=False))
        if solved:
            self._anchor_views(self.bootstrap)
        return solved or expiring

    def _rare_depth(self, frame: int, fit: Fit) -> bool:
        """Return whether a frame is worth keeping for its depth, as a sensor may be slower than the camera."""
        if frame not in self.depths or frame - 1 in self.depths or Measured.of(self.depths[frame], sensor=True) is None:
            return False
        return fit.flow > EARLY * self.keyframe_flow or self.graph.sensor_gain(self.references[0].segment) is None

    def _create(self, shot: Shot, image: NDArray[np.uint8], segment: int, previous: Keyframe | None) -> Keyframe:
        with self.stopwatch("field"):
            keyframe = self.frontend.create(shot, image, segment, previous)
        device = keyframe.disparity.device
        if shot.frame in self.depths:
            keyframe.measured = Measured.of(self.depths[shot.frame].to(device), sensor=True)
        elif self.depth_network is not None and not self.depths:
            with self.stopwatch("depth network"):
                keyframe.measured = Measured.of(self.depth_network(image).to(device), sensor=False)
        return keyframe

    def _anchor_views(self, bootstrap: Bootstrap) -> None:
        for view in bootstrap.views:
            self.anchors[view.shot.frame] = Anchor.of(bootstrap.anchor, view.shot.pose)

    def _add_keyframe(self, shot: Shot, image: NDArray[np.uint8]) -> None:
        reference = self.references[0]
        shot.velocity = self.trajectory.velocities([shot.frame])[0]
        self._extend(self._create(shot, image, reference.segment, reference), reference)

    def _extend(self, keyframe: Keyframe, reference: Keyframe) -> None:
        self.anchors[keyframe.frame] = Anchor.of(keyframe, keyframe.pose)
        with self.stopwatch("local adjustment"):
            self.frontend.connect(keyframe, reference)
        with self.stopwatch("loops"):
            bent = self.config.tracking.loops and self.loops.close(keyframe)
        if self.backend.due(bent=bent):
            with self.stopwatch("global adjustment"):
                self.backend.solve()
        self._follow(keyframe)
        shelf.release()

    def _follow(self, keyframe: Keyframe) -> None:
        self.references, self.best_support, self.bootstrap = [keyframe], 0.0, None
        # A network's depth is too rough to start from: its first keyframes would be solved into its errors.
        if keyframe.measured is not None and keyframe.measured.sensor and keyframe.segment not in self.graph.solid:
            keyframe.adopt(keyframe.measured)
            self.graph.solid.add(keyframe.segment)
        if keyframe.segment in self.graph.solid:
            # The second reference is the best-founded view of this place, which outlasts a passing mover.
            self.references += self.linker.nearby(keyframe, list(keyframe.edges))[:1]
        else:
            self.bootstrap = Bootstrap(self.graph, keyframe, self.calibration, self.consensus, self.zoom)

    def _restart(self, shot: Shot, image: NDArray[np.uint8]) -> None:
        """Relocalise a lost frame, or else start a new segment with it where the last one ended."""
        if not has_detail(image) or float(residuals.say(self.frontend.texture(shot)).mean()) < MIN_TEXTURE:
            return
        if self.last in self.anchors:
            shot.pose = self.anchors[self.last].pose
        shot.velocity = torch.zeros_like(shot.velocity)
        self._end_segment(replaced=True)
        previous = self.references[0] if self.references else None
        keyframe = self._create(shot, image, next(self.segment_ids), previous)
        self.last = shot.frame
        with self.stopwatch("loops"):
            sighting = self.loops.relocalise(keyframe, previous) if self.config.tracking.loops else None
        if sighting is None:
            self.anchors[shot.frame] = Anchor.of(keyframe, keyframe.pose)
            self._follow(keyframe)
        else:
            keyframe.segment, keyframe.pose = sighting[0].segment, sighting[1].pose
            self._extend(keyframe, sighting[0])

    def _end_segment(self, *, replaced: bool = False) -> None:
        """Stop waiting for parallax. A false start is forgotten; if there was a little, the views become keyframes."""
        self.zoom.rest()
        bootstrap, self.bootstrap = self.bootstrap, None
        if bootstrap is None:
            return
        anchor = bootstrap.anchor
        brief = not anchor.edges and sum(a.keyframe is anchor for a in self.anchors.values()) < MIN_SEGMENT_FRAMES
        if brief and anchor not in self.kept and (replaced or len(self.graph.keyframes) > 1):
            self._retract([anchor])
            return
        with self.stopwatch("initialisation"):
            solved = bootstrap.conclude()
        if solved:
            self._anchor_views(bootstrap)
            for view in bootstrap.views:
                self._add_keyframe(
                    replace(view.shot, pose=self.anchors[view.shot.frame].pose), self.zoom[view.shot.frame]
                )

    def _retract(self, keyframes: list[Keyframe]) -> None:
        """Take back keyframes and the poses that rest on them, and with the last ones all that was learnt."""
        self.frontend.remove(keyframes)
        self.trajectory.forget(keyframes)
        self.references, self.consensus.memory = [], None
        self.last = max(self.anchors, default=-1)
        if not self.graph.keyframes:
            self.graph.camera, self.graph.sigma = self.calibration.reset(), START_SIGMA
            self.backend.reset()
