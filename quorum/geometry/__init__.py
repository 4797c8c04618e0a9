"""Poses and cameras. `T_a_b` is the 4x4 matrix that takes points in frame b to frame a."""

from quorum.geometry.camera import Camera

__all__ = ["Camera"]
