"""Dense correspondences between two frames, given a guess."""

from quorum.matching.droid import DroidMatcher
from quorum.matching.droid_network import DroidNetwork
from quorum.matching.patches import PatchMatcher
from quorum.matching.protocol import CELL, Adviser, DepthAdvice, Matcher, Matches, Reach, SparseMatcher

__all__ = [
    "CELL",
    "Adviser",
    "DepthAdvice",
    "DroidMatcher",
    "DroidNetwork",
    "Matcher",
    "Matches",
    "PatchMatcher",
    "Reach",
    "SparseMatcher",
]
