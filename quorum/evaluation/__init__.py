"""Scores against ground truth."""

from quorum.evaluation.trajectory import Score, score_trajectory
from quorum.evaluation.tum import Evaluation, evaluate_tum

__all__ = ["Evaluation", "Score", "evaluate_tum", "score_trajectory"]
