"""Videos, image folders and TUM folders as streams of frames; camera and trajectory files."""

from quorum.sources.calibration import known_camera, read_camera, write_camera
from quorum.sources.source import Frame, Source, open_source
from quorum.sources.tum import read_frame_list, read_trajectory, write_trajectory

__all__ = [
    "Frame",
    "Source",
    "known_camera",
    "open_source",
    "read_camera",
    "read_frame_list",
    "read_trajectory",
    "write_camera",
    "write_trajectory",
]
