"""Depth views packed into a few tensors, with their images as JPEG."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import overload

import torch
from torch import Tensor

from quorum.geometry.similarity import Similarity
from quorum.geometry.view import DepthView
from quorum.mapping.pictures import Pictures
from quorum.passes import stacked


@dataclass(frozen=True, eq=False)
class PackedViews(Sequence[DepthView]):
    """A read-only list of `DepthView`s of one size. An image is decoded only when its view is asked for.

    The grids of very many are on disk: go through them view by view, with `quorum.passes.releasing`.
    """

    frames: Tensor  # (v,) int64
    timestamps: Tensor  # (v,) float64
    segments: Tensor  # (v,) int64
    T_world_camera: Tensor  # (v, 4, 4) float64
    disparity: Tensor  # (v, h, w) float32
    confidence: Tensor  # (v, h, w) float16
    stability: Tensor  # float16, at a size of its own
    alpha: Tensor  # likewise
    jpeg: Tensor  # uint8: the files, end to end
    jpeg_ends: Tensor  # (v,) int64

    @classmethod
    def pack(cls, views: Sequence[DepthView]) -> "PackedViews":
        """Return a compact copy of `views`."""

        def stack(name: str, dtype: torch.dtype, empty: tuple[int, int] = (0, 0)) -> Tensor:
            grids = [getattr(view, name) for view in views]
            return stacked(grids, (len(grids), *(grids[0].shape if grids else empty)), dtype)

        images = Pictures.pack(view.image for view in views)
        return cls(
            frames=torch.tensor([view.frame for view in views], dtype=torch.int64),
            timestamps=torch.tensor([view.timestamp for view in views], dtype=torch.float64),
            segments=torch.tensor([view.segment for view in views], dtype=torch.int64),
            T_world_camera=stack("T_world_camera", torch.float64, (4, 4)),
            disparity=stack("disparity", torch.float32),
            confidence=stack("confidence", torch.float16),
            stability=stack("stability", torch.float16),
            alpha=stack("alpha", torch.float16),
            jpeg=images.data,
            jpeg_ends=images.ends,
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
        return DepthView(
            frame=int(self.frames[index]),
            timestamp=float(self.timestamps[index]),
            segment=int(self.segments[index]),
            T_world_camera=self.T_world_camera[index],
            disparity=self.disparity[index],
            confidence=self.confidence[index].float(),
            stability=self.stability[index].float(),
            alpha=self.alpha[index].float(),
            image=Pictures(self.jpeg, self.jpeg_ends)[index],
        )

    @property
    def main(self) -> list[int]:
        """The indices of the `main_views`."""
        return main_views(self.segments).nonzero()[:, 0].tolist()

    def extended(self, more: "PackedViews") -> "PackedViews":
        """Return these views and then `more`, whose grids have the same sizes."""
        if not len(more):
            return self
        more = replace(more, jpeg_ends=more.jpeg_ends + len(self.jpeg))
        return PackedViews(**{name: torch.cat([values, getattr(more, name)]) for name, values in vars(self).items()})

    def transformed(self, change: Similarity) -> "PackedViews":
        """Return the same views in another world frame."""
        disparity = self.disparity
        if change.scale != 1:
            disparity = stacked((grid / change.scale for grid in disparity), disparity.shape, disparity.dtype)
        return replace(self, T_world_camera=change.poses(self.T_world_camera), disparity=disparity)


def main_views(segments: Tensor) -> Tensor:
    """Return which keyframes (v,) are in the segment that has the most. The others' frames and units are unrelated."""
    return segments == segments.mode().values if len(segments) else segments.bool()
