from fractions import Fraction

import av
import cv2
import numpy as np
import pytest


@pytest.fixture(scope="session")
def write_video():
    def write(path, images, times_ms=None, codec="libx264", pixels="yuv420p", prepare=None, options=None):
        with av.open(str(path), "w", options=options or {}) as container:
            stream = container.add_stream(codec, rate=25)
            stream.height, stream.width = images[0].shape[:2]
            stream.pix_fmt, stream.codec_context.time_base = pixels, Fraction(1, 1000)
            if prepare:
                prepare(stream)
            for index, image in enumerate(images):
                frame = av.VideoFrame.from_ndarray(image, "rgb24")
                frame.pts, frame.time_base = times_ms[index] if times_ms else 40 * index, Fraction(1, 1000)
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        return path

    return write


@pytest.fixture(scope="session")
def panning():
    """Frames that all differ, and that a codec predicts from each other."""
    wall = cv2.resize(np.random.default_rng(0).integers(0, 256, (8, 40, 3), np.uint8), (320, 64))
    return [np.ascontiguousarray(wall[:, shift : shift + 96]) for shift in range(100)]
