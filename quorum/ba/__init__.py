"""Dense bundle adjustment over poses, disparity grids and the camera."""

from quorum.ba.kernels import embedding_corners, reproject
from quorum.ba.problem import CameraPrior, DisparityPrior, Embedding, Problem, State
from quorum.ba.solver import Solution, solve

__all__ = [
    "CameraPrior",
    "DisparityPrior",
    "Embedding",
    "Problem",
    "Solution",
    "State",
    "embedding_corners",
    "reproject",
    "solve",
]
