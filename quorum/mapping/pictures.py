"""Image files end to end in one tensor."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from quorum.errors import QuorumError

JPEG_QUALITY = 92


@dataclass(frozen=True, eq=False)
class Pictures:
    """A read-only list of uint8 images, each decoded when it is asked for."""

    data: Tensor  # uint8
    ends: Tensor  # (n,) int64

    @classmethod
    def pack(cls, images: Iterable[Tensor] = ()) -> "Pictures":
        """Store RGB images (h, w, 3) as JPEG, and grey ones (h, w) without loss."""
        files = [_compress(image) for image in images]
        data = torch.from_numpy(np.frombuffer(bytearray().join(files), np.uint8))
        return cls(data, torch.tensor([len(file) for file in files], dtype=torch.int64).cumsum(0))

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, index: int) -> Tensor:
        index = range(len(self))[index]
        file = self.data[self.ends[index - 1] if index else 0 : self.ends[index]]
        image = cv2.imdecode(file.numpy(), cv2.IMREAD_UNCHANGED) if len(file) else None
        if image is None:
            raise QuorumError(f"The map is damaged: its image {index} cannot be decoded.")
        return torch.from_numpy(cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if image.ndim == 3 else image)


def _compress(image: Tensor) -> bytes:
    if image.ndim == 2:
        return cv2.imencode(".png", image.numpy())[1].tobytes()
    bgr = cv2.cvtColor(image.numpy(), cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()
