"""Segments that were never joined have unrelated frames and units, so only one of them can be measured."""

from torch import Tensor


def main_views(segments: Tensor) -> Tensor:
    """Return which keyframes (v,) are in the segment that has the most, given the segment (v,) of each."""
    return segments == segments.mode().values if len(segments) else segments.bool()
