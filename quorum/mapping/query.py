"""Answering a query with objects."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from quorum.errors import QuorumError
from quorum.mapping import search
from quorum.mapping.language import Query, readings
from quorum.mapping.objects import MapObject, MotionClass, Status, Vector

if TYPE_CHECKING:
    from quorum.mapping.map import Map

LIMIT = 10  # for a bare description; a filter asks for all that pass it


@dataclass(frozen=True)
class Hit:
    """An object as a result, in the trajectory's frame and units. `Map.object(id)` has the rest."""

    id: int
    label: str
    score: float  # in [0, 1]; an ordering
    centre: Vector
    extent: Vector  # full size along the world's axes
    motion: MotionClass
    confidence: float  # in `motion`
    status: Status | None  # at the latest visit, if there was more than one

    @classmethod
    def of(cls, thing: MapObject, score: float) -> "Hit":
        """Return the result for one object."""
        box = thing.box
        return cls(thing.id, thing.label, score, box.centre, box.extent, thing.motion, thing.confidence, thing.status)

    def to_json(self) -> dict[str, Any]:
        """Return the fields as plain JSON values, `status` only if there is one."""
        fields = asdict(self) | {"centre": list(self.centre), "extent": list(self.extent)}
        return {name: value for name, value in fields.items() if value is not None}


class Answer(list[Hit]):
    """Hits, best first, with the query as it was `understood`, and a `note` if a filter left nothing."""

    def __init__(self, hits: Iterable[Hit], understood: Query, note: str | None = None) -> None:
        super().__init__(hits)
        self.understood, self.note = understood, note


def answer(world: "Map", question: str | Query, limit: int | None) -> Answer:
    """Answer the first reading of a question that finds something, or else the last."""
    if limit is not None and limit < 1:
        raise QuorumError(f"The limit on results must be at least 1, not {limit}.")
    for query in [question] if isinstance(question, Query) else readings(question):
        if query.subject is None:
            matches = [(thing, 1.0) for thing in world.objects]
        else:
            matches = search.find_objects(world, query.subject)
        hits = [Hit.of(thing, score * _fit(thing, query)) for thing, score in matches if _passes(thing, query)]
        if hits:
            break
    hits.sort(key=lambda hit: -hit.score)
    bare = query.subject is not None and not query.filtered
    return Answer(hits[: limit or (LIMIT if bare else None)], query, None if hits else _why(world, query, len(matches)))


def _passes(thing: MapObject, query: Query) -> bool:
    if query.motion and thing.motion not in query.motion:
        return False
    if query.moved is not None and query.moved != (thing.observed.moving or thing.status == "displaced"):
        return False
    if query.status and thing.status not in query.status:
        return False
    return thing.present or (thing.status == "removed" and query.status is not None and thing.part_of is None)


def _fit(thing: MapObject, query: Query) -> float:
    """Return the probability that a thing has one of the motion classes asked for."""
    if not query.motion:
        return thing.observed.probability if query.moved and thing.status != "displaced" else 1.0
    moved, movable = thing.observed.probability, thing.movability
    shares = {"moving": moved, "movable_static": (1 - moved) * movable, "static": (1 - moved) * (1 - movable)}
    return sum(shares[name] for name in query.motion)


def _why(world: "Map", query: Query, matches: int) -> str | None:
    if query.status and world.visits == 1:
        return "The map has one visit, so nothing is known about changes. Add another with `quorum run --map`."
    if query.filtered and not len(world.masks):
        return "This map is a live snapshot, or from a release that did not measure motion."
    if query.subject is None or not matches:
        return None
    reason = "but none passes the filter" if query.filtered else "but only among removed things"
    return f'The map has {matches} like "{query.subject}", {reason}.'
