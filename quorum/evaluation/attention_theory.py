"""The attention paper's closed forms, each beside a number that was reached without it."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from quorum.attention.policies import Policy
from quorum.attention.rates import Belief, Floats
from quorum.evaluation.attention_world import BUDGET, ELEMENTS, Scenes, simulate

SLOWDOWN = 1000  # the forms hold where changes are rare between two checks
STEPS = 4000


def check_theory(random: np.random.Generator) -> dict[str, dict[str, float]]:
    """Return `closed_form` and `numerical` for each claim, as staleness of slow elements times `SLOWDOWN`."""
    scenes = Scenes.draw(1, 1.0, False, random)
    rate, prior, weight = scenes.rate, scenes.prior, scenes.importance / scenes.importance.sum()
    uniform = np.full_like(weight, 1 / ELEMENTS)
    changes = np.broadcast_to(-np.expm1(-rate / SLOWDOWN), (STEPS, *rate.shape))

    def simulated(policy: Policy, assumed: Floats, importance: Floats) -> float:
        scheduler = Scenes(prior, rate, importance, importance).scheduler(policy, Belief.prior(assumed, 1), random)
        return SLOWDOWN * simulate(scheduler, changes, importance).item()

    a, b = np.sqrt(weight * prior), np.sqrt(weight * rate)
    optimum, misled = b.sum() ** 2 / (2 * BUDGET), a.sum() * (b**2 / a).sum() / (2 * BUDGET)
    gap = simulated("oldest", rate, uniform) - simulated("sqrt", rate, uniform)
    pairs = {
        "proposition_1_minimised": (optimum, _minimum((weight * rate).ravel())),
        "proposition_1_simulated": (optimum, simulated("sqrt", rate, weight)),
        "proposition_2_simulated": (misled, simulated("sqrt", prior, weight)),
        "variance_identity_simulated": (ELEMENTS / (2 * BUDGET) * np.sqrt(rate).var(), gap),
    }
    return {name: {"closed_form": float(form), "numerical": float(number)} for name, (form, number) in pairs.items()}


def _minimum(cost: Floats) -> float:
    """Return the least Σ cost / 2f over frequencies f that add up to the budget, by a general optimiser."""

    def staleness(logits: Floats) -> tuple[float, Floats]:
        shares = softmax(logits)
        terms = cost / (2 * BUDGET * shares)
        return terms.sum(), shares * terms.sum() - terms

    return minimize(staleness, np.zeros_like(cost), jac=True, method="L-BFGS-B", tol=1e-12).fun
