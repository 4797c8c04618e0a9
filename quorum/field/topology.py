"""Consumer 2: choose edges and loop candidates by what the keyframes show."""

from torch import Tensor

DISSIMILARITY_COST = 5.0  # cells of flow that a cosine of 0 is worth
CANDIDATES = 3
MIN_COSINE = 0.3  # descriptors are centred, so unrelated views score about 0


def pooled(codes: Tensor, stability: Tensor) -> Tensor:
    """Return a view's descriptor: the mean of its codes (rows, columns, c), weighted by their stability."""
    return stability.flatten() @ codes.flatten(0, 1) / (stability.sum() + 1e-6)


def edge_cost(flow: Tensor, cosine: Tensor) -> Tensor:
    """Return the cost of linking keyframes with this mean induced flow and this cosine of descriptors."""
    return flow + DISSIMILARITY_COST * (1 - cosine)


def retrieve(cosine: Tensor) -> list[int]:
    """Return the indices of the descriptors that are most like a query, best first."""
    values, order = cosine.topk(min(CANDIDATES, len(cosine)))
    return [int(index) for index in order[values >= MIN_COSINE]]
