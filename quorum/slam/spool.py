"""Working frames kept in an unnamed temporary file, so that memory does not follow the video's length."""

import os
import tempfile
import weakref

import cv2
import numpy as np
from numpy.typing import NDArray

QUALITY = 95


class Spool:
    """An append-only list of images, stored as JPEG."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._ends = [0]
        weakref.finalize(self, self._file.close)

    def append(self, image: NDArray[np.uint8]) -> None:
        """Store the next frame."""
        self._file.seek(0, os.SEEK_END)
        data = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, QUALITY])[1]
        self._ends.append(self._ends[-1] + self._file.write(data.data))

    def __getitem__(self, frame: int) -> NDArray[np.uint8]:
        self._file.seek(self._ends[frame])
        data = np.frombuffer(self._file.read(self._ends[frame + 1] - self._ends[frame]), np.uint8)
        return np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR_RGB), np.uint8)
