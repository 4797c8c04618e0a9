"""An input of any kind as a stream of equally sized frames."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from quorum.errors import QuorumError
from quorum.sources import replica
from quorum.sources.calibration import same_aspect
from quorum.sources.images import ImageReader, list_images
from quorum.sources.prefetch import prefetch
from quorum.sources.reader import Image, Reader
from quorum.sources.tum import FRAME_LIST, read_frame_list

MIN_SIDE, MAX_SIDE = 32, 16384
FRAMES_AHEAD = 4
# Equivalent focal lengths match diagonals, which makes the long side 36 mm at 3:2 and 34.6 mm at 4:3.
# Video is cropped from such a sensor at the top and bottom, so the long side is what carries over.
EQUIVALENT_LONG_SIDE_MM = 35.0


@dataclass(frozen=True)
class Frame:
    """One decoded picture."""

    index: int  # from 0, over the frames that could be read
    timestamp: float  # seconds
    image: Image  # (height, width, 3) RGB, upright
    position: int  # from 0, counting the frames that were skipped too


class Source:
    """Iterating decodes from the start, a few frames ahead of the consumer."""

    def __init__(self, path: Path, reader: Reader) -> None:
        self._reader = reader
        self._problems: dict[str, list[str]] = {}
        with closing(reader.read(self._warn)) as pictures:
            first = next(((time, image) for time, image in pictures if image is not None), None)
        if first is None:
            raise QuorumError("; ".join([f"{path} has no readable frame", *self.warnings]))
        self.start, self.listed_times = first[0], reader.listed_times
        self.height: int = first[1].shape[0]
        self.width: int = first[1].shape[1]
        if not all(MIN_SIDE <= side <= MAX_SIDE for side in (self.width, self.height)):
            raise QuorumError(f"{path} is {self.width}x{self.height}; each side must be {MIN_SIDE} to {MAX_SIDE}")

    @property
    def length_hint(self) -> int | None:
        """The number of frames that the input claims to have."""
        return self._reader.length_hint

    @property
    def focal_hint(self) -> float | None:
        """The focal length in pixels that the file's metadata implies."""
        focal = self._reader.focal_35mm
        return focal * max(self.width, self.height) / EQUIVALENT_LONG_SIDE_MM if focal else None

    @property
    def warnings(self) -> list[str]:
        """One line for each kind of problem met by the latest pass."""
        return [
            f"{what} ({where[0]}{f' and {len(where) - 1} more' if len(where) > 1 else ''})"
            for what, where in self._problems.items()
        ]

    def frames(self) -> Generator[Frame, None, None]:
        """Yield the frames. Closing the generator stops the decoding thread."""
        return prefetch(self._decode(), FRAMES_AHEAD)

    def __iter__(self) -> Iterator[Frame]:
        return self.frames()

    def _warn(self, what: str, where: str) -> None:
        self._problems.setdefault(what, []).append(where)

    def _decode(self) -> Generator[Frame, None, None]:
        self._problems = {}
        index, previous, size = 0, None, (self.width, self.height)
        with closing(self._reader.read(self._warn)) as pictures:
            for position, (timestamp, image) in enumerate(pictures):
                if image is None:
                    continue
                height, width = image.shape[:2]
                if timestamp == previous:
                    self._warn("skipped frames that repeat a timestamp", f"at {timestamp:.3f} s")
                    continue
                if (width, height) != size:
                    where = f"{width}x{height} at {timestamp:.3f} s"
                    if not same_aspect((width, height), size):
                        self._warn(f"skipped frames of another shape than {self.width}x{self.height}", where)
                        continue
                    self._warn(f"resized frames to {self.width}x{self.height}", where)
                    image = np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA), np.uint8)
                yield Frame(index, timestamp, image, position)
                index, previous = index + 1, timestamp


def open_source(path: str | Path) -> Source:
    """Open a video file, a folder of images, a TUM folder (one that has an `rgb.txt`) or a Replica scene."""
    path = Path(path)
    if (path / FRAME_LIST).is_file():
        return Source(path, ImageReader(read_frame_list(path / FRAME_LIST)))
    if replica.is_scene(path):
        return Source(path, ImageReader(replica.list_frames(path)))
    if path.is_dir():
        return Source(path, ImageReader(list_images(path)))
    if not path.is_file():
        raise QuorumError(f"{path}: no such file or folder")
    from quorum.sources.video import VideoReader  # PyAV and OpenCV each bundle FFmpeg; load the second only if needed

    return Source(path, VideoReader(path))
