"""Follow a zooming lens: choose each frame's factor, and ask for the frames that had a wrong one again."""

import math
from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from quorum.slam.graph import Graph, Keyframe
from quorum.slam.leaps import Leaps
from quorum.slam.scaling import Scaling, scaling_of
from quorum.slam.spool import Spool
from quorum.slam.tracker import Fit

# A level is the log of a factor.
MAX_FACTOR = 3.3  # beyond this, too few cells are left
LIMIT = math.log(MAX_FACTOR)
MEMORY = 60  # frames that can be tracked again

# A lens at rest
EVERY, JOLT = 7, 1.0  # it is checked every few frames, before a keyframe, and if a frame is this many cells off
QUIET, EVIDENT = 0.004, 0.025  # noise, and more than a lens breathes when it focuses
DOUBT, CLEAR = 1.6, 5.0  # deviations that count for nothing, and that need no further evidence
HASTE = 1.3  # cells a frame at which blur and the shutter mislead a measurement by as much again as its deviation
CARRIED = 0.7  # of the evidence, to the next keyframe; the second reference shows some of it again
SURE, PROVING_FLOW = 0.008, 2.0  # a deviation, and cells from the keyframe, at which no zoom speaks for the map

# A moving lens
UNSTEADY = 0.004  # how far a level may be from a steady zoom's
NEGLIGIBLE, LINEAR, TRIES = 0.0005, 0.015, 3  # a correction not worth making, and one that needs no second look
MAX_MISFIT, PARALLAX_MISFIT = 0.1, 0.5  # of the cells: if only zoom is seen, and if travel has taken over
WAITED, REST_FRAMES = 0.08, (12, 30)  # it rests once it has stood for as long as this level took, within bounds
SLOWED = 0.25  # of its speed, which counts as standing
FALSE_ALARM = 0.06  # nobody zooms by less, and a wrong factor that stayed would bend all the rest of the path
HOME = 0.01  # a lens that rests this near to where it began has returned there

# A change of lens
COLLAPSE = 0.5  # of the last frame's support
MIN_LEAP, LEAP_ERROR = math.log(1.15), 0.3  # and the share of it that may prove wrong
INSTANT = 3  # frames


