"""Which implementation fills each role."""

from typing import Literal

from quorum.config.section import Section


class StackConfig(Section):
    """The matcher and the networks. `quorum weights` lists the models that they need."""

    matcher: Literal["patches", "droid"] = "patches"
    encoder: Literal["siglip", "radseg"] = "siglip"  # fills the field, if that is enabled
    lens: Literal["geocalib"] | None = None  # the starting focal length, and gravity
    depth: Literal["depth-anything-indoor", "depth-anything-outdoor"] | None = None  # a prior in metres
