"""The ways to colour a map, and their legends."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch.nn import functional as F

from quorum.geometry.pose import transform
from quorum.mapping import Answer, Map
from quorum.mapping.surface import TRUSTED, resample
from quorum.pipeline.drawing import Floats
from quorum.pipeline.palette import FAINT, MOTION, MOTION_WORDS, TRUST, Colour, Pixels, css, field_colours, ramp
from quorum.viewer.cloud import Cloud

RGB, FIELD, STABILITY, MOVEMENT, CHANGE, QUERY = "RGB", "Field PCA", "Stability", "Motion class", "Change", "Query"
HEAT = (120, 70, 190), (235, 60, 130), (255, 110, 50), (255, 190, 30), (255, 240, 70)
STATUS: dict[str, Colour] = {
    "unchanged": MOTION["static"],
    "displaced": MOTION["movable_static"],
    "new": (110, 225, 130),
    "removed": MOTION["moving"],
    "not_observed": (105, 115, 190),
}
COOL, WARM = 0.4, 0.55  # relevance at which heat begins to show, and hides the map's own colour
UNSTABLE_VIEWS = 48
FRINGE = 2  # cells


class Colouring:
    """One map's colourings. `heat` (v,) is how well its voxels answer the current question."""

    def __init__(self, world: Map) -> None:
        self.world = world
        self.heat: Floats | None = None

    @property
    def modes(self) -> list[str]:
        """Those that this map has the data for."""
        world = self.world
        has = {RGB: True, FIELD: world.searchable, STABILITY: True, MOVEMENT: bool(world.objects)}
        return [mode for mode, able in (has | {CHANGE: world.visits > 1, QUERY: self.heat is not None}).items() if able]

    def colours(self, mode: str, cloud: Cloud) -> Pixels:
        """Return the colours (n, 3) of a cloud of this map."""
        world = self.world
        if mode == FIELD:
            return cloud.tinted(self._field)
        if mode == STABILITY:
            return cloud.tinted(ramp(self._stability, TRUST))
        if mode == QUERY and self.heat is not None:
            warmth = (self.heat - COOL) / (1 - COOL)
            return cloud.tinted(ramp(warmth, HEAT), ((self.heat - COOL) / (WARM - COOL)).clip(0, 1))
        if mode in (MOVEMENT, CHANGE):
            tints = np.full((_ids(world), 3), FAINT, np.uint8)
            for thing in world.objects:
                tints[thing.id] = MOTION[thing.motion] if mode == MOVEMENT else STATUS[thing.status or "unchanged"]
            return cloud.tinted(tints[world.members.numpy()])
        return cloud.colours

    @cached_property
    def unstable(self) -> tuple[Floats, Pixels]:
        """The points (m, 3) that some keyframes saw but left out of the map as unstable, and their colours."""
        views, points, values = self.world.views, [torch.empty(0, 3)], [torch.empty(0)]
        for index in range(0, len(views), 1 + len(views) // UNSTABLE_VIEWS):
            view = views[index]
            height, width = view.stability.shape
            disparity = resample(view.disparity[..., None], (height, width), "nearest-exact")
            local = self.world.camera.resized(width, height).rays() / disparity
            # A mover's fringe has the depth of what is behind it.
            inner = F.max_pool2d(view.stability[None], 2 * FRINGE + 1, 1, FRINGE)[0] < TRUSTED
            chosen = inner & (disparity[..., 0] > 0)
            points.append(transform(view.T_world_camera.float(), local[chosen]))
            values.append(view.stability[chosen])
        return torch.cat(points).numpy(), ramp(torch.cat(values).numpy(), TRUST)

    @cached_property
    def _field(self) -> Pixels:
        return field_colours(self.world)

    @cached_property
    def _stability(self) -> Floats:
        """Each voxel's, in the keyframe that first saw it."""
        voxels, grids = self.world.voxels, self.world.views.stability
        if not len(voxels.anchors):
            return np.empty(0)
        height, width = grids.shape[1:]
        x, y = self.world.camera.resized(width, height).sees(voxels.positions)[0].round().long().T
        return grids[voxels.anchors, y.clamp(0, height - 1), x.clamp(0, width - 1)].float().numpy()


def heat_of(world: Map, answer: Answer) -> Floats:
    """Return how well each voxel (v,) fits an answer. With a filter, only the objects that passed it are warm."""
    scores = np.zeros(_ids(world), np.float32)
    for hit in answer:
        scores[hit.id] = hit.score
    own, asked = scores[world.members.numpy()], answer.understood
    if asked.subject is None or asked.filtered:
        return np.where(own > 0, 0.6 + 0.4 * own, 0)
    return np.maximum(own, world.relevance(asked.subject).numpy())


def legend(mode: str) -> str:
    """Return HTML that explains a mode's colours."""
    body = {
        RGB: "",
        FIELD: "Like colours are like things",
        STABILITY: _scale("moves", TRUST, "agrees across views"),
        QUERY: _scale("weak match", HEAT, "strong"),
        MOVEMENT: _keys({MOTION_WORDS[name]: colour for name, colour in MOTION.items()}),
        CHANGE: _keys({name.replace("_", " "): colour for name, colour in STATUS.items()}),
    }[mode]
    return f'<div class="q q-legend" data-mode="{mode}">{body}</div>'


def _ids(world: Map) -> int:
    return 1 + max((thing.id for thing in world.objects), default=0)


def _scale(low: str, stops: Sequence[Colour], high: str) -> str:
    return f'{low}<i style="background:linear-gradient(90deg,{",".join(map(css, stops))})"></i>{high}'


def _keys(colours: dict[str, Colour]) -> str:
    return "".join(f'<span><u style="background:{css(colour)}"></u>{name}</span>' for name, colour in colours.items())
