"""Dense depth for solved keyframes."""

from collections.abc import Sequence

from quorum.field.store import Field
from quorum.geometry.view import DepthView, Footage


def densify(views: Sequence[DepthView], footage: Footage, field: Field | None) -> list[DepthView]:
    """TO BE WRITTEN."""
    return list(views)
