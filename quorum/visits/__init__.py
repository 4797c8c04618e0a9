"""Memory across visits: find a new map in an earlier one, say what changed, and join the two."""

from dataclasses import replace

import torch

from quorum.errors import QuorumError
from quorum.geometry.similarity import Similarity
from quorum.mapping import Map
from quorum.mapping.views import main_views
from quorum.models.encoder import Describer, Encoder
from quorum.visits.changes import compare
from quorum.visits.merge import merge
from quorum.visits.relocalise import relocalise

__all__ = ["check_revisitable", "revisit"]


def check_revisitable(earlier: Map, encoder: str | None) -> None:
    """Raise unless a map made with this encoder can be compared with `earlier`."""
    if earlier.encoder is None or encoder is None:
        raise QuorumError("visits compare objects, which `--config geometry` does not find")
    if earlier.encoder != encoder:
        raise QuorumError(f"the earlier map was embedded with {earlier.encoder}, and this visit with {encoder}")


def revisit(earlier: Map, later: Map, encoder: Encoder | None = None) -> tuple[Map, Similarity]:
    """Return `earlier` brought up to date, in its own frame, and the change from the frame of `later` to that.

    An encoder names better the things that are told apart only now, by having moved.
    """
    check_revisitable(earlier, later.encoder)
    earlier, later = _main_segment(earlier), _main_segment(later)
    change = relocalise(earlier, later)
    describer = encoder if isinstance(encoder, Describer) else None
    return merge(compare(earlier, later.transformed(change), describer)), change


def _main_segment(world: Map) -> Map:
    """Return the map without the voxels and objects of segments whose place is unknown. Their views stay."""
    main = main_views(world.views.segments)
    objects = tuple(thing for thing in world.objects if main[thing.best_view.view])
    listed = torch.isin(world.members, torch.tensor([thing.id for thing in objects], dtype=torch.long))
    return replace(world, objects=objects, members=world.members * listed).keeping(main[world.voxels.anchors])
