"""Which implementation fills each role."""

from quorum.config.section import Section


class StackConfig(Section):
    """The matcher and the networks."""
