"""Which way is up, and how long a metre is."""

from quorum.mapping import Map
from quorum.mapping.frame import Scale
from quorum.metric.upright import find_upright

__all__ = ["estimate_scale", "find_upright"]


def estimate_scale(world: Map) -> tuple[float, Scale]:
    """TO BE WRITTEN. Metres per unit of an upright map."""
    return 1.0, Scale()
