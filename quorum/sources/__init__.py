"""Videos, image folders, ROS bags, cameras and streams as frames; camera and trajectory files."""

from quorum.sources.address import display_name, is_live
from quorum.sources.calibration import known_camera, read_camera, write_camera
from quorum.sources.opening import open_source
from quorum.sources.source import Frame, Source
from quorum.sources.tum import read_frame_list, read_trajectory, write_trajectory

__all__ = [
    "Frame",
    "Source",
    "display_name",
    "is_live",
    "known_camera",
    "open_source",
    "read_camera",
    "read_frame_list",
    "read_trajectory",
    "write_camera",
    "write_trajectory",
]
