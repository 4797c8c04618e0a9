"""Dense bundle adjustment over poses, disparity grids and the camera."""

from quorum.ba.adjoint import ConvergenceWarning
from quorum.ba.embedding import embedding_corners, embedding_term
from quorum.ba.kernels import reproject
from quorum.ba.layer import BundleAdjustment
from quorum.ba.problem import CameraPrior, DisparityPrior, Embedding, Problem, State
from quorum.ba.solver import Solution, solve
from quorum.ba.terms import Term

__all__ = [
    "BundleAdjustment",
    "CameraPrior",
    "ConvergenceWarning",
    "DisparityPrior",
    "Embedding",
    "Problem",
    "Solution",
    "State",
    "Term",
    "embedding_corners",
    "embedding_term",
    "reproject",
    "solve",
]
