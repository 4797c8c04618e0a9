"""What the system asks of a matcher. Positions are in grid cells, with cell centres at integers."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from quorum.native.kernels import CELL

__all__ = ["CELL", "Matcher", "Matches", "Reach"]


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
