"""Tell a place that is seen again from its twin, such as the same bookcase in another room."""

import math
from collections import deque
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from quorum.geometry.camera import pixel_grid
from quorum.geometry.pose import inverse, transform
from quorum.slam import residuals
from quorum.slam.graph import Graph, Keyframe
from quorum.slam.tracker import Fit

# The most that tracking drifts, at once and per edge of the way back: in radians, and as a share of the depth.
TURN_DRIFT, SHIFT_DRIFT = (0.1, 0.02), (0.2, 0.05)
UNMISTAKABLE = 0.7  # the share of what two views have in common that must agree to overrule that
WHOLE = 0.4  # or, between segments, the share of all the older view
APART = 0.35  # of the depth, between two things that are not one piece of furniture
REMEMBERED = 16
CUT = 0.5  # the Bhattacharyya distance between two frames' colours that shaking and passers-by seldom reach


def hops(start: Keyframe, end: Keyframe) -> float:
    """Return the fewest edges between two keyframes."""
    reached, front, count = {start}, {start}, 0
    while front and end not in front:
        front = {target for source in front for target in source.edges} - reached
        reached, count = reached | front, count + 1
    return count if front else math.inf


def within_drift(pose: Tensor, expected: Tensor, level: float, edges: float) -> bool:
    """Return whether tracking could have strayed from one T_camera_world to another over this many edges."""
    correction = pose @ inverse(expected)
    turn = float(((correction[:3, :3].trace() - 1) / 2).clamp(-1, 1).acos())
    shift = float(correction[:3, 3].norm()) * level
    return turn < TURN_DRIFT[0] + TURN_DRIFT[1] * edges and shift < SHIFT_DRIFT[0] + SHIFT_DRIFT[1] * edges


def plain(fit: Fit) -> bool:
    """Return whether more agrees than one thing in the view could account for."""
    return fit.share * fit.overlap > WHOLE or (fit.share > UNMISTAKABLE and fit.overlap > WHOLE)


def is_cut(before: NDArray[np.uint8], after: NDArray[np.uint8]) -> bool:
    """Return whether two frames have colours so unlike that a partial match between them is no continuation."""
    first, second = (cv2.calcHist([image], [0, 1, 2], None, [16] * 3, [0, 256] * 3) for image in (before, after))
    return cv2.compareHist(first, second, cv2.HISTCMP_BHATTACHARYYA) > CUT


class Clue(NamedTuple):
    """Something that a keyframe has in common with one of another segment."""

    keyframe: Keyframe
    older: Keyframe
    S_there_here: Tensor  # between the segments, if it is the same thing
    centre: Tensor  # of the thing, in the older segment


class Clues:
    """Nothing says how far apart two segments are, so joining them takes two things that tell the same story."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.latest = graph, deque[Clue](maxlen=REMEMBERED)

    def confirm(self, keyframe: Keyframe, older: Keyframe, fit: Fit, S_there_here: Tensor) -> bool:
        """Note a sighting, and return whether an earlier one of something else bears it out."""
        clue = Clue(keyframe, older, S_there_here, self._centre(older, fit))
        self.latest.append(clue)
        return any(_bears_out(other, clue, fit.pose) for other in self.latest)

    def _centre(self, older: Keyframe, fit: Fit) -> Tensor:
        camera, error = self.graph.camera, fit.matches.squared_error(fit.predicted)
        agreeing = residuals.agreement(error, self.graph.sigma) * residuals.say(fit.matches.confidence)
        weight = (agreeing[0] * older.certainty * older.stability).cpu()[..., None]
        depth = 1 / older.disparity.cpu().clamp(min=older.level / 4)[..., None]
        points = camera.unproject(pixel_grid(camera.height, camera.width)) * depth
        return transform(inverse(older.pose), ((points * weight).sum((0, 1)) / weight.sum()).double()[None])[0]


def _bears_out(other: Clue, clue: Clue, pose: Tensor) -> bool:
    level = clue.older.level
    if other.older.segment != clue.older.segment or (other.centre - clue.centre).norm() * level < APART:
        return False
    expected = clue.keyframe.pose @ inverse(other.S_there_here)
    expected[:3] /= expected[0, :3].norm().item()
    edges = hops(clue.keyframe, other.keyframe) + hops(clue.older, other.older)
    return edges < math.inf and within_drift(pose, expected, level, edges)
