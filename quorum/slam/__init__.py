"""Keyframes, the factor graph, and the front and back ends that keep it solved."""

from quorum.slam.graph import Keyframe
from quorum.slam.semantics import Semantics
from quorum.slam.system import Slam

__all__ = ["Keyframe", "Semantics", "Slam"]
