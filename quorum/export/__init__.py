"""Runs in other programs' formats."""

from quorum.export.ply import export_ply

__all__ = ["export_ply"]
