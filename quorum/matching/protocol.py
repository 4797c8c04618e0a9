"""What the system asks of a matcher. Positions are in grid cells, with cell centres at integers."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from quorum.native import indices
from quorum.native.kernels import CELL

__all__ = ["CELL", "Adviser", "DepthAdvice", "Matcher", "Matches", "Reach", "SparseMatcher", "distinct"]


class Reach(Enum):
    """How wrong the guess may be."""

    NEAR = auto()  # about half a cell
    MEDIUM = auto()  # a few cells
    FAR = auto()  # a sixth of the image


class Matches(NamedTuple):
    """Where each source cell is in each edge's target."""

    position: Tensor  # (edges, 2, h, w), x first
    information: Tensor  # (edges, 3, h, w): xx, xy, yy of an inverse covariance with eigenvalues in [0, 1]

    @property
    def confidence(self) -> Tensor:
        """Half the trace of the information, (edges, h, w): 0 for no match, 0.5 for a clear straight edge."""
        return 0.5 * (self.information[:, 0] + self.information[:, 2])

    def squared_error(self, position: Tensor) -> Tensor:
        """Return rᵀ·information·r, (edges, h, w), for predicted positions (edges, 2 or more, h, w)."""
        x, y = (position[:, :2] - self.position).unbind(1)
        xx, xy, yy = self.information.unbind(1)
        return ((xx * x).addcmul_(xy, y, value=2).mul_(x)).addcmul_(yy * y, y).clamp_(min=0)


class Matcher(Protocol):
    """Finds each cell of a source frame in a target frame."""

    def describe(self, image: NDArray[np.uint8]) -> Tensor:
        """Return the features of an RGB image whose sides are multiples of `CELL`."""

    def match(
        self,
        sources: Sequence[Tensor],
        targets: Sequence[Tensor],
        guess: Tensor,
        reach: Reach,
        hint: Tensor | None = None,
    ) -> Matches:
        """Match each pair of features, from `guess` (edges, 2, h, w) and also from `guess + hint`."""


@runtime_checkable
class SparseMatcher(Protocol):
    """A matcher that saves time by leaving cells out. Tracking uses this where a matcher has it."""

    def match_sparse(
        self,
        sources: Sequence[Tensor],
        targets: Sequence[Tensor],
        guess: Tensor,
        reach: Reach,
        hint: Tensor | None = None,
    ) -> Matches:
        """Like `match`, but `guess`, `hint` and the result hold only the cells [::2, ::2]. Units stay whole cells."""


class DepthAdvice(Protocol):
    """What a learned matcher has concluded about one keyframe's depth."""

    @property
    def damping(self) -> Tensor:
        """What to add (h, w) to each disparity's curvature, in units of the information, at a median disparity of 1."""

    def upsample(self, disparity: Tensor) -> Tensor:
        """Return a disparity (h, w) at the working size."""


@runtime_checkable
class Adviser(Protocol):
    """A matcher that also advises on depth. The graph uses these methods where a matcher has them."""

    def match_with_state(
        self, sources: Sequence[Tensor], targets: Sequence[Tensor], guess: Tensor, reach: Reach, hint: Tensor | None
    ) -> tuple[Matches, Tensor]:
        """Return the result of `match`, and a state (edges, ...) for `advise`."""

    def advise(self, states: Tensor, earlier: Any, share: float) -> DepthAdvice:
        """Return the advice from the states of `share` of a keyframe's edges. `earlier` is the last advice, or None."""


def distinct(sources: Sequence[Tensor], targets: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """Return the features stacked with each frame once, and the indices of the sources and the targets in them."""
    frames = {id(features): features for features in (*sources, *targets)}
    slot, stacked = {key: index for index, key in enumerate(frames)}, torch.stack(list(frames.values()))
    source, target = (indices([slot[id(features)] for features in side], stacked.device) for side in (sources, targets))
    return stacked, source, target
