"""Which way is up, and how long a metre is."""

from quorum.metric.misfits import without_misfits
from quorum.metric.scale import estimate_scale
from quorum.metric.upright import find_upright

__all__ = ["estimate_scale", "find_upright", "without_misfits"]
