"""The simulated scenes of the attention paper, and the staleness that a scheduler leaves in them."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from quorum.attention.policies import Policy, Scheduler
from quorum.attention.rates import Belief, Flags, Floats

ELEMENTS, FASTEST, STEPS, BUDGET_SHARE = 951, 0.12, 400, 0.06
BUDGET = round(BUDGET_SHARE * ELEMENTS)

# The paper does not give the rest.
CATEGORIES = 50
LEAST_MOVABILITY = 0.1  # its elements are all movable
PRIOR_STEPS = 50.0  # κ: about three checks
RELEVANT_CATEGORIES, IRRELEVANT_WEIGHT, GROUNDING_NOISE = 10, 0.05, 0.5
BURST_SHARE, BURST_STEPS = 0.2, 10
PERIOD = 100

Process = Literal["poisson", "bursty", "periodic"]


@dataclass(frozen=True, eq=False)
class Scenes:
    """Independent scenes; every array is (scenes, elements)."""

    prior: Floats  # changes per step, one value a category
    rate: Floats  # the true mean changes per step
    importance: Floats  # what staleness is weighted by
    grounded: Floats  # what the schedulers take the importance to be

    @classmethod
    def draw(cls, count: int, heterogeneity: float, task: bool, random: np.random.Generator) -> "Scenes":
        """Return scenes with log-normal importance, or with a task that needs a few categories, noisily grounded."""
        shape = count, ELEMENTS
        category = random.integers(CATEGORIES, size=shape)
        movability = np.take_along_axis(random.uniform(LEAST_MOVABILITY, 1, (count, CATEGORIES)), category, 1)
        rate = FASTEST * ((1 - heterogeneity) * movability + heterogeneity * random.random(shape))
        skew = random.lognormal(size=shape)
        importance = np.where(category < RELEVANT_CATEGORIES, 1, IRRELEVANT_WEIGHT) if task else skew
        return cls(FASTEST * movability, rate, importance, importance * skew**GROUNDING_NOISE if task else importance)

    def realise(self, process: Process, random: np.random.Generator) -> Flags:
        """Return whether each element changes in each step, (steps, scenes, elements). All keep their mean rates."""
        shape = self.rate.shape
        phase, active = random.uniform(0, 2 * np.pi, shape), random.random(shape) < BURST_SHARE
        changes = np.empty((STEPS, *shape), bool)
        for step in range(STEPS):
            rate = self.rate
            if process == "periodic":
                rate = rate * (1 + np.sin(2 * np.pi * step / PERIOD + phase))
            elif process == "bursty":
                active ^= BURST_STEPS * random.random(shape) < np.where(active, 1, BURST_SHARE / (1 - BURST_SHARE))
                rate = rate * active / BURST_SHARE
            changes[step] = random.standard_exponential(shape) < rate
        return changes

    def scheduler(self, policy: Policy, belief: Belief | None, random: np.random.Generator) -> Scheduler:
        """Return a scheduler that has just seen everything, and believes the prior unless given a belief."""
        belief = belief or Belief.prior(self.prior, PRIOR_STEPS)
        return Scheduler(policy, self.grounded, self.prior, belief, np.ones_like(self.rate), random, self.rate)


def simulate(
    scheduler: Scheduler, changes: NDArray[Any], importance: Floats, learn: bool = False, censored: bool = True
) -> Floats:
    """Return each scene's staleness: the share of importance that is out of date, averaged over time.

    `changes` (steps, scenes, elements) holds flags, or probabilities for the expected staleness without learning.
    """
    fresh, total = np.ones_like(importance), np.zeros_like(importance)
    for changed in changes:
        total += fresh  # the mean of a step's start and end stands for continuous time
        fresh -= fresh * changed
        total += fresh
        chosen = scheduler.choose(BUDGET)
        scheduler.record(chosen, np.take_along_axis(fresh, chosen, 1) == 0 if learn else None, censored)
        np.put_along_axis(fresh, chosen, 1, 1)
    return 1 - np.average(total, 1, importance) / (2 * len(changes))
