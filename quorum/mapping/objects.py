"""What the map knows about one thing. Lengths are in the map's frame and units."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from quorum.geometry.similarity import Similarity

Vector = tuple[float, float, float]
MotionClass = Literal["static", "movable_static", "moving"]
Status = Literal["unchanged", "displaced", "removed", "new", "not_observed"]

MOVABLE = 0.5  # the prior from which a thing could move


def vector(values: Tensor) -> Vector:
    """Return a tensor (3,) as plain numbers."""
    x, y, z = values.tolist()
    return x, y, z


@dataclass(frozen=True)
class Box:
    """An oriented box."""

    centre: Vector
    size: Vector  # full lengths along `axes`
    axes: tuple[Vector, Vector, Vector] = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))  # unit; the last is up

    @property
    def extent(self) -> Vector:
        """The full size along the world's axes."""
        return vector(_tensor(self.size) @ _tensor(self.axes).abs())

    def transformed(self, change: Similarity) -> "Box":
        """Return the same box in another world frame."""
        x, y, z = map(vector, _tensor(self.axes) @ change.T_new_old[:3, :3].T)
        return Box(vector(change.points(_tensor(self.centre))), vector(change.scale * _tensor(self.size)), (x, y, z))


@dataclass(frozen=True)
class BestView:
    """Where a thing is seen best."""

    view: int  # index in `Map.views`
    region: tuple[float, float, float, float]  # left, top, right and bottom, as shares of the image


@dataclass(frozen=True)
class Observation:
    """What watching a thing showed. With `seconds` at 0 it was never seen to move, but never seen to be still."""

    moving: bool = False
    score: float = 0.0  # o: the 75th percentile of its Mahalanobis distance from standing still
    confidence: float = 0.0  # κ = φ·γ
    probability: float = 0.0  # that it moved, calibrated
    seconds: float = 0.0  # for how long it was watched


@dataclass(frozen=True)
class Waypoint:
    """Where a mover's centre was at one time."""

    frame: int
    timestamp: float
    centre: Vector


@dataclass(frozen=True)
class Change:
    """What one visit showed of a thing that the map had, or gained. The first video is visit 0."""

    visit: int
    status: Status
    origin: Box | None = None  # where a displaced thing had been


@dataclass(frozen=True, eq=False)
class MapObject:
    """One thing in the map."""

    id: int  # from 1; kept by saving and by later visits
    label: str
    box: Box  # a mover's is where it was seen best
    feature: Tensor  # (d,) float32, unit, in the language space of `Map.encoder`
    best_view: BestView
    movability: float = 0.0  # ρ: the prior that its kind of thing can move
    observed: Observation = Observation()
    track: tuple[Waypoint, ...] = ()  # movers only
    history: tuple[Change, ...] = ()  # empty until there is a second visit
    part_of: int | None = None  # the id of what a later visit showed it to be a piece of, by their leaving together

    @property
    def motion(self) -> MotionClass:
        """Whether it was seen to move, could move, or neither."""
        if self.observed.moving:
            return "moving"
        return "movable_static" if self.movability >= MOVABLE else "static"

    @property
    def confidence(self) -> float:
        """The confidence in `motion`."""
        if self.observed.moving:
            return self.observed.probability
        return (1 - self.observed.probability) * max(self.movability, 1 - self.movability)

    @property
    def status(self) -> Status | None:
        """What the latest visit showed, or None if there has been only one."""
        return self.history[-1].status if self.history else None

    @property
    def present(self) -> bool:
        """False if it was gone when its place was last seen, or is only a piece of another."""
        seen = [change.status for change in self.history if change.status != "not_observed"]
        return seen[-1:] != ["removed"] and self.part_of is None

    def transformed(self, change: Similarity) -> "MapObject":
        """Return the same thing in another world frame."""
        track = tuple(replace(point, centre=vector(change.points(_tensor(point.centre)))) for point in self.track)
        history = tuple(
            replace(entry, origin=entry.origin and entry.origin.transformed(change)) for entry in self.history
        )
        return replace(self, box=self.box.transformed(change), track=track, history=history)


def _tensor(values: object) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)
