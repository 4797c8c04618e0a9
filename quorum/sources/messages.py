"""Pixels from ROS's Image and CompressedImage messages."""

import re
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from quorum.sources.images import decode_image
from quorum.sources.reader import Image, Size, within_limits


class Layout(NamedTuple):
    """How an encoding stores a pixel."""

    channels: int
    depth: int  # bytes a channel
    to_rgb: int | None  # OpenCV's conversion
    rows: float = 1.0  # stored for each row of the image


_FAMILIES = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    "bayer_rggb": (1, cv2.COLOR_BayerRGGB2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerBGGR2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGBRG2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGRBG2RGB),
}
LAYOUTS = {
    f"{family}{8 * depth}": Layout(channels, depth, conversion)
    for family, (channels, conversion) in _FAMILIES.items()
    for depth in (1, 2)
}
LAYOUTS |= {"8uc1": LAYOUTS["mono8"], "8uc3": LAYOUTS["bgr8"], "8uc4": LAYOUTS["bgra8"], "16uc1": LAYOUTS["mono16"]}
LAYOUTS |= dict.fromkeys(["yuv422", "uyvy"], Layout(2, 1, cv2.COLOR_YUV2RGB_UYVY))
LAYOUTS |= dict.fromkeys(["yuv422_yuy2", "yuyv"], Layout(2, 1, cv2.COLOR_YUV2RGB_YUYV))
LAYOUTS |= {"nv12": Layout(1, 1, cv2.COLOR_YUV2RGB_NV12, 1.5), "nv21": Layout(1, 1, cv2.COLOR_YUV2RGB_NV21, 1.5)}


def encoding_of(message: Any) -> str:
    """Return a message's encoding in lower case. A compressed image names its original one first, if at all."""
    return re.split(r"[;\s]", (message.format if is_compressed(message) else message.encoding).strip().lower())[0]


def is_compressed(message: Any) -> bool:
    """Tell a CompressedImage from an Image."""
    return hasattr(message, "format")


def stored_values(message: Any) -> NDArray[np.unsignedinteger] | None:
    """Return an Image's values (rows, width, channels) without their padding, or None if it is malformed."""
    layout = LAYOUTS.get(encoding_of(message))
    if layout is None or not within_limits((message.width, message.height)):
        return None
    rows, used = round(message.height * layout.rows), message.width * layout.channels * layout.depth
    step = message.step if used <= message.step <= len(message.data) // rows else used  # drivers get it wrong
    if len(message.data) < rows * step:
        return None
    data = np.ascontiguousarray(message.data[: rows * step].reshape(rows, step)[:, :used])
    return data.view(f"{'>' if message.is_bigendian else '<'}u{layout.depth}").reshape(rows, message.width, -1)


def decode_message(message: Any, bits: int, wanted: Size | None) -> tuple[Size, Image] | None:
    """Return a message's size and RGB pixels, or None if it cannot be read. 16-bit values use their lowest `bits`."""
    encoding = encoding_of(message)
    if not is_compressed(message):
        values = stored_values(message)
    elif not encoding.startswith("bayer") or encoding not in LAYOUTS or "bgr" in message.format.partition(";")[2]:
        return decode_image(message.data.tobytes(), wanted)
    else:  # the mosaic was compressed as a grey image
        mosaic = decode_image(message.data.tobytes(), None)
        values = None if mosaic is None else mosaic[1][:, :, :1]
    if values is None:
        return None
    image = np.array(values if values.itemsize == 1 else (values >> (bits - 8)).clip(max=255), np.uint8, order="C")
    try:
        if (conversion := LAYOUTS[encoding].to_rgb) is not None:
            image = np.asarray(cv2.cvtColor(image, conversion), np.uint8)
    except cv2.error:  # YUV needs even sides
        return None
    return (image.shape[1], image.shape[0]), image
