"""Depth views packed into a few tensors, with their images as JPEG."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import overload

import cv2
import numpy as np
import torch
from torch import Tensor

from quorum.errors import QuorumError
from quorum.geometry.view import DepthView

JPEG_QUALITY = 92


@dataclass(frozen=True, eq=False)
class PackedViews(Sequence[DepthView]):
    """A read-only list of `DepthView`s of one size. An image is decoded only when its view is asked for."""

    frames: Tensor  # (v,) int64
    timestamps: Tensor  # (v,) float64
    segments: Tensor  # (v,) int64
    T_world_camera: Tensor  # (v, 4, 4) float64
    disparity: Tensor  # (v, h, w) float32
    confidence: Tensor  # (v, h, w) float16, as are the next two
    stability: Tensor
    alpha: Tensor
    jpeg: Tensor  # uint8: the files, end to end
    jpeg_ends: Tensor  # (v,) int64

    @classmethod
    def pack(cls, views: Sequence[DepthView]) -> "PackedViews":
        """Return a compact copy of `views`."""

        def stack(name: str, dtype: torch.dtype, empty: tuple[int, int] = (0, 0)) -> Tensor:
            grids = [getattr(view, name).to(dtype) for view in views]
            return torch.stack(grids) if grids else torch.empty(0, *empty, dtype=dtype)

        files = [_compress(view.image) for view in views]
        return cls(
            frames=torch.tensor([view.frame for view in views], dtype=torch.int64),
            timestamps=torch.tensor([view.timestamp for view in views], dtype=torch.float64),
            segments=torch.tensor([view.segment for view in views], dtype=torch.int64),
            T_world_camera=stack("T_world_camera", torch.float64, (4, 4)),
            disparity=stack("disparity", torch.float32),
            confidence=stack("confidence", torch.float16),
            stability=stack("stability", torch.float16),
            alpha=stack("alpha", torch.float16),
            jpeg=torch.from_numpy(np.frombuffer(bytearray().join(files), np.uint8)),
            jpeg_ends=torch.tensor([len(file) for file in files], dtype=torch.int64).cumsum(0),
        )

    def __len__(self) -> int:
        return len(self.frames)

    @overload
    def __getitem__(self, index: int) -> DepthView: ...
    @overload
    def __getitem__(self, index: slice) -> list[DepthView]: ...
    def __getitem__(self, index: int | slice) -> DepthView | list[DepthView]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        index = range(len(self))[index]
        file = self.jpeg[self.jpeg_ends[index - 1] if index else 0 : self.jpeg_ends[index]]
        image = cv2.imdecode(file.numpy(), cv2.IMREAD_COLOR) if len(file) else None
        if image is None:
            raise QuorumError(f"The map is damaged: the image of keyframe {index} cannot be decoded.")
        return DepthView(
            frame=int(self.frames[index]),
            timestamp=float(self.timestamps[index]),
            segment=int(self.segments[index]),
            T_world_camera=self.T_world_camera[index],
            disparity=self.disparity[index],
            confidence=self.confidence[index].float(),
            stability=self.stability[index].float(),
            alpha=self.alpha[index].float(),
            image=torch.from_numpy(cv2.cvtColor(image, cv2.COLOR_BGR2RGB)),
        )


def _compress(image: Tensor) -> bytes:
    bgr = cv2.cvtColor(image.numpy(), cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()
