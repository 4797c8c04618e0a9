"""From FFmpeg's packets to timed, upright pictures, for files and streams alike."""

import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorPrimaries, ColorTrc, Interpolation, VideoReformatter

from quorum.errors import QuorumError
from quorum.sources.reader import (
    ASSUMED_RATE,
    EQUIVALENT_LONG_SIDE_MM,
    Image,
    Picture,
    Pictures,
    Size,
    Warn,
    check_size,
)

HDR_TRANSFERS = (ColorTrc.ARIB_STD_B67, ColorTrc.SMPTE2084)
TEXT_CODECS = ("ansi", "bintext", "xbin", "idf")  # FFmpeg plays text files as terminal art
QUICKTIME_FOCAL = "camera.focal_length.35mm_equivalent"
DAMAGED = "the video is damaged or cut short; kept the frames that decode"
END_TOLERANCE_S = 0.5
AREA = Interpolation.AREA | Interpolation.FULL_CHR_H_INT  # without the second, colour has half the resolution

Packets = Iterator["av.Packet[av.VideoStream]"]

# Its table takes seconds to compute, so every pass over every input shares one.
_tone_mapper, _tone_mapping = VideoReformatter(), threading.Lock()


class Track:
    """What a container's header says of its main video stream, and how to decode that."""

    def __init__(self, container: InputContainer, name: str) -> None:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or not stream.codec_context or stream.name in TEXT_CODECS:
            raise QuorumError(f"{name} has no video stream that can be decoded")
        if stream.width and stream.height:
            check_size(name, (stream.width, stream.height))
        self.stream = stream
        self.rate = float(stream.average_rate or ASSUMED_RATE)
        self.length_hint = stream.frames or round((container.duration or 0) / av.time_base * self.rate) or None
        self.focal = _quicktime_focal(container.metadata | stream.metadata)
        self._pixel_aspect = float(stream.sample_aspect_ratio or 1)
        self._scaler = VideoReformatter()

    def decode(self, packets: Packets, warn: Warn) -> Iterator[av.VideoFrame]:
        """Yield the frames that survive, and warn once if any did not."""
        damaged, frames, reached = False, 0, 0
        try:
            for packet in packets:
                reached = max(reached, (packet.pts or 0) + (packet.duration or 0))
                damaged |= packet.is_corrupt
                try:
                    decoded = self.stream.decode(packet)
                except av.FFmpegError:
                    damaged = True
                    continue
                frames += len(decoded)
                yield from decoded
        except av.FFmpegError:
            damaged = True
        # Trimming leaves the header's frame count too high in a sound file, so a cut is judged by time.
        if damaged or reached * (self.stream.time_base or 0) < _promised_end(self.stream) - END_TOLERANCE_S:
            warn(DAMAGED, f"{frames} frames")

    def pictures(self, frames: Iterable[av.VideoFrame], warn: Warn, first: int = 0) -> Pictures:
        """Number frames from `first`, and give them presentation times that only rise."""
        if self._pixel_aspect != 1:
            warn("stretched the frames to square pixels", f"pixel aspect {self._pixel_aspect:.3f}")
        previous, shift = None, 0.0
        for position, frame in enumerate(frames, first):
            expected = 0.0 if previous is None else previous + 1 / self.rate
            timestamp = expected if frame.pts is None else frame.time + shift
            if previous is not None and timestamp <= previous:  # joined recordings restart their clock
                warn("timestamps ran backwards and were continued instead", f"at {previous:.3f} s")
                shift, timestamp = shift + expected - timestamp, expected
            previous = timestamp
            size = _turned((round(frame.width * self._pixel_aspect), frame.height), frame)
            yield Picture(position, timestamp, partial(self._convert, frame, size), size)

    def _convert(self, frame: av.VideoFrame, size: Size, wanted: Size | None) -> tuple[Size, Image]:
        width, height = _turned(wanted or size, frame)
        hdr = frame.color_trc in HDR_TRANSFERS
        # Asked for both at once, FFmpeg maps the tones before it scales, at five times the cost.
        pixels = "yuv444p10le" if hdr else "rgb24"
        scaled = self._scaler.reformat(frame, width, height, pixels, interpolation=AREA, threads=1)
        if hdr:
            with _tone_mapping:
                scaled = _tone_mapper.reformat(
                    scaled,
                    format="rgb24",
                    dst_color_trc=ColorTrc.BT709,
                    dst_color_primaries=ColorPrimaries.BT709,
                    threads=1,
                )
        return size, np.ascontiguousarray(np.rot90(scaled.to_ndarray(), round(frame.rotation / 90)), np.uint8)


def _turned(size: Size, frame: av.VideoFrame) -> Size:
    return (size[1], size[0]) if round(frame.rotation / 90) % 2 else size


def _quicktime_focal(metadata: Mapping[str, str]) -> float | None:
    """Return the focal length that phones record, as a share of the longer side."""
    for key, value in metadata.items():
        if QUICKTIME_FOCAL in key and (number := re.match(r"\d+(\.\d+)?", value)):
            return float(number[0]) / EQUIVALENT_LONG_SIDE_MM or None
    return None


def _promised_end(stream: av.VideoStream) -> float:
    """Return the time at which the header says that the stream ends, or 0 if it does not say."""
    if stream.duration and stream.time_base:
        return float(((stream.start_time or 0) + stream.duration) * stream.time_base)
    clock = re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", ""))  # Matroska's tag
    return 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3]) if clock else 0.0
