"""Frames from a ROS 1 or ROS 2 bag."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from quorum.errors import QuorumError
from quorum.sources.messages import LAYOUTS, decode_message, encoding_of, is_compressed, stored_values
from quorum.sources.reader import Cue, Image, Picture, Pictures, Reader, Size, Warn, check_size

if TYPE_CHECKING:
    from rosbags.highlevel import AnyReader

BAG_SUFFIXES, METADATA = (".bag", ".mcap", ".db3"), "metadata.yaml"
IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
COMPRESSED = "/compressed"
UNREADABLE = "skipped unreadable images"
BIT_SAMPLES = 8  # frames in which to look for the brightest value


def is_bag(path: Path) -> bool:
    """Tell whether this is a bag's file, or a ROS 2 bag's folder."""
    if (path / METADATA).is_file():
        return b"rosbag2_bagfile_information" in (path / METADATA).read_bytes()
    return path.suffix in BAG_SUFFIXES and path.is_file()


class BagReader(Reader):
    """Reads one topic of images in the order recorded, timed by their headers."""

    def __init__(self, path: Path, topic: str | None) -> None:
        stored = (file for file in path.glob("*") if file.suffix in (*BAG_SUFFIXES, ".zstd"))
        super().__init__([path] if path.is_file() else sorted(stored))
        self._path = path
        with self._open() as bag:
            names = [name for name, about in bag.topics.items() if about.msgtype in IMAGE_TYPES]
            firsts = {name: first for name in names if (first := _first(bag, name)) is not None}
            self._topic = _choose(path, firsts, topic)
            first, self._bits = firsts[self._topic], 16
            if not is_compressed(first):
                check_size(f"{self._topic} in {path}", (first.width, first.height))
                if (layout := LAYOUTS.get(encoding_of(first))) is None:
                    raise QuorumError(f"{self._topic} in {path} is {first.encoding}, which is neither colour nor grey")
                self._bits = _bits_in_use(bag, self._topic) if layout.depth == 2 else 8
            self.length_hint, self.focal = bag.topics[self._topic].msgcount, _focal(bag, self._topic)
            self.rate = 1e9 * self.length_hint / bag.duration

    def read(self, warn: Warn, cue: Cue) -> Pictures:
        with self._open() as bag, closing(bag.messages(bag.topics[self._topic].connections)) as messages:
            position = 0
            try:
                for position, (connection, recorded, data) in enumerate(messages):
                    try:
                        message: Any = bag.deserialize(data, connection.msgtype)
                    except Exception:
                        warn(UNREADABLE, f"frame {position}")
                        continue
                    stamp = message.header.stamp.sec + message.header.stamp.nanosec / 1e9
                    if not stamp:
                        warn("used the time of recording for images without a stamp", f"frame {position}")
                    yield Picture(position, stamp or recorded / 1e9, partial(self._decode, message, position, warn))
            except Exception:  # as in `_open`
                warn("the bag is damaged or cut short; kept the frames before that", f"at frame {position}")

    def _decode(self, message: Any, position: int, warn: Warn, wanted: Size | None) -> tuple[Size, Image] | None:
        if (decoded := decode_message(message, self._bits, wanted)) is None:
            warn(UNREADABLE, f"frame {position}, {encoding_of(message)}")
        return decoded

    @contextmanager
    def _open(self) -> Iterator["AnyReader"]:
        try:
            from rosbags.highlevel import AnyReader
            from rosbags.typesys import Stores, get_typestore
        except ImportError:
            raise QuorumError(f"reading {self._path} needs the ros extra: pip install rosbags") from None
        try:  # bags from before ROS 2 Iron hold no definitions of their messages
            with AnyReader([self._path], default_typestore=get_typestore(Stores.ROS2_HUMBLE)) as bag:
                yield bag
        except QuorumError:
            raise
        except Exception as error:  # damage surfaces as the errors of SQLite, zstd, LZ4 and others
            raise QuorumError(f"cannot read {self._path} as a bag: {error}") from error


def _first(bag: "AnyReader", topic: str, start: int | None = None) -> Any:
    """Return a topic's first message from a time of recording on, or None."""
    with closing(bag.messages(bag.topics[topic].connections, start)) as messages:
        return next((bag.deserialize(data, connection.msgtype) for connection, _, data in messages), None)


def _choose(path: Path, firsts: dict[str, Any], topic: str | None) -> str:
    """Return the topic that was asked for, or else the only one in colour, or else the only one in grey."""
    if not firsts:
        raise QuorumError(f"{path} has no Image or CompressedImage messages")
    if topic is not None:
        if (named := next((name for name in firsts if name.lstrip("/") == topic.lstrip("/")), None)) is None:
            raise QuorumError(f"{path} has no images on {topic}; choose a --topic from {', '.join(firsts)}")
        return named
    distinct = [name for name in firsts if not (name.endswith(COMPRESSED) and name.removesuffix(COMPRESSED) in firsts)]
    kinds = {name: _kind(name, firsts[name]) for name in distinct}
    colour, grey = ([name for name in distinct if kinds[name] == kind] for kind in ("colour", "grey"))
    if len(candidates := colour or grey) != 1:
        problem = "several cameras" if candidates else "no colour or grey images"
        raise QuorumError(f"{path} has {problem}; choose a --topic from {', '.join(candidates or firsts)}")
    return candidates[0]


def _kind(topic: str, message: Any) -> str:
    encoding = encoding_of(message)
    if encoding.startswith(("16uc", "32f", "64f")) or topic.endswith("compressedDepth"):
        return "depth"
    if encoding == "mono16" and "depth" in topic.lower():
        return "depth"
    return "grey" if encoding.startswith(("mono", "8uc1")) else "colour"


def _bits_in_use(bag: "AnyReader", topic: str) -> int:
    """Return how many bits the values fill. Sensors of 10 or 12 would otherwise be nearly black."""
    starts = (bag.start_time + sample * bag.duration // BIT_SAMPLES for sample in range(BIT_SAMPLES))
    images = (stored_values(message) for start in starts if (message := _first(bag, topic, start)) is not None)
    brightest = max((int(np.max(image)) for image in images if image is not None), default=2**16 - 1)
    return max(8, 2 * math.ceil(brightest.bit_length() / 2))


def _focal(bag: "AnyReader", topic: str) -> float | None:
    """Return the focal length in the CameraInfo beside a topic, as a share of the longer side."""
    folder, _, name = topic.removesuffix(COMPRESSED).rpartition("/")
    beside = [
        other
        for other, about in bag.topics.items()
        if about.msgtype == CAMERA_INFO and other.rpartition("/")[0] == folder
    ]
    if len(beside) != 1 or (info := _first(bag, beside[0])) is None:
        return None
    matrix = "p" if "rect" in name else "k"  # in capitals in ROS 1
    focal = float(getattr(info, matrix if bag.is2 else matrix.upper())[0])
    side = max(info.roi.width, info.roi.height) or max(info.width, info.height)
    return focal / side if side and 0 < focal < math.inf else None
