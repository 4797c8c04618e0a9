"""Frames from a video file, through FFmpeg."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorPrimaries, ColorTrc, VideoReformatter

from quorum.errors import QuorumError
from quorum.sources.reader import ASSUMED_RATE, Image, Pictures, Warn

HDR_TRANSFERS = (ColorTrc.ARIB_STD_B67, ColorTrc.SMPTE2084)
TEXT_CODECS = ("ansi", "bintext", "xbin", "idf")  # FFmpeg plays text files as terminal art
QUICKTIME_FOCAL = "camera.focal_length.35mm_equivalent"
DAMAGED = "the video is damaged or cut short; kept the frames that decode"
END_TOLERANCE_S = 0.5


class VideoReader:
    """Reads a file's main video stream, upright and with presentation timestamps."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.listed_times: list[float] | None = None
        with self._open() as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or not stream.codec_context or stream.name in TEXT_CODECS:
                raise QuorumError(f"{path} has no video stream that can be decoded")
            self._stream_index = stream.index
            self._rate = float(stream.average_rate or ASSUMED_RATE)
            self._pixel_aspect = float(stream.sample_aspect_ratio or 1)
            estimate = round((container.duration or 0) / av.time_base * self._rate)
            self.length_hint = stream.frames or estimate or None
            self.focal_35mm = quicktime_focal(container.metadata | stream.metadata)

    def read(self, warn: Warn) -> Pictures:
        if self._pixel_aspect != 1:
            warn("stretched the frames to square pixels", f"pixel aspect {self._pixel_aspect:.3f}")
        reformatter, previous, shift = VideoReformatter(), None, 0.0
        with self._open() as container:
            for frame in self._decode(container, warn):
                expected = 0.0 if previous is None else previous + 1 / self._rate
                timestamp = expected if frame.pts is None else frame.time + shift
                if previous is not None and timestamp <= previous:  # joined recordings restart their clock
                    warn("timestamps ran backwards and were continued instead", f"at {previous:.3f} s")
                    shift, timestamp = shift + expected - timestamp, expected
                previous = timestamp
                yield timestamp, self._upright_rgb(frame, reformatter)

    def _open(self) -> InputContainer:
        try:  # an absolute path keeps FFmpeg from taking a name with a colon for an address
            return av.open(str(self._path.resolve()), metadata_errors="replace")
        except av.FFmpegError as error:
            raise QuorumError(f"cannot read {self._path} as a video: {error.strerror}") from error

    def _decode(self, container: InputContainer, warn: Warn) -> Iterator[av.VideoFrame]:
        """Yield the frames that survive, and warn once if any did not."""
        stream = container.streams[self._stream_index]
        assert isinstance(stream, av.VideoStream)
        damaged, frames, reached = False, 0, 0
        try:
            for packet in container.demux(stream):
                reached = max(reached, (packet.pts or 0) + (packet.duration or 0))
                damaged |= packet.is_corrupt
                try:
                    decoded = stream.decode(packet)
                except av.FFmpegError:
                    damaged = True
                    continue
                frames += len(decoded)
                yield from decoded
        except av.FFmpegError:
            damaged = True
        # Trimming leaves the header's frame count too high in a sound file, so a cut is judged by time.
        if damaged or reached * (stream.time_base or 0) < _promised_end(stream) - END_TOLERANCE_S:
            warn(DAMAGED, f"{frames} frames")

    def _upright_rgb(self, frame: av.VideoFrame, reformatter: VideoReformatter) -> Image:
        hdr = frame.color_trc in HDR_TRANSFERS
        rgb = reformatter.reformat(
            frame,
            width=round(frame.width * self._pixel_aspect),
            format="rgb24",
            dst_color_trc=ColorTrc.BT709 if hdr else None,
            dst_color_primaries=ColorPrimaries.BT709 if hdr else None,
            threads=1,
        )
        return np.ascontiguousarray(np.rot90(rgb.to_ndarray(), round(frame.rotation / 90)), np.uint8)


def quicktime_focal(metadata: Mapping[str, str]) -> float | None:
    """Return the 35 mm-equivalent focal length that phones record, if it is there."""
    for key, value in metadata.items():
        if QUICKTIME_FOCAL in key and (number := re.match(r"\d+(\.\d+)?", value)):
            return float(number[0]) or None
    return None


def _promised_end(stream: av.VideoStream) -> float:
    """Return the time at which the header says that the stream ends, or 0 if it does not say."""
    if stream.duration and stream.time_base:
        return float(((stream.start_time or 0) + stream.duration) * stream.time_base)
    clock = re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", ""))  # Matroska's tag
    return 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3]) if clock else 0.0
