"""Initialisation: wait for parallax, let rival explanations of it compete, and accept only a clear winner."""

import math
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from quorum import ba
from quorum.geometry.pose import inverse
from quorum.matching import Matches
from quorum.slam import residuals
from quorum.slam.adjustment import store_depth
from quorum.slam.calibration import Calibration
from quorum.slam.consensus import Consensus
from quorum.slam.graph import Graph, Keyframe, Shot, concatenate
from quorum.slam.hypotheses import Hypothesis, Star, median_distance
from quorum.slam.scaling import Depth, measure_scaling
from quorum.slam.tracker import Fit
from quorum.slam.zoom import DOUBT, EVIDENT, MAX_MISFIT, QUIET, TRIES, Zoom

MIN_VIEWS, VIEWS = 4, 6
# Parallax is the median flow, in cells, that rotation cannot explain.
WANTED_PARALLAX = 1.0  # waited for while the anchor stays in view
SURE_PARALLAX = 0.3  # real, whatever the noise
MIN_PARALLAX, MIN_SIGNAL = 0.04, 3.0  # real, if it is also this many times what depth leaves unexplained
RETRY = 1.3  # growth of the parallax between attempts
MIN_AGREEING = 0.4
RIVAL_COSINE, RIVAL_SCORE = math.cos(math.radians(20)), 0.97
DETAIL, MIN_DETAIL = 2.0, 0.01  # grey levels at a quarter of the size, and the share of the image that needs them


def has_detail(image: NDArray[np.uint8]) -> bool:
    """Return whether an image shows more than shading and noise, which move with the camera and pass for texture."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    small = cv2.resize(grey, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    return bool((cv2.absdiff(small, cv2.blur(small, (5, 5)))[2:-2, 2:-2] > DETAIL).mean() > MIN_DETAIL)


class View(NamedTuple):
    """A frame after the anchor, and the anchor's matches in it."""

    shot: Shot
    matches: Matches
    parallax: float


