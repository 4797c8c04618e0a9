"""Dense depth for solved keyframes."""

from quorum.depth.dense import densify

__all__ = ["densify"]
