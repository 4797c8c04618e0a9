"""Choosing the reader for what the user named."""

from pathlib import Path

from quorum.errors import QuorumError
from quorum.sources import replica
from quorum.sources.address import camera_index, display_name, is_live, stream_url
from quorum.sources.bag import BagReader, is_bag
from quorum.sources.images import ImageReader, list_images
from quorum.sources.reader import Reader
from quorum.sources.selection import Selection
from quorum.sources.source import Source
from quorum.sources.tum import FRAME_LIST, read_frame_list


def open_source(
    what: str | Path,
    start: int | str | None = None,
    end: int | str | None = None,
    stride: int = 1,
    topic: str | None = None,
) -> Source:
    """Open a video, a folder of images, a TUM folder, a Replica scene, a ROS bag, a camera's number or a stream's URL.

    `start` and `end` (excluded) are frame numbers from 0, or times from the beginning such as "12.5s" and "1:30".
    `topic` chooses among a bag's images.
    """
    selection, name = Selection.parse(start, end, stride), display_name(what)
    if not is_live(what) and is_bag(Path(what)):
        return Source(name, BagReader(Path(what), topic), selection)
    if topic is not None:
        raise QuorumError(f"{name} is not a ROS bag, so it has no topic {topic}")
    return Source(name, _reader(what), selection)


def _reader(what: str | Path) -> Reader:
    # PyAV and OpenCV each bundle FFmpeg; the second is loaded only if it is needed.
    if (index := camera_index(what)) is not None:
        from quorum.sources.live import open_camera

        return open_camera(index)
    if (url := stream_url(what)) is not None:
        from quorum.sources.stream import open_stream

        return open_stream(url)
    path = Path(what)
    if (path / FRAME_LIST).is_file():
        return ImageReader(read_frame_list(path / FRAME_LIST), path / FRAME_LIST)
    if replica.is_scene(path):
        return ImageReader(replica.list_frames(path))
    if path.is_dir():
        return ImageReader(list_images(path))
    if not path.is_file():
        raise QuorumError(f"{path}: no such file or folder")
    from quorum.sources.video import VideoReader

    return VideoReader(path)
