"""What moved while it was filmed."""

from quorum.motion.evidence import Evidence, observe

__all__ = ["Evidence", "observe"]
