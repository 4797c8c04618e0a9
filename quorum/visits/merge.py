"""One map from two visits: what the later one saw, and of the earlier one what it did not."""

from dataclasses import replace

import torch
from scipy.spatial import KDTree
from torch import Tensor

from quorum.field.pca import AffineMap, Moments
from quorum.geometry.pose import inverse, transform
from quorum.mapping import Map, MapObject
from quorum.mapping.naming import category_odds, is_surface, kinship
from quorum.mapping.objects import BestView, Change, Observation, Status
from quorum.mapping.views import PackedViews
from quorum.mapping.voxels import Voxels
from quorum.visits.carrying import carried_region, carried_view
from quorum.visits.changes import Comparison

NEAR = 1.5  # voxel edges within which two visits saw the same surface
CLAIMED = 0.3  # the share of a later object's voxels that makes it part of the earlier objects there
DETAIL = 0.4  # of an earlier object's voxels
MIN_NEWS = 30  # voxels that only an earlier view saw, for that view to be kept
BASIS_SAMPLES = 20_000


def merge(verdicts: Comparison) -> Map:
    """Return the updated map, with the earlier ids."""
    earlier, later = verdicts.earlier.world, verdicts.later.world
    radius = NEAR * max(earlier.voxel_size, later.voxel_size)
    statuses = {thing.id: verdicts.status(thing) for thing in earlier.objects}
    moved = [number for number, status in statuses.items() if status in ("displaced", "removed")]
    staying = ~torch.isin(earlier.members, torch.tensor(moved, dtype=torch.long))
    members, sources = _identities(staying, verdicts, radius)

    sighted = verdicts.earlier.voxels
    kept = staying & (sighted.same | ~sighted.seen) & (_nearest(earlier.centres, later.centres, radius) < 0)
    # A thing that was not seen has to keep all of itself, also where it touches what was.
    hidden = [number for number, status in statuses.items() if status == "not_observed"]
    kept |= torch.isin(earlier.members, torch.tensor(hidden, dtype=torch.long))
    known = {thing.id: thing for thing in earlier.objects}
    news = earlier.voxels.anchors[kept].bincount(minlength=len(earlier.views)) >= MIN_NEWS
    remembered = {known[number].best_view.view for number in known.keys() - sources.keys()}
    slots = {
        old: new for new, old in enumerate(sorted({*news.nonzero()[:, 0].tolist(), *remembered}), len(later.views))
    }
    carried = [carried_view(earlier, index, later, earlier.centres[kept], radius) for index in slots]
    views = later.views.extended(PackedViews.pack(carried))

    objects = []
    for number in sorted(known.keys() | sources.keys()):
        old, new = known.get(number), sources.get(number)
        if old is None:
            first = Change(earlier.visits, _first_status(sources[number], verdicts))
            objects.append(replace(sources[number], id=number, history=(first,)))
            continue
        if new is None:
            view = BestView(
                slots[old.best_view.view], carried_region(old.best_view.region, earlier.camera, later.camera)
            )
            new = replace(old, best_view=view, observed=Observation(), track=())
        origin = old.box if statuses[number] == "displaced" else None
        history = *old.history, Change(earlier.visits, statuses[number], origin)
        thing = replace(old, box=new.box if origin else old.box, history=history)
        objects.append(replace(thing, best_view=new.best_view, observed=new.observed, track=new.track))

    voxels, decoder = _joined_voxels(earlier.keeping(kept), later, slots, views)
    return replace(
        later,
        views=views,
        voxels=voxels,
        decoder=decoder,
        members=torch.cat([members, earlier.members[kept]]),
        objects=tuple(objects),
        scale=earlier.scale,
        ground=earlier.ground or later.ground,
        visits=earlier.visits + 1,
    )


def _first_status(thing: MapObject, verdicts: Comparison) -> Status:
    """What the earlier views show, though it was not told apart then, has not changed. Nor has a wall."""
    return "unchanged" if verdicts.later.verdicts[thing.id] == "there" or is_surface(thing.label) else "new"


def _identities(staying: Tensor, verdicts: Comparison, radius: float) -> tuple[Tensor, dict[int, MapObject]]:
    """Return the final id of each later voxel, and for each id that the later map shows, its object there."""
    earlier, later = verdicts.earlier.world, verdicts.later.world
    nearest = _nearest(later.centres, earlier.centres[staying], radius)
    members = torch.cat([earlier.members[staying], torch.zeros(1, dtype=torch.long)])[nearest]
    predecessors = {new: old for old, new in verdicts.successors.items()}
    sources: dict[int, MapObject] = {}
    shares: dict[int, int] = {}
    unused = 1 + max((thing.id for thing in earlier.objects), default=0)
    for thing in (thing for thing in later.objects if thing.part_of is None):
        own = later.members == thing.id
        claims = members[own & (members > 0)]
        owner = int(claims.mode().values) if len(claims) else 0
        if thing.id in predecessors:
            members[own], sources[predecessors[thing.id]] = predecessors[thing.id], thing
        elif (
            verdicts.later.verdicts[thing.id] == "gone"
            or len(claims) <= CLAIMED * own.sum()
            or _detail(thing, len(claims), earlier, owner)
        ):
            members[own], sources[unused] = unused, thing
            unused += 1
        else:
            count = int((claims == owner).sum())
            members[own & (members == 0)] = owner
            if count > shares.get(owner, 0) and verdicts.earlier.verdicts[owner] == "there":
                shares[owner], sources[owner] = count, thing
    return members, sources


def _detail(thing: MapObject, voxels: int, earlier: Map, owner: int) -> bool:
    """Return whether a later thing is a small part of an earlier one and of another kind, as a book on a desk is."""
    pair = torch.stack([thing.feature, earlier.object(owner).feature])
    ours, theirs = category_odds(pair, str(earlier.encoder)).argmax(1)
    small = voxels < DETAIL * (earlier.members == owner).sum()
    return bool(small and not kinship(str(earlier.encoder))[ours, theirs] and not is_surface(thing.label))


def _nearest(points: Tensor, others: Tensor, radius: float) -> Tensor:
    """Return the index of each point's nearest other within `radius`, or -1."""
    index = torch.from_numpy(KDTree(others.numpy()).query(points.numpy(), distance_upper_bound=radius)[1])
    return index.where(index < len(others), -1)


def _joined_voxels(earlier: Map, later: Map, slots: dict[int, int], views: PackedViews) -> tuple[Voxels, AffineMap]:
    """Return the later voxels and then the earlier ones, in one basis for the language of both."""
    moments = Moments(len(later.decoder.offset))
    for world in (earlier, later):
        moments.add(world.decoder(world.voxels.codes[:: 1 + len(world.members) // BASIS_SAMPLES].float()))
    basis = moments.fit(len(later.decoder.matrix))
    codes = []
    for world in (later, earlier):
        conversion = AffineMap(world.decoder.matrix @ basis.components, basis.encode(world.decoder.offset))
        codes.append(conversion(world.voxels.codes.float()))
    anchors = torch.tensor([slots.get(index, 0) for index in range(len(earlier.views))])[earlier.voxels.anchors]
    positions = transform(inverse(views.T_world_camera)[anchors], earlier.centres.double()[:, None])[:, 0].float()
    old = replace(earlier.voxels, anchors=anchors, positions=positions, codes=codes[1].half())
    new = replace(later.voxels, codes=codes[0].half())
    voxels = Voxels(**{name: torch.cat([values, getattr(old, name)]) for name, values in vars(new).items()})
    return voxels, AffineMap(basis.components.T.contiguous(), basis.mean)
