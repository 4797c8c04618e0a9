"""A closer look at regions: their embeddings from crops of their best views, within a budget."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import starmap
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from quorum.geometry.view import Footage
from quorum.mapping.crops import embed_crops
from quorum.mapping.instances import language
from quorum.mapping.regions import Regions, totals
from quorum.mapping.sightings import ranked_views, silhouette
from quorum.models.encoder import Describer
from quorum.passes import releasing

if TYPE_CHECKING:
    from quorum.mapping.map import Map

VIEWS = 3  # of each region, while the budget lasts
SMALL = 0.008  # share of the image under which a thing's own tokens say more about its surroundings than about it
LARGE_WEIGHT, SMALL_WEIGHT = 0.5, 2.0  # of the crops, against 1 for the voxels


@dataclass(frozen=True)
class Looks:
    """What is needed to crop and describe a map's regions."""

    world: "Map"
    footage: Footage
    encoder: Describer

    def features(self, regions: Regions, chosen: Tensor, budget: int) -> Tensor:
        """Return the regions' unit embeddings (r, d), from their voxels and from up to `budget` crops.

        The `chosen` regions get one crop each, in order. What is left goes to further views, of the last ones first.
        """
        dense, elements, cropping = language(regions, self.world), regions.elements(), chosen[:budget].tolist()
        if not cropping:
            return dense
        ranked = list(zip(cropping, ranked_views(self.world, [elements[n] for n in cropping], VIEWS), strict=True))
        shots = [(views[rank], n) for rank in range(VIEWS) for n, views in reversed(ranked) if rank < len(views)]
        shots, camera = sorted(shots[:budget]), self.footage.camera
        image = lru_cache(1)(lambda view: self.footage.images[int(self.world.views.frames[view])])
        cover = torch.zeros(len(regions), 1)

        def sighting(view: int, region: int) -> tuple[NDArray[np.uint8], Tensor]:
            mask = silhouette(self.world, elements[region], view, camera.height, camera.width)
            cover[region] = max(float(cover[region]), np.count_nonzero(mask) / mask.numel())
            return image(view), mask

        embeddings = embed_crops(self.encoder, starmap(sighting, releasing(shots)))
        cropped = F.normalize(totals(embeddings, torch.tensor(shots)[:, 1], len(regions)), dim=1)
        weights = LARGE_WEIGHT + (SMALL_WEIGHT - LARGE_WEIGHT) / (1 + (cover / SMALL).square())
        return F.normalize(dense + weights * cropped, dim=1)
