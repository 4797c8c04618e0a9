"""Which objects of the static map are a mover, fused while it stood still."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from quorum.field.vocabulary import KINDS
from quorum.mapping import Map
from quorum.mapping.naming import is_surface
from quorum.mapping.objects import MapObject
from quorum.mapping.people import BODY
from quorum.motion.backdrop import TRUSTED
from quorum.motion.movers import Mover, akin
from quorum.motion.observation import Looks
from quorum.motion.placement import outline
from quorum.motion.probes import Probes
from quorum.motion.superpixels import SHADES, resized
from quorum.motion.tracks import colour_bins, histogram, likeness
from quorum.passes import releasing

NEAR = 0.3  # of a mover's longest side, beyond its box
SCRAP = 0.15  # of the area of a mover's largest side; less is a smear of its outline, and may have any colour
REMAINS = 0.8  # likewise; what is less, and was passed through by the mover, is not a second solid thing
GRAZED = 0.1  # of its longest side, by which its box may miss what it passes through
SOON = 10  # probes
ALIKE = 0.65  # colours
SAMPLES, VIEWS = 64, 8
SAME_DEPTH = 0.06
RIM = 5  # pixels across
SEEN_THROUGH = 0.9  # the ratio of depths from which a view sees past a voxel


def find_ghosts(world: Map, looks: Mapping[int, Looks], movers: Sequence[Mover], probes: Probes) -> list[int]:
    """Return the ids of the static objects that are one of the movers."""
    things = [thing for thing in world.objects if not is_surface(thing.label)]
    if not things or not movers:
        return []
    segments = world.views.segments.tolist()
    ghosts = []
    for thing, related in zip(things, akin(things, [mover.thing for mover in movers], str(world.encoder)), strict=True):
        suspects = [
            (mover, kin)
            for mover, kin in zip(movers, related, strict=True)
            if max(thing.box.size) <= 2 * max(mover.thing.box.size)
            and segments[mover.thing.best_view.view] == segments[thing.best_view.view]
        ]
        if suspects and len(voxels := (world.members == thing.id).nonzero()[:, 0]):
            ghosts += [thing.id] * any(
                _is_ghost(world, thing, voxels, looks.get(thing.id), mover, probes)
                if kin
                else _is_misnamed(world, thing, voxels, mover, probes)
                for mover, kin in suspects
            )
    return ghosts


def _is_ghost(world: Map, thing: MapObject, voxels: Tensor, looks: Looks | None, mover: Mover, probes: Probes) -> bool:
    """A ghost resembles the mover, and lies on its path or is missing from its place in other views.

    A twin that stands beside the path is told by being seen while the mover is somewhere else.
    """
    size = np.array(mover.thing.box.size)
    gaps = mover.course.gaps(thing.box.centre, size) / size.max()
    shown = np.empty(0, np.intp) if looks is None else looks.probe[looks.cells > 0.2 * looks.cells.max()]
    times = mover.course.probes[:, None]
    delays = KDTree(shown[:, None]).query(times)[0] if len(shown) else np.full(len(times), SOON)
    twin, near = ((delays == 0) & (gaps > 2 * NEAR)).sum() > 2 + 0.3 * (delays == 0).sum(), gaps.min() < NEAR
    both = 0 if looks is None else (delays == 0).sum() / len(shown)  # a ghost is covered while the mover is there
    if thing.label in BODY - KINDS["people"] and looks is not None and (twin or both < 0.5):
        return _is_misnamed(world, thing, voxels, mover, probes)  # shoes and clothes also lie about where people walk
    area = len(voxels) * world.voxel_size**2 / np.sort(size)[1:].prod()
    if (area < SCRAP and near and not twin) or (area < REMAINS and gaps.min() <= GRAZED * (not twin)):
        return True
    places, ratios = _in_views(world, voxels)
    if _covered(world, places, ratios, mover, probes) > 0.5:
        return True
    if not _alike(world, voxels, mover):
        return False
    # The track begins or ends in it, or covers it whenever it is in view.
    if not twin and both < 0.5 and (((delays < SOON) | (looks is None)) & (gaps < NEAR / 2)).any():
        return True
    return bool(near or not twin) and _vacated(ratios) > 0.5


def _is_misnamed(world: Map, thing: MapObject, voxels: Tensor, mover: Mover, probes: Probes) -> bool:
    """A plain thing may get any name, so one of another kind is a ghost if place, colours and outline all agree."""
    size = np.array(mover.thing.box.size)
    return bool(
        mover.course.gaps(thing.box.centre, size).min() < NEAR * size.max()
        and _alike(world, voxels, mover)
        and _covered(world, *_in_views(world, voxels), mover, probes) > 0.5
    )


def _alike(world: Map, voxels: Tensor, mover: Mover) -> bool:
    lab = cv2.cvtColor(world.colours[voxels].numpy()[None], cv2.COLOR_RGB2Lab)[0] * SHADES
    return likeness(histogram(colour_bins(lab), np.ones(len(lab))), mover.colours) >= ALIKE


def _in_views(world: Map, voxels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the pixels (views, n, 2) of some of the voxels, and their depth over the view's, or NaN if it has none."""
    points = world.centres[voxels[torch.linspace(0, len(voxels) - 1, SAMPLES).long()]]
    poses, (height, width) = world.views.T_world_camera.float(), world.views.disparity.shape[1:]
    local = (points - poses[:, None, :3, 3]) @ poses[:, :3, :3]
    pixels, shown = world.camera.resized(width, height).sees(local)
    places = (pixels * shown[..., None]).round().long()
    ratios = torch.full(shown.shape, torch.nan)
    for views in releasing(shown.any(1).nonzero()[:, 0].split(VIEWS)):
        at = views[:, None], places[views, :, 1], places[views, :, 0]
        known = shown[views] & (world.views.confidence[at] > TRUSTED)
        ratios[views] = (world.views.disparity[at] * local[views, :, 2]).where(known, torch.nan)
    return places, ratios


def _vacated(ratios: Tensor) -> float:
    """Return the share of some voxels that two views or more see past."""
    return float((ratios < SEEN_THROUGH).float().mean(1).topk(2).values[1]) if len(ratios) > 1 else 0.0


def _covered(world: Map, places: Tensor, ratios: Tensor, mover: Mover, probes: Probes) -> float:
    """Return the share of some voxels that lie within a mover's outline, in the views that show them best."""
    seen, covered = (ratios - 1).abs() < SAME_DEPTH, 0
    slots = {probes.frames[glimpse.probe]: glimpse.probe for glimpse in mover.course.glimpses}
    best = seen.sum(1).argsort(descending=True, stable=True)[:VIEWS]
    for view, frame in zip(best.tolist(), world.views.frames[best].tolist(), strict=True):
        if frame in slots:
            mask = cv2.dilate(
                outline(probes[slots[frame]], mover.numbers).astype(np.uint8), np.ones((RIM, RIM), np.uint8)
            )
            x, y = places[view, seen[view]].numpy().T
            covered += int(resized(mask, world.views.disparity.shape[1:], cv2.INTER_NEAREST_EXACT)[y, x].sum())
    return covered / max(int(seen[best].sum()), 1)
