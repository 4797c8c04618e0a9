"""Image files end to end in one tensor."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from quorum.errors import QuorumError
from quorum.passes import releasing
from quorum.pictures import compress, decompress

JPEG_QUALITY = 92


@dataclass(frozen=True, eq=False)
class Pictures:
    """A read-only list of uint8 images, each decoded when it is asked for."""

    data: Tensor  # uint8
    ends: Tensor  # (n,) int64

    @classmethod
    def pack(cls, images: Iterable[Tensor] = ()) -> "Pictures":
        """Store RGB images (h, w, 3) as JPEG, and grey ones (h, w) without loss."""
        files: list[bytes] = []
        last = None
        for image in releasing(images):  # where nothing moves, one blank mask comes again and again
            files.append(files[-1] if image is last else compress(image.numpy(), JPEG_QUALITY))
            last = image
        data = torch.from_numpy(np.frombuffer(bytearray().join(files), np.uint8))
        return cls(data, torch.tensor([len(file) for file in files], dtype=torch.int64).cumsum(0))

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, index: int) -> Tensor:
        index = range(len(self))[index]
        file = self.data[self.ends[index - 1] if index else 0 : self.ends[index]]
        try:
            return torch.from_numpy(decompress(file.numpy()))
        except ValueError as error:
            raise QuorumError(f"The map is damaged: its image {index} cannot be decoded.") from error
