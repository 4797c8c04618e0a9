"""Dense depth for solved keyframes."""

from quorum.depth.segment import densify

__all__ = ["densify"]
