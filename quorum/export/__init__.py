"""Runs in other programs' formats."""

from quorum.export.colmap import export_colmap
from quorum.export.costs import export_costs
from quorum.export.depth import export_depth
from quorum.export.masks import export_masks
from quorum.export.nerfstudio import export_nerfstudio
from quorum.export.objects import export_objects
from quorum.export.ply import export_ply
from quorum.export.video import export_video

__all__ = [
    "export_colmap",
    "export_costs",
    "export_depth",
    "export_masks",
    "export_nerfstudio",
    "export_objects",
    "export_ply",
    "export_video",
]
