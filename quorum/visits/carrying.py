"""An earlier visit's view as the later camera would have taken it, since a map has one camera."""

from dataclasses import replace

import torch
from scipy.spatial import KDTree
from torch import Tensor

from quorum.geometry import Camera
from quorum.geometry.grid import sample
from quorum.geometry.pose import transform
from quorum.geometry.view import EARLIER_VISIT, DepthView
from quorum.mapping import Map

Region = tuple[float, float, float, float]


def carried_view(earlier: Map, index: int, later: Map, kept: Tensor, radius: float) -> DepthView:
    """Return a view of `earlier` at the sizes of `later`, confident only near the `kept` points (n, 3).

    The rest of it shows what has been seen again since, or is no longer there.
    """
    view, model = earlier.views[index], later.views[later.views.main[0]]

    def redrawn(grids: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
        rays = later.camera.resized(like.shape[1], like.shape[0]).rays()
        pixels, shown = earlier.camera.resized(grids.shape[2], grids.shape[1]).sees(rays)
        return sample(grids[None].float(), pixels.permute(2, 0, 1)[None])[0], shown

    (disparity, confidence), covered = redrawn(torch.stack([view.disparity, view.confidence]), model.disparity)
    rays = later.camera.resized(disparity.shape[1], disparity.shape[0]).rays()
    points = transform(view.T_world_camera.float(), rays / disparity[..., None]).nan_to_num(0, 0, 0)
    distance = KDTree(kept.numpy()).query(points.numpy(), distance_upper_bound=radius / 2)[0]
    image, shown = redrawn(view.image.permute(2, 0, 1), model.image)
    return replace(
        view,
        frame=EARLIER_VISIT,
        segment=model.segment,
        disparity=disparity,
        confidence=confidence * covered * torch.from_numpy(distance).isfinite(),
        stability=redrawn(view.stability[None], model.stability)[0][0],
        alpha=redrawn(view.alpha[None], model.alpha)[0][0],
        image=(image * shown).round().byte().permute(1, 2, 0).contiguous(),
    )


def carried_region(region: Region, earlier: Camera, later: Camera) -> Region:
    """Return where a region, in shares of the image, lies in the carried view."""
    corners = earlier.resized(1, 1).unproject(torch.tensor(region).view(2, 2) - 0.5)
    left, top, right, bottom = (later.resized(1, 1).project(corners) + 0.5).clamp(0, 1).flatten().tolist()
    return left, top, right, bottom
