"""Frames from a video file, through FFmpeg."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import av

from quorum.errors import QuorumError
from quorum.sources.decoding import Packets, Track
from quorum.sources.reader import Cue, Pictures, Reader, Warn

# In these each packet is one frame, unless it is a field of an interlaced one.
COUNTABLE_CODECS = ("h264", "hevc", "av1", "vp9", "prores", "mjpeg", "ffv1")
MAX_REORDER = 16  # packets by which a frame is stored ahead of its turn


class Entry(NamedTuple):
    """A keyframe from which decoding can begin."""

    packet: int
    pts: int
    position: int


class VideoReader(Reader):
    """Reads a file's main video stream, upright and with presentation timestamps."""

    def __init__(self, path: Path) -> None:
        super().__init__([path])
        self._path = path
        self._entries: dict[Cue, Entry | None] = {Cue(): None}
        with self._open() as (track, _):
            self.length_hint, self.rate, self.focal = track.length_hint, track.rate, track.focal

    def read(self, warn: Warn, cue: Cue) -> Pictures:
        if cue not in self._entries:
            self._entries[cue] = self._find_entry(cue)
        pictures = self._read_from(self._entries[cue], warn)
        if cue.after is None:
            yield from pictures
        else:  # counting packets takes no notice of frames that were lost to damage; the earlier pass did
            last, time = cue.after
            later = (picture for picture in pictures if picture.timestamp > time)
            yield from (replace(picture, position=position) for position, picture in enumerate(later, last + 1))

    @contextmanager
    def _open(self) -> Iterator[tuple[Track, Packets]]:
        try:
            # An absolute path keeps FFmpeg from taking a name with a colon for an address, and the list of protocols
            # keeps a playlist from sending it to one.
            options = {"protocol_whitelist": "file"}
            container = av.open(str(self._path.resolve()), container_options=options, metadata_errors="replace")
        except av.FFmpegError as error:
            raise QuorumError(f"cannot read {self._path} as a video: {error.strerror}") from error
        with container:
            track = Track(container, str(self._path))
            yield track, container.demux(track.stream)

    def _read_from(self, entry: Entry | None, warn: Warn) -> Pictures:
        if entry is not None:
            with self._open() as (track, packets):
                frames = track.decode(islice(packets, entry.packet, None), warn)
                first = next((frame for frame in frames if frame.pts is None or frame.pts >= entry.pts), None)
                if first is not None and first.pts == entry.pts:  # some keyframes only begin a gradual refresh
                    yield from track.pictures(chain([first], frames), warn, entry.position)
                    return
        with self._open() as (track, packets):
            yield from track.pictures(track.decode(packets, warn), warn)

    def _find_entry(self, cue: Cue) -> Entry | None:
        """Return the last keyframe before a cue by counting packets, or None where that might miscount frames.

        FFmpeg's own seeking gives no frame numbers, and reading packets costs a hundredth of decoding them.
        """
        with self._open() as (track, packets):
            first = next(track.decode(packets, lambda *_: None), None)
            codec = track.stream.codec.canonical_name
            if first is None or first.pts is None or first.interlaced_frame or codec not in COUNTABLE_CODECS:
                return None
        with self._open() as (track, packets):
            unit, time = track.stream.time_base or 0, cue.timestamp if cue.after is None else cue.after[1]
            shown: list[int] = []  # the times of the frames so far, in order
            keyframes: list[tuple[int, int]] = []
            with suppress(av.FFmpegError):
                for number, packet in enumerate(packets):
                    if not packet.size or packet.is_discard:
                        continue
                    if packet.pts is None or packet.is_corrupt or not _in_turn(packet.pts, packet.is_keyframe, shown):
                        return None
                    if packet.pts >= first.pts:
                        insort(shown, packet.pts)
                        keyframes += [(packet.pts, number)] * packet.is_keyframe
                    if len(shown) > cue.position + 2 * MAX_REORDER and shown[-2 * MAX_REORDER] * unit > time:
                        break
        target = min(
            len(shown) - 1, max(cue.position, bisect_right(shown, time, key=lambda pts: float(pts * unit)) - 1)
        )
        before = [(pts, number) for pts, number in keyframes if first.pts < pts <= shown[target]]
        return Entry(before[-1][1], before[-1][0], bisect_left(shown, before[-1][0])) if before else None


def _in_turn(pts: int, keyframe: bool, shown: list[int]) -> bool:
    """Tell whether a packet's time is new, and no further back than reordering explains."""
    later = shown[bisect_left(shown, pts) :]
    return not later or (not keyframe and len(later) <= MAX_REORDER and later[0] != pts)
