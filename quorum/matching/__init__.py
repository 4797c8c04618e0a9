"""Dense correspondences between two frames, given a guess."""

from quorum.matching.patches import PatchMatcher
from quorum.matching.protocol import CELL, Matcher, Matches, Reach

__all__ = ["CELL", "Matcher", "Matches", "PatchMatcher", "Reach"]
