"""Working frames kept on a shelf, so that memory does not follow the video's length."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from quorum.pictures import compress, decompress
from quorum.shelf import Shelf, release

QUALITY = 95
RELEASE_AFTER = 1 << 26  # bytes read


class Spool:
    """An append-only list of images."""

    def __init__(self) -> None:
        self._shelf, self._read = Shelf(), 0
        self._files: list[Tensor] = []

    def append(self, image: NDArray[Any]) -> None:
        """Store the next frame."""
        self._files.append(self._shelf.put(torch.frombuffer(bytearray(compress(image, QUALITY)), dtype=torch.uint8)))

    def __getitem__(self, frame: int) -> NDArray[Any]:
        file = self._files[frame].numpy()
        self._read += len(file)
        if self._read > RELEASE_AFTER:
            self._read = 0
            release()
        return decompress(file)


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
