"""Notice when a segment has taken a mover for the world, near for far, or a zoom for travel."""

import math

from quorum.geometry.pose import inverse
from quorum.slam.calibration import Calibration
from quorum.slam.consensus import caution
from quorum.slam.graph import Batch, Graph, Keyframe, concatenate
from quorum.slam.hypotheses import Star
from quorum.slam.zoom import Zoom

VIEWS = 3
CLEAN = 0.6  # the share of its matches that a keyframe must explain closely to be to its segment's credit
DISSENT = 0.3  # the share of matches judged moving from which rivals are always heard
PROBATION = 10  # keyframes during which rivals are heard whenever the fit is not clean
ESTABLISHED = 5  # clean keyframes from which a segment's start is taken to be sound
# Evidence against a segment is the running sum of log(rival's score / own score / FAIR), never below zero.
FAIR = 1.3  # over a few views, a blend of a mover's motion and the world's can beat the truth by this much
MAX_STEP = 0.45
ALARM, ALARM_PER_CLEAN, MAX_ALARM = 0.5, 0.25, 2.5
LEAD = 2  # keyframes by which trouble may precede its first sign


class Audit:
    """Keeps the evidence for and against the segment that is being tracked."""

    def __init__(self, graph: Graph, calibration: Calibration, zoom: Zoom) -> None:
        self.graph, self.calibration, self.zoom = graph, calibration, zoom
        self.evidence, self.troubled = 0.0, 0
        self.segment = -1
        self.clean: set[int] = set()  # frames

    def misled(self, keyframe: Keyframe) -> list[Keyframe]:
        """Examine a new keyframe, and return the keyframes to take back, if any."""
        if keyframe.segment != self.segment:
            self.segment, self.evidence, self.troubled = keyframe.segment, 0.0, 0
        members = self.graph.segment(keyframe.segment)
        if len(members) > PROBATION:
            self.zoom.unproven = None
        elif self.zoom.spoilt == keyframe.segment:
            return members
        credit = sum(member.frame in self.clean for member in members)
        rivalry = self._rivalry(keyframe, probation=credit < ESTABLISHED and len(members) <= PROBATION)
        self.evidence = max(self.evidence + min(math.log(rivalry / FAIR + 1e-9), MAX_STEP), 0)
        self.troubled = self.troubled + 1 if self.evidence else 0
        if self.evidence < min(ALARM + ALARM_PER_CLEAN * credit, MAX_ALARM):
            return []
        sound = len(members) - self.troubled - LEAD
        self.evidence, self.troubled = 0.0, 0
        return members[sound:] if credit >= ESTABLISHED and sound > 1 else members

    def _rivalry(self, keyframe: Keyframe, *, probation: bool) -> float:
        """Return how many times better than the present geometry the best rival explains a keyframe's matches."""
        graph = self.graph
        baseline = {k: float((k.pose @ inverse(keyframe.pose))[:3, 3].norm()) for k in list(keyframe.edges)[:VIEWS]}
        if len(baseline) < 2:
            return 1.0
        views = sorted(baseline, key=baseline.__getitem__)
        matches = concatenate(keyframe.edges[view] for view in views)
        state = Batch.of([(keyframe, view) for view in views], graph.camera).state
        turns = state.poses @ inverse(keyframe.pose)
        turns[:, :3, 3] = 0
        # Earlier verdicts are what is in question, so only the kind of each thing counts.
        trust = caution(keyframe.movability, keyframe.stability.shape)
        star = Star(matches, turns, trust, graph.camera, self.calibration if probation else None)
        (agreeing, score), heard = star.score(state), trust * star.say[-1]
        if agreeing.sum() > CLEAN * heard.sum():
            self.clean.add(keyframe.frame)
            return 1.0
        if not probation and (heard * (keyframe.stability < 0.5)).sum() <= DISSENT * heard.sum():
            return 1.0
        return max(rival.score for rival in star.rivals()) / (score + 1e-9)
