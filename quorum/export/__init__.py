"""Runs in other programs' formats."""

from quorum.export.costs import export_costs
from quorum.export.depth import export_depth
from quorum.export.masks import export_masks
from quorum.export.ply import export_ply

__all__ = ["export_costs", "export_depth", "export_masks", "export_ply"]
