"""Which elements to check now. Arrays are (..., n): leading axes are separate worlds, scheduled side by side."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from quorum.attention.rates import Belief, Flags, Floats
from quorum.errors import QuorumError

Policy = Literal["whittle", "sqrt", "oldest", "recency", "thompson", "prior", "oracle"]
POLICIES: tuple[Policy, ...] = get_args(Policy)
SLOWEST = 1e-9  # a Gamma draw can underflow to 0, where the index is 0 / 0


def whittle_index(rate: Floats, age: Floats) -> Floats:
    """Return the price of a check at which checking now and one step later are equally good, per unit of importance.

    The paper's λ is the chance of a change in one step, 1 − exp(−rate).
    """
    rate = np.maximum(rate, SLOWEST)
    stale = -np.expm1(-rate * age)
    return stale / -np.expm1(-rate) - age * (1 - stale)


@dataclass(eq=False)
class Scheduler:
    """What a policy knows. `choose` and `record` make one step, and `record` changes `belief` and `age` in place."""

    policy: Policy
    importance: Floats
    prior: Floats  # the rates that the categories suggest
    belief: Belief  # the rates that history suggests
    age: Floats  # steps since each element was last checked
    random: np.random.Generator
    truth: Floats | None = None  # the true rates, which only a simulation has

    def __post_init__(self) -> None:
        if self.policy not in POLICIES:
            raise QuorumError(f"There is no policy {self.policy!r}: choose from {', '.join(POLICIES)}.")
        if self.policy == "oracle" and self.truth is None:
            raise QuorumError("The oracle policy needs the true change rates, which only a simulation has.")

    def urgency(self) -> Floats:
        """Return how much the policy wants to check each element."""
        match self.policy:
            case "oldest":
                return self.age.copy()
            case "recency":
                return self.importance * self.age
            case "sqrt":  # serving the most overdue first makes frequencies proportional to √(w·λ)
                return np.sqrt(self.importance * self.belief.rate) * self.age
            case "whittle":
                rate = self.belief.rate
            case "thompson":
                rate = self.belief.sample(self.random)
            case "prior":
                rate = self.prior
            case "oracle":
                rate = np.asarray(self.truth)
        return self.importance * whittle_index(rate, self.age)

    def choose(self, budget: int) -> NDArray[np.intp]:
        """Return the indices (..., budget) of the most urgent elements, in no order; all, if there are fewer."""
        budget = min(budget, self.age.shape[-1])
        return np.argpartition(-self.urgency(), budget - 1)[..., :budget]

    def record(self, chosen: NDArray[np.intp], changed: Flags | None, censored: bool = True) -> None:
        """Learn from the checks of `chosen`, unless `changed` is None, and move on to the next step."""
        at = (*np.indices(chosen.shape, sparse=True)[:-1], chosen)
        if changed is not None:
            self.belief.update(at, self.age[at], changed, censored)
        self.age[at] = 0
        self.age += 1
