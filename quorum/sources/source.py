"""An input of any kind as a stream of equally sized frames."""

import weakref
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from quorum.errors import QuorumError
from quorum.sources.calibration import same_aspect
from quorum.sources.prefetch import prefetch
from quorum.sources.reader import Cue, Image, Mark, Picture, Pictures, Reader, Size, check_size
from quorum.sources.selection import Selection

FRAMES_AHEAD = 4


@dataclass(frozen=True)
class Frame:
    """One decoded picture."""

    index: int  # from 0, over the selected frames that could be read
    timestamp: float  # seconds
    image: Image  # (height, width, 3) RGB, upright
    position: int  # from 0, over all the input's frames


class Source:
    """Iterating decodes the selected frames, a few ahead of the consumer; of a live input it takes the newest."""

    def __init__(self, name: str, reader: Reader, selection: Selection) -> None:
        self.name, self._reader, self._selection = name, reader, selection
        self._problems: dict[str, tuple[str, int]] = {}
        self._release = weakref.finalize(self, reader.close)
        self._origin = 0.0  # the time of the input's first frame
        self.live, self.files = reader.live, reader.files
        self.partial = selection != Selection()  # whether frames are left out on request
        try:
            first, (self.width, self.height) = self._find_first()
            check_size(name, (self.width, self.height))
        except BaseException:
            self.close()
            raise
        self.start = first.timestamp
        self.input_length, self.listed_times = reader.length_hint, reader.listed_times  # both of the whole input
        self.length_hint = selection.count(reader.length_hint, reader.listed_times, reader.rate)  # of the selection

    @property
    def focal_hint(self) -> float | None:
        """The focal length in pixels that the input's metadata implies."""
        return self._reader.focal * max(self.width, self.height) if self._reader.focal else None

    @property
    def dropped(self) -> int:
        """How many frames of a live input gave way to a newer one while the consumer was busy."""
        return self._reader.dropped

    @property
    def warnings(self) -> list[str]:
        """One line for each kind of problem met by the latest pass."""
        problems = self._problems.copy().items()
        return [f"{what} ({first}{f' and {more} more' if more else ''})" for what, (first, more) in problems]

    def frames(self, size: Size | None = None, skip: int = 0, last: Mark | None = None) -> Generator[Frame, None, None]:
        """Yield the frames at `size` (width, height), but for the first `skip`. Closing the generator stops decoding.

        Only decoding tells which frames are readable and so count. `last`, the position and timestamp that an earlier
        pass gave the last of those to skip, saves that work.
        """
        frames = self._decode(size or (self.width, self.height), skip, last if skip else None)
        return frames if self.live else prefetch(frames, FRAMES_AHEAD)

    def close(self) -> None:
        """Let go of a camera or a connection, and end its frames. Any thread may call this."""
        self._release()

    def __iter__(self) -> Iterator[Frame]:
        return self.frames()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _warn(self, what: str, where: str) -> None:
        first, more = self._problems.get(what, (where, -1))
        self._problems[what] = first, more + 1

    def _find_first(self) -> tuple[Picture, Size]:
        """Return the first selected picture that can be read, and its size; of a live input, whichever is there."""
        with closing(self._reader.survey(self._warn)) as pictures:
            first = next(pictures, None)
        if first is not None:
            self._origin = first.timestamp
            if first.size is not None and (self.live or self._selection.start.value == 0):
                return first, first.size
            with closing(self._selected(None)) as pictures:
                for picture in pictures:
                    if (size := _size_of(picture)) is not None:
                        return picture, size
        within = f" {self._selection}" if self.partial else ""
        raise QuorumError("; ".join([f"{self.name} has no readable frame{within}", *self.warnings]))

    def _selected(self, last: Mark | None) -> Pictures:
        start, end, stride = self._selection.start, self._selection.end, self._selection.stride
        cue = self._selection.cue(self._origin) if last is None else Cue(after=last)
        due, picture = None if last is None else last[0] + stride, None
        with closing(self._reader.read(self._warn, cue)) as pictures:
            for picture in pictures:
                if due is not None and picture.position < due:
                    continue
                if end.reached(picture, self._origin):
                    return
                if due is not None or start.reached(picture, self._origin):
                    due = picture.position + stride
                    yield picture
        if due is None and picture is not None:
            raise QuorumError(
                f"{self.name} has no frames {self._selection}: its last is frame {picture.position}, "
                f"at {picture.timestamp - self._origin:.2f} s"
            )

    def _decode(self, wanted: Size, skip: int, last: Mark | None) -> Generator[Frame, None, None]:
        self._problems = {}
        index, previous = (0, None) if last is None else (skip, last[1])
        with closing(self._selected(last)) as pictures:
            for picture in pictures:
                if picture.timestamp == previous:
                    self._warn("skipped frames that repeat a timestamp", f"at {picture.timestamp:.3f} s")
                    continue
                if index < skip:
                    if (size := _size_of(picture, wanted)) is None or not self._fits(size, picture):
                        continue
                else:
                    if (decoded := picture.decode(wanted)) is None or not self._fits(decoded[0], picture):
                        continue
                    yield Frame(index, picture.timestamp, _scaled(decoded[1], wanted), picture.position)
                index, previous = index + 1, picture.timestamp

    def _fits(self, size: Size, picture: Picture) -> bool:
        if size == (self.width, self.height):
            return True
        fits = same_aspect(size, (self.width, self.height))
        what = "resized frames to" if fits else "skipped frames of another shape than"
        self._warn(f"{what} {self.width}x{self.height}", f"{size[0]}x{size[1]} at {picture.timestamp:.3f} s")
        return fits


def _size_of(picture: Picture, wanted: Size | None = None) -> Size | None:
    """Return a picture's own size, or None if it cannot be read."""
    if picture.size is not None:
        return picture.size
    decoded = picture.decode(wanted)
    return None if decoded is None else decoded[0]


def _scaled(image: Image, size: Size) -> Image:
    if image.shape[1::-1] == size:
        return image
    return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA), np.uint8)
