"""Frames from a URL, through FFmpeg."""

import errno
import ssl
import time
from collections import deque
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any, cast

import av
import certifi
from av.container import InputContainer

from quorum.errors import QuorumError
from quorum.sources import live
from quorum.sources.address import display_name
from quorum.sources.decoding import Packets, Track
from quorum.sources.live import LiveReader, arrival_time
from quorum.sources.reader import Pictures

SCHEMES = ("http", "https", "rtsp", "rtsps", "rtmp", "rtmps", "rtp", "udp", "tcp")
ENCRYPTED = ("https:", "rtsps:", "rtmps:")
OPTIONS = {
    "tls_verify": "1",  # FFmpeg would give a password to whoever answers
    "protocol_whitelist": ",".join([*SCHEMES, "tls", "crypto", "httpproxy"]),  # a remote playlist reads no local file
    "rtsp_flags": "prefer_tcp",  # lost packets smear a picture until the next keyframe
    "overrun_nonfatal": "1",
    "analyzeduration": "500000",  # microseconds
}
# A stream that keeps coming at RUSH times real time until it ends, or until this much is buffered, is a recording.
RUSH, GRACE, LONGEST_BACKLOG, LARGEST_BACKLOG = 4.0, 0.3, 60.0, 2**28  # factor, seconds, seconds, bytes


def open_stream(url: str) -> LiveReader:
    """Start receiving a stream."""
    if url.partition(":")[0] not in SCHEMES:
        raise QuorumError(f"{display_name(url)} is neither a file nor a stream by {', '.join(SCHEMES)}")
    return LiveReader(display_name(url), partial(_receive, url))


def _receive(url: str, reader: LiveReader) -> Pictures:
    name = display_name(url)
    with _connect(url, name) as container:
        track = Track(container, name)
        packets = _until_broken(container, track.stream, reader, name)
        # FFmpeg makes up 25 frames a second for formats without times, such as the MJPEG of most web cameras.
        timed = not container.format.flags & cast(int, av.format.Flags.no_timestamps.value)
        reader.focal, reader.recorded = track.focal, bool(container.duration)
        stale = 0
        if reader.recorded:
            reader.length_hint, reader.rate = track.length_hint, track.rate
        else:
            backlog, reader.recorded = _take_backlog(packets, track.rate)
            stale = 0 if reader.recorded else len(backlog) - 1  # a camera's past is decoded only for what builds on it
            packets = chain((backlog.popleft() for _ in range(len(backlog))), packets)
        frames = track.decode(packets, reader.warn)
        for picture in track.pictures(islice(frames, stale, None), reader.warn):
            yield picture if timed or reader.recorded else replace(picture, timestamp=arrival_time())


def _connect(url: str, name: str) -> InputContainer:
    # PyAV's FFmpeg looks for authorities where the machine that built it had them, and Python on macOS may have none.
    options = OPTIONS | {"ca_file": ssl.get_default_verify_paths().cafile or certifi.where()}
    try:
        return av.open(url, container_options=options, timeout=live.PATIENCE, metadata_errors="replace")
    except av.FFmpegError as error:
        cause = f"no video within {live.PATIENCE:g} s" if isinstance(error, av.ExitError) else error.strerror
        if error.errno == errno.EIO and url.startswith(ENCRYPTED):  # all that FFmpeg says of a certificate
            cause = "its name is unknown or its certificate not trusted; SSL_CERT_FILE can name one to trust"
    raise QuorumError(f"cannot open {name} as a video: {cause}")  # out here, as FFmpeg's error holds the whole URL


def _until_broken(container: InputContainer, stream: av.VideoStream, reader: LiveReader, name: str) -> Packets:
    try:
        yield from container.demux(stream)
    except av.FFmpegError as error:
        if isinstance(error, av.ExitError):
            reader.warn(live.STALLED.format(name), f"nothing for {live.PATIENCE:g} s")
        else:
            advice = "; if it is a file, download it first" * ("mp4" in container.format.name)  # which may need seeking
            reader.warn(f"{name} broke off, which ended the input", f"{error.strerror}{advice}")
        flush: Any = av.Packet()  # brings out the frames that the decoder holds back
        flush.time_base = stream.time_base
        yield flush


def _take_backlog(packets: Packets, rate: float) -> tuple[deque["av.Packet[av.VideoStream]"], bool]:
    """Return the packets that come faster than a camera could make them, and whether they prove to be a recording."""
    backlog: deque[av.Packet[av.VideoStream]] = deque()
    began, size = time.monotonic(), 0
    for packet in packets:
        backlog.append(packet)
        seconds, size = len(backlog) / rate, size + packet.size
        if seconds > LONGEST_BACKLOG or size > LARGEST_BACKLOG or not packet.size:  # an empty one marks the end
            break
        if time.monotonic() - began > GRACE + seconds / RUSH:
            return backlog, False
    return backlog, True
