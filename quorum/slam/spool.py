"""Working frames kept in an unnamed temporary file, so that memory does not follow the video's length."""

import os
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from quorum.pictures import compress, decompress

QUALITY = 95


class Spool:
    """An append-only list of images."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._ends = [0]
        weakref.finalize(self, self._file.close)

    def append(self, image: NDArray[Any]) -> None:
        """Store the next frame."""
        self._file.seek(0, os.SEEK_END)
        self._ends.append(self._ends[-1] + self._file.write(compress(image, QUALITY)))

    def __getitem__(self, frame: int) -> NDArray[Any]:
        self._file.seek(self._ends[frame])
        return decompress(np.frombuffer(self._file.read(self._ends[frame + 1] - self._ends[frame]), np.uint8))


class DepthSpool(Mapping[int, Tensor]):
    """Depth images by frame, kept to the precision of float16."""

    def __init__(self) -> None:
        self._spool = Spool()
        self._slots: dict[int, int] = {}

    def add(self, frame: int, depth: Tensor) -> None:
        """Store one frame's depth."""
        self._spool.append(depth.half().numpy().view(np.uint16))
        self._slots[frame] = len(self._slots)

    def __getitem__(self, frame: int) -> Tensor:
        return torch.from_numpy(self._spool[self._slots[frame]].view(np.float16)).float()

    def __contains__(self, frame: object) -> bool:
        return frame in self._slots

    def __iter__(self) -> Iterator[int]:
        return iter(self._slots)

    def __len__(self) -> int:
        return len(self._slots)
