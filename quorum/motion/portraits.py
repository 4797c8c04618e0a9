"""What a mover is, and where it is seen best."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from quorum.field.store import Field
from quorum.geometry.view import Footage
from quorum.mapping import Map
from quorum.mapping.crops import embed_crops
from quorum.mapping.naming import identify
from quorum.mapping.objects import BestView, Box, MapObject
from quorum.models import Encoder
from quorum.models.encoder import Describer
from quorum.motion.placement import Course, outline
from quorum.motion.probes import Probes
from quorum.motion.superpixels import resized

CUT_OFF = 0.2  # what a view is worth in which a border cuts the mover
MISFIT = 0.15  # halves it: the outline is then a part of the mover, or has taken in something else
POOR = 0.01  # of the best; such a keyframe shows a sliver of the mover, or something else
CROPS, KEYFRAMES = 3, 6


def portray(
    world: Map,
    number: int,
    course: Course,
    probes: Probes,
    footage: Footage,
    field: Field | None,
    encoder: Encoder | None,
) -> tuple[MapObject, float] | None:
    """Return the object of a track, with nothing observed yet, or None if no model has seen it.

    Also return the prior that the track moves, which allows that it may be a patch of wall or floor.
    """
    quality = np.array([glimpse.area**0.5 * (1 if glimpse.whole else CUT_OFF) for glimpse in course.glimpses])
    quality /= 1 + (course.misfits / MISFIT) ** 4
    order = np.argsort(-quality, kind="stable").tolist()
    frames = [probes.frames[glimpse.probe] for glimpse in course.glimpses]
    views = {frame: view for view, frame in enumerate(world.views.frames.tolist())}
    keyed = [slot for slot in order if frames[slot] in views and quality[slot] > POOR * quality.max()]

    def mask(slot: int, shape: tuple[int, ...]) -> Tensor:
        pixels = outline(probes[course.glimpses[slot].probe], number).astype(np.float32)
        return torch.from_numpy(resized(pixels, shape, cv2.INTER_AREA))

    parts = []
    if field is not None and (coded := [slot for slot in keyed if frames[slot] in field][:KEYFRAMES]):
        codes = {slot: field.codes(frames[slot]).cpu() for slot in coded}
        means = [_pooled(grid, mask(slot, grid.shape)) for slot, grid in codes.items()]
        parts.append(world.decoder(torch.stack(means).mean(0)))
    if isinstance(encoder, Describer):
        size, spaced = (footage.camera.height, footage.camera.width), order[: 3 * min(CROPS, 1 + len(order) // 30) : 3]
        parts.append(embed_crops(encoder, [(footage.images[frames[n]], mask(n, size) > 0) for n in spaced]).mean(0))
    elif encoder is not None and not parts:
        language = encoder.encode(footage.images[frames[order[0]]]).language.cpu()
        parts.append(_pooled(language, mask(order[0], language.shape)))
    if not parts:
        return None
    feature = functional.normalize(functional.normalize(torch.stack(parts), dim=1).sum(0), dim=0)
    label, movability = identify(feature, str(world.encoder), thing=True)

    best = keyed[0] if keyed and quality[keyed[0]] > 0.5 * quality.max() else order[0]
    if keyed:
        view = BestView(views[frames[keyed[0]]], course.glimpses[keyed[0]].region)
    else:
        view = _nearest_view(world, frames[best], course.boxes[best])
    return MapObject(0, label, course.boxes[best], feature, view, movability), identify(feature, str(world.encoder))[1]


def _pooled(grid: Tensor, mask: Tensor) -> Tensor:
    weight = mask.square()[..., None]
    return (grid * weight).sum((0, 1)) / (weight.sum() + 1e-9)


def _nearest_view(world: Map, frame: int, box: Box) -> BestView:
    """Return where a box is in the keyframe nearest in time, for a mover that came and went between keyframes."""
    view, camera = int((world.views.frames - frame).abs().argmin()), world.camera
    signs = torch.cartesian_prod(*[torch.tensor([-0.5, 0.5])] * 3)
    corners = torch.tensor(box.centre) + (signs * torch.tensor(box.size)) @ torch.tensor(box.axes)
    pose = world.views.T_world_camera[view].float()
    pixels = camera.project((corners - pose[:3, 3]) @ pose[:3, :3]) + 0.5
    places = (pixels / torch.tensor([camera.width, camera.height])).nan_to_num(0.5)
    (left, top), (right, bottom) = places.amin(0).clamp(0, 0.99).tolist(), places.amax(0).clamp(0.01, 1).tolist()
    return BestView(view, (left, top, right, bottom))