class Zoom:
    """The spool's frames as the one camera sees them. Unless `enabled`, the lens is known to stand still.

    Each frame comes with `last`, the tracked frame that it follows, which is a later one when tracking runs backwards.
    """

    def __init__(self, graph: Graph, spool: Spool, keyframe_flow: float, *, enabled: bool) -> None:
        self.graph, self.spool, self.leaps, self.enabled = graph, spool, Leaps(spool), enabled
        self.keyframe_flow, self.checked = keyframe_flow, 0
        self.levels: deque[float] = deque(maxlen=MEMORY)  # of the latest frames, while the lens moves
        self.suspects: deque[tuple[int, int]] = deque(maxlen=MEMORY)  # frames since a quiet one, each with its last
        self.pending: deque[tuple[int, int]] = deque()  # likewise, to be tracked again
        self.tries: dict[int, int] = {}  # of the frames whose factor has been chosen: how often it may still change
        self.reference, self.support, self.flow = -1, 0.0, 0.0  # the last frame's keyframe, and its fit to that
        self.began = 0.0  # the level from which the lens set out
        self.nearness = self.pace = math.nan  # how much nearer than that keyframe it seemed, as a level, and the change
        self.excess = self.carried = np.zeros(2)  # evidence for zooming in and out: in all, and from earlier keyframes
        self.leap = 0.0  # while one is on trial
        self.dead_end: int | None = None  # the frame after which the lens went too far, so that a segment must end
        # A zoom during initialisation bends the depth, and then goes unseen until the motion changes.
        self.unproven: int | None = None  # the segment to which that may have happened
        self.spoilt: int | None = None  # such a segment in which a zoom has since shown

    def __getitem__(self, frame: int) -> NDArray[np.uint8]:
        return self.graph.zooms.undone(frame, self.spool[frame])

    def expect(self, frame: int, last: int, image: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Return a frame's image at the factor that has been chosen for it, or else at the likeliest."""
        if frame not in self.tries:
            self._choose(frame, last, self._level(last) + self._rate() * (abs(frame - last) == 1))
        return self.graph.zooms.undone(frame, image)

    def revises(self, frame: int, last: int, references: Sequence[Keyframe], fit: Fit) -> bool:
        """Examine a frame's fit, and return whether it is void because `retakes` has the frame again."""
        if not self.enabled:
            return False
        if references[0].frame != self.reference:  # an old keyframe has absorbed none of the zoom
            self.reference, self.carried = references[0].frame, CARRIED * self.excess * (references[0].frame == last)
            self.excess, self.nearness = self.carried, 0.0 if self.reference == last else math.nan
            self.suspects.clear()
        if self.leap:
            return self._judge_leap(frame, last, references, fit)
        nearness = float((fit.predicted[0, 2, ::4, ::4] / fit.disparity[0, ::4, ::4]).median().log())
        lunge = abs(nearness - self.nearness - self.pace) > MIN_LEAP  # the tracker has taken the leap for travel
        if frame not in self.tries and (lunge or fit.support < COLLAPSE * self.support) and self._try_leap(frame, last):
            return True
        if not fit.usable:
            return False
        if (self._correct if self.levels else self._watch)(frame, last, references, fit):
            return True
        self.support, self.nearness, self.pace = fit.support, nearness, nearness - self.nearness
        return False

    def retakes(self) -> Iterator[tuple[int, int]]:
        """Yield the frames to track again, each with its last, until all have their factors."""
        while self.pending:
            yield self.pending.popleft()
        self.tries.clear()

    def start(self) -> None:
        """Have the frames since the last quiet one tracked again, following the lens."""
        self.began = self._level(self.suspects[0][1])
        self.levels = deque([self.began], MEMORY)
        self.pending.extendleft(reversed(self.suspects))
        self.suspects.clear()

    def adjust(self, frames: Sequence[int], changes: Sequence[float]) -> None:
        """Start as above, but with the levels changed as those of a few `frames` are known to need."""
        known = np.array(sorted(zip(frames, changes, strict=True))).T
        for frame, _ in self.suspects:
            level = self._level(frame) + np.interp(frame, *known)
            self.graph.zooms.set(frame, math.exp(np.clip(level, -LIMIT, LIMIT)))
            self.tries[frame] = 0
        self.start()

    def rest(self) -> None:
        """Stop following the lens."""
        for frames in (self.levels, self.suspects, self.pending):
            frames.clear()
        self.excess = self.carried = np.zeros(2)

    def conclusive(self, scaling: Scaling) -> bool:
        """Return whether a zoom would have shown. One that keeps step with travel along the axis may not."""
        return scaling.deviation < SURE and (self.spoilt is None or scaling.travel < EVIDENT)

    def _watch(self, frame: int, last: int, references: Sequence[Keyframe], fit: Fit) -> bool:
        """Gather evidence that a lens at rest has begun to move. Before there is depth, initialisation looks for it."""
        self.suspects.append((frame, last))
        speed = abs(fit.flow - self.flow * (references[0].frame != last))
        self.flow = fit.flow
        every = EVERY if self.unproven is None else EVERY // 3
        due = abs(frame - self.checked) >= every or fit.flow > self.keyframe_flow or fit.shift > JOLT
        if not due or references[0].segment not in self.graph.solid:
            return False
        self.checked = frame
        if (scaling := self._measure(frame, references, fit)) is None:
            return False
        zoom, deviation = float(scaling.zooms[0]), scaling.deviation * math.hypot(1, speed / HASTE)
        before, self.excess = self.excess, (self.carried + np.array([zoom, -zoom]) - DOUBT * deviation).clip(0)
        if self.excess.max() > EVIDENT / 2:  # a mover can do this to one frame, so the next is asked too
            self.checked = -EVERY
        if abs(zoom) < max(QUIET, deviation) and self.conclusive(scaling) and fit.flow > PROVING_FLOW:
            self.unproven = None
        if abs(zoom) < QUIET:
            self.suspects.clear()
            return False
        gathered = np.minimum(2 * before, self.excess)[int(zoom < 0)] > EVIDENT and abs(zoom) > DOUBT * deviation
        moving = bool(gathered) or abs(zoom) > max(EVIDENT, CLEAR * deviation)
        # A segment that was begun because of a zoom gets no benefit of the doubt.
        if self.unproven is not None and (moving or (self.spoilt is not None and abs(zoom) > EVIDENT)):
            self.spoilt = self.unproven
        if moving:
            self.start()
        return moving

    def _correct(self, frame: int, last: int, references: Sequence[Keyframe], fit: Fit) -> bool:
        """Bring a moving lens's level nearer to what the frame shows, and notice when the lens has come to rest."""
        level, tries = self._level(frame), self.tries.get(frame, TRIES)
        scaling = self._measure(frame, references, fit) if tries else None
        if scaling is not None and (references[0].segment in self.graph.solid or scaling.misfit < PARALLAX_MISFIT):
            zoom, deviation = float(scaling.zooms[0]), scaling.deviation
            spread = UNSTEADY + abs(self._rate()) / 2 + max(abs(zoom) - DOUBT * deviation, 0)
            change = zoom * spread**2 / (spread**2 + deviation**2)
            if abs(change) > NEGLIGIBLE:
                return self._retake(frame, last, level + change, (tries - 1) * (abs(change) > LINEAR))
        self.levels.append(level)
        self.suspects.append((frame, last))
        if self.pending or (resting := self._resting()) is None:
            return False
        self.rest()
        resting = self.began if abs(resting - self.began) < FALSE_ALARM else resting
        return self._retake(frame, last, resting * (abs(resting) > HOME), 0)

    def _resting(self) -> float | None:
        """Return the level at which the lens has come to rest, if it has."""
        speed = (max(self.levels) - min(self.levels)) / len(self.levels) + 1e-9
        half = round(min(max(WAITED / speed, REST_FRAMES[0]), REST_FRAMES[1]) / 2)
        if len(self.levels) < 2 * half:
            return None
        latest = np.reshape(list(self.levels)[-2 * half :], (2, half))
        steady = np.ptp(latest) < EVIDENT and np.ptp(latest.mean(1)) < max(QUIET / 2, SLOWED * speed * half)
        return float(np.median(latest[1])) if steady else None

    def _rate(self) -> float:
        """Return the change of level per frame. One step makes no rate, and a slow one shows only over many frames."""
        if len(self.levels) < 4:
            return 0.0
        steps = np.diff(self.levels)[-REST_FRAMES[1] :]
        lately, steady = float(np.median(steps[-5:])), float(steps.mean())
        return steady if abs(lately - steady) < UNSTEADY / 2 else lately

    def _try_leap(self, frame: int, last: int) -> bool:
        if abs(frame - last) > INSTANT and abs(frame - last) % INSTANT:
            return False
        leap = self.leaps.between(last, frame)
        if abs(leap) < MIN_LEAP or (abs(self._level(last) + leap) > LIMIT and abs(frame - last) > INSTANT):
            return False
        self._retake(frame, last, self._level(last) + leap, TRIES)
        self.leap = 0.0 if last == self.dead_end else leap
        return True

    def _judge_leap(self, frame: int, last: int, references: Sequence[Keyframe], fit: Fit) -> bool:
        """Keep a leap that leaves little to explain. Where depth cannot tell, an instant is too short for travel."""
        leap, self.leap = self.leap, 0.0
        if fit.usable and (scaling := self._measure(frame, references, fit)) is not None:
            instant = abs(frame - last) <= INSTANT and not abs(self.pace) > MIN_LEAP / 3
            doubt = DOUBT * scaling.deviation * (-1 if instant else 1)
            fitting = references[0].segment in self.graph.solid or scaling.misfit < MAX_MISFIT
            if fitting and abs(scaling.zooms[0]) + doubt < LEAP_ERROR * abs(leap):
                self.began = self._level(last)
                self.levels, self.support = deque([self._level(frame)], MEMORY), fit.support
                return self._correct(frame, last, references, fit)
        return self._retake(frame, last, self._level(last), 0)

    def _level(self, frame: int) -> float:
        return math.log(self.graph.zooms.of(frame))

    def _measure(self, frame: int, references: Sequence[Keyframe], fit: Fit) -> Scaling | None:
        so_far = abs(self._level(frame) - self._level(references[0].frame))
        return scaling_of(fit, references, self.graph, max(so_far, 2 * EVIDENT))

    def _choose(self, frame: int, last: int, level: float) -> None:
        if abs(level) > LIMIT:
            self.dead_end = last
            self.rest()
        self.graph.zooms.set(frame, 1.0 if last == self.dead_end else math.exp(level))

    def _retake(self, frame: int, last: int, level: float, tries: int) -> bool:
        self._choose(frame, last, level)
        self.tries[frame] = tries
        self.pending.appendleft((frame, last))
        return True
