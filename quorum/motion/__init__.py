"""What moved while it was filmed."""

from collections.abc import Sequence
from dataclasses import dataclass

from quorum.field.store import Field
from quorum.geometry.view import DepthView, Footage
from quorum.mapping import Map
from quorum.matching import Matcher
from quorum.models import Encoder


@dataclass
class Evidence:
    """TO BE WRITTEN."""

    views: list[DepthView]

    def attach(self, world: Map, encoder: Encoder | None) -> Map:
        """TO BE WRITTEN."""
        return world


def observe(views: Sequence[DepthView], footage: Footage, field: Field | None, matcher: Matcher) -> Evidence:
    """TO BE WRITTEN."""
    return Evidence(list(views))
