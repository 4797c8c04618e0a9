"""Notice when a segment has taken a mover for the world, which no short look at its start can rule out."""

import math

from quorum.geometry.pose import inverse
from quorum.slam import residuals
from quorum.slam.consensus import caution
from quorum.slam.graph import Batch, Graph, Keyframe, concatenate
from quorum.slam.hypotheses import Star
import os
VIEWS = 3
DISSENT = 0.3  # the share of matched cells that must be judged moving before a rival is looked for
# Evidence against a segment is the running sum of log(rivalry / FAIR), never below zero.
FAIR = 1.3  # over a few views, a blend of a mover's motion and the world's can beat the truth by this much
ALARM, ALARM_PER_KEYFRAME, MAX_ALARM = 0.5, 0.02, 2.0
ESTABLISHED = 25  # keyframes before the trouble began, from which a segment's start is taken to be sound
LEAD = 3  # keyframes by which trouble may precede its first sign


class Audit:
    """Keeps the evidence against the segment that is being tracked."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.evidence, self.troubled = 0.0, 0

    def misled(self, keyframe: Keyframe) -> list[Keyframe]:
        """Examine a new keyframe, and return the keyframes to take back, if any."""
        self.evidence = max(self.evidence + min(math.log(rivalry(self.graph, keyframe) / FAIR + 1e-9), 1), 0)
        self.troubled = self.troubled + 1 if self.evidence else 0
        members = self.graph.segment(keyframe.segment)
        if self.evidence < min(ALARM + ALARM_PER_KEYFRAME * len(members), MAX_ALARM):
            return []
        sound = len(members) - self.troubled - LEAD
        self.evidence, self.troubled = 0.0, 0
        return members[sound:] if sound >= ESTABLISHED else members


def rivalry(graph: Graph, keyframe: Keyframe) -> float:
    """Return how many times better than the present geometry the best rival explains a keyframe's matches."""
    baseline = {k: float((k.pose @ inverse(keyframe.pose))[:3, 3].norm()) for k in list(keyframe.edges)[:VIEWS]}
    views = sorted(baseline, key=baseline.__getitem__)
    matches = concatenate(keyframe.edges[view] for view in views)
    trust = caution(keyframe.movability, keyframe.stability.shape)
    heard = trust * residuals.say(matches.confidence[-1])
    if (heard * (keyframe.stability < 0.5)).sum() <= DISSENT * heard.sum():
        return 1.0
    batch = Batch.of([(keyframe, view) for view in views], graph.camera)
    turns = batch.state.poses @ inverse(keyframe.pose)
    turns[:, :3, 3] = 0
    star = Star(matches, turns, trust, graph.camera, lambda problem: problem)
    r = max(rival.score for rival in star.rivals()) / (star.score(batch.state)[1] + 1e-9)
    if os.environ.get("A"): print("audit",keyframe.frame,round(r,2))
    return r
