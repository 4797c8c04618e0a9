"""Which way is up, and how long a metre is."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from quorum.field.store import Field
from quorum.geometry import Camera
from quorum.geometry.similarity import Similarity
from quorum.geometry.view import DepthView
from quorum.mapping import Map
from quorum.mapping.frame import Ground, Scale


def find_upright(
    views: Sequence[DepthView], camera: Camera, field: Field | None, hints: Mapping[int, Tensor]
) -> tuple[Similarity, Ground]:
    """TO BE WRITTEN. The rigid change to z up, and the ground after it. `hints`: up in the camera, by frame."""
    return Similarity(), Ground("none")


def estimate_scale(world: Map) -> tuple[float, Scale]:
    """TO BE WRITTEN. Metres per unit of an upright map."""
    return 1.0, Scale()
