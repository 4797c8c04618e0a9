"""Voxels into objects."""

from typing import TYPE_CHECKING

from quorum.field.store import Field
from quorum.geometry.view import Footage
from quorum.models import Encoder

if TYPE_CHECKING:
    from quorum.mapping.map import Map


def group(world: "Map", footage: Footage | None, field: Field | None, encoder: Encoder | None) -> "Map":
    """TO BE WRITTEN."""
    return world