class Bootstrap:
    """Follows the cells of one anchor keyframe through the frames after it."""

    def __init__(
        self, graph: Graph, anchor: Keyframe, calibration: Calibration, consensus: Consensus, zoom: Zoom
    ) -> None:
        self.graph, self.anchor, self.calibration, self.consensus = graph, anchor, calibration, consensus
        self.views: list[View] = []
        self.needed = WANTED_PARALLAX
        self.zoom, self.retaken = zoom, list[int]()  # the latest frames that had those before them tracked again

    def add(self, shot: Shot, fit: Fit) -> bool:
        """Take a frame fitted by rotation alone. On success the anchor has depth, and the views have poses."""
        weight = self.anchor.weight * residuals.say(fit.matches.confidence[0])
        parallax = median_distance(fit.matches, fit.predicted, weight)
        self.views.append(View(shot, fit.matches, parallax))
        if len(self.views) > VIEWS:  # drop the view whose neighbours are closest in time
            frames = np.array([self.anchor.frame, *(view.shot.frame for view in self.views)])
            del self.views[int(np.argmin(abs(frames[2:] - frames[:-2])))]
        if len(self.views) < MIN_VIEWS or parallax < self.needed or self.zoom.pending:
            return False
        self.needed = RETRY * parallax
        return self._attempt(last_chance=False, ended=False)

    def conclude(self, *, ended: bool = True) -> bool:
        """Make the best of the views so far, as no more will come. Without parallax, only find the movers.

        Unless the segment has `ended`, a zoom may send the frames back to be tracked again.
        """
        if not self.views or (self.zoom.pending and not ended):
            return False
        if max(view.parallax for view in self.views) > MIN_PARALLAX and self._attempt(last_chance=True, ended=ended):
            return True
        if self.views:
            star = self._star(self.views)
            self._judge(star, star.flat)
        return False

    def _star(self, views: list[View]) -> Star:
        anchor, matches = self.anchor, concatenate(view.matches for view in views)
        poses = torch.stack([anchor.pose, *(view.shot.pose for view in views)]) @ inverse(anchor.pose)
        return Star(matches, poses, anchor.weight, self.graph.camera, None if self.graph.solid else self.calibration)

    def _attempt(self, *, last_chance: bool, ended: bool) -> bool:
        views = sorted(self.views, key=lambda view: view.parallax)
        star = self._star(views)
        rivals = [rival for rival in star.rivals() if self.calibration.plausible(rival.solution.state)]
        if not rivals:
            return False
        best = max(rivals, key=lambda rival: rival.score)
        if self.zoom.enabled and self._zoomed(views, star, best, ended=ended):
            return False
        # The median guards against a still camera and one mover, which look like travel past a distant background.
        parallax, noise = star.parallax(best)
        real = parallax > SURE_PARALLAX or parallax > max(MIN_PARALLAX, MIN_SIGNAL * noise)
        contested = any(
            r.score > RIVAL_SCORE * best.score and r.direction @ best.direction < RIVAL_COSINE for r in rivals
        )
        clear = not contested and best.agreeing.sum() > MIN_AGREEING * (star.trust * star.say[-1]).sum()
        if not (real and (last_chance or (clear and parallax > SURE_PARALLAX))):
            return False

        anchor, state, level = self.anchor, best.solution.state, self.anchor.level
        store_depth([anchor], state.disparity, best.solution.linearisation.curvature)
        self._judge(star, state)
        factor = anchor.level / level  # the segment keeps the scale that it was started with
        anchor.rescale(factor)
        for view, pose in zip(views, state.rescaled(factor).poses[1:], strict=True):
            view.shot.pose = pose @ anchor.pose
        self.graph.camera = self.graph.camera.with_intrinsics(state.intrinsics)
        self.graph.solid.add(anchor.segment)
        return True

    def _zoomed(self, views: list[View], star: Star, best: Hypothesis, *, ended: bool) -> bool:
        """Return whether what looks like travel is a zoom, wholly or in part, and if so have it followed."""
        zoom, state, sigma, newest = self.zoom, best.solution.state, self.graph.sigma, self.views[-1].shot.frame
        again = bool(zoom.suspects) and self.retaken.count(newest) < TRIES and not ended
        last, turned, axis = views[-1].matches, star.reproject(star.flat)[-1:], star.flat.poses[-1:, :3, 2]
        alone = measure_scaling(last, turned, best.agreeing, axis, star.camera, sigma)
        if alone is not None and alone.misfit < MAX_MISFIT:  # depth explains nothing that scaling does not
            if not (again and abs(alone.zooms[0]) > EVIDENT):
                return True
            zoom.start()
        else:
            predicted, camera = star.reproject(state), star.camera.with_intrinsics(state.intrinsics)
            translation, ones = state.poses[1:, :3, 3, None, None], torch.ones_like(best.agreeing)
            depth = Depth(translation.expand(predicted.shape), 0 * ones, ones)
            both = measure_scaling(
                star.matches, predicted, best.agreeing, state.poses[1:, :3, 2], camera, sigma, depth=depth
            )
            least = QUIET if zoom.levels else EVIDENT
            if not again or both is None or abs(both.zooms[-1]) - DOUBT * both.deviation < least:
                zoom.unproven = None if both is not None and zoom.conclusive(both) else self.anchor.segment
                return False
            zoom.adjust([self.anchor.frame, *(view.shot.frame for view in views)], [0, *both.zooms])
        self.retaken = [*self.retaken[-TRIES:], newest]
        self.views, self.needed = [], WANTED_PARALLAX
        return True

    def _judge(self, star: Star, state: ba.State) -> None:
        self.consensus.judge(
            self.anchor, *self.consensus.geometric(star.matches, star.reproject(state), star.trust.expand_as(star.say))
        )
