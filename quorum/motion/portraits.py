"""What a mover is, and where it is seen best."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from quorum.field.store import Field
from quorum.field.vocabulary import CATEGORIES
from quorum.mapping import Map
from quorum.mapping.crops import embed_crops
from quorum.mapping.naming import MOVABILITY, SURFACES, category_embeddings, category_odds, identify, turned
from quorum.mapping.objects import MOVABLE, BestView, Box, MapObject
from quorum.mapping.people import OF_BODY, PEOPLE
from quorum.models import Encoder
from quorum.models.encoder import Describer
from quorum.motion.backdrop import Backdrop
from quorum.motion.placement import Course, Numbers, outline
from quorum.motion.probes import Probe, Probes
from quorum.motion.superpixels import Array, resized

CUT_OFF = 0.2  # what a view is worth in which a border cuts the mover
MISFIT = 0.15  # halves it: the outline is then a part of the mover, or has taken in something else
POOR = 0.01  # of the best; such a keyframe shows a sliver of the mover, or something else
PLAIN = 6.0  # the median difference of its superpixels' colours from their median
DOUBT = 0.1  # the probability of a guise under which a plain thing, seen alone, is no person
CONVINCING = 0.6  # what that probability must come to, with and without the surroundings together
CROPS, KEYFRAMES = 3, 6
# Clothes that move are being worn, and a figure that walks is no mannequin.
GUISES = OF_BODY | torch.tensor([category.name in ("doll", "figurine") for category in CATEGORIES])


def portray(
    world: Map,
    numbers: Numbers,
    course: Course,
    probes: Probes,
    backdrop: Backdrop,
    field: Field | None,
    encoder: Encoder | None,
) -> tuple[MapObject, float] | None:
    """Return the object of some tracks, with nothing observed yet, or None if no model has seen it.

    Also return the prior that the track moves, which allows that it may be a patch of wall or floor.
    """
    quality = np.array([glimpse.area**0.5 * (1 if glimpse.whole else CUT_OFF) for glimpse in course.glimpses])
    quality /= 1 + (course.misfits / MISFIT) ** 4
    order = np.argsort(-quality, kind="stable").tolist()
    frames = [probes.frames[glimpse.probe] for glimpse in course.glimpses]
    footage, views = backdrop.footage, backdrop.slots
    keyed = [slot for slot in order if frames[slot] in views and quality[slot] > POOR * quality.max()]

    def mask(slot: int, shape: tuple[int, ...]) -> Tensor:
        pixels = outline(probes[course.glimpses[slot].probe], numbers).astype(np.float32)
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
    seen = functional.normalize(functional.normalize(torch.stack(parts), dim=1).sum(0), dim=0)
    feature, model = seen, str(world.encoder)
    if GUISES[(category_embeddings(model) @ seen).masked_fill(SURFACES, -1).argmax()]:
        wanted = PEOPLE
        # A plain or unconvincing thing may be named after a bystander, so it is shown once more on its own.
        plain = _contrast(probes[course.glimpses[order[0]].probe], numbers) < PLAIN
        human = float(category_odds(seen, model)[GUISES].sum())
        if isinstance(encoder, Describer) and (plain or human < CONVINCING):
            pixels = mask(order[0], size) > 0
            (alone,) = embed_crops(encoder, [(_alone(footage.images[frames[order[0]]], pixels), pixels)])
            if category_odds(alone, model)[GUISES].sum() < max(DOUBT, CONVINCING - human):
                wanted = ~GUISES & (MOVABILITY > MOVABLE)
        feature = turned(seen, wanted, model)
    label, movability = identify(feature, model, thing=True)

    best = keyed[0] if keyed and quality[keyed[0]] > 0.5 * quality.max() else order[0]
    if keyed:
        view = BestView(views[frames[keyed[0]]], course.glimpses[keyed[0]].region)
    else:
        view = _place_in(world, (backdrop.around(frames[best]) or [0])[0], course.box(best))
    return MapObject(0, label, course.box(best), feature, view, movability), identify(seen, model)[1]


def _alone(image: Array, mask: Tensor) -> Array:
    """Return a picture with nothing but a plain ground around the mask."""
    inside = mask.numpy()
    return np.where(inside[..., None], image, np.uint8((image[inside].mean() + 112) % 256))


def _contrast(probe: Probe, numbers: Numbers) -> float:
    colours = probe["colour"][np.isin(probe["track"], numbers)]
    return float(np.median(np.linalg.norm(colours - np.median(colours, 0), axis=1)))


def _pooled(grid: Tensor, mask: Tensor) -> Tensor:
    weight = mask.square()[..., None]
    return (grid * weight).sum((0, 1)) / (weight.sum() + 1e-9)


def _place_in(world: Map, view: int, box: Box) -> BestView:
    """Return where a box is in a view, for a mover that no keyframe shows."""
    camera = world.camera
    signs = torch.cartesian_prod(*[torch.tensor([-0.5, 0.5])] * 3)
    corners = torch.tensor(box.centre) + (signs * torch.tensor(box.size)) @ torch.tensor(box.axes)
    pose = world.views.T_world_camera[view].float()
    pixels = camera.project((corners - pose[:3, 3]) @ pose[:3, :3]) + 0.5
    places = (pixels / torch.tensor([camera.width, camera.height])).nan_to_num(0.5)
    (left, top), (right, bottom) = places.amin(0).clamp(0, 0.99).tolist(), places.amax(0).clamp(0.01, 1).tolist()
    return BestView(view, (left, top, right, bottom))
