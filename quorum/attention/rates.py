"""How often things change: a Gamma belief about each Poisson rate, updated one check at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Belief:
    """Gamma distributions over rates, each as if `changes` had been counted in `time`. Both are positive."""

    changes: Floats
    time: Floats

    @classmethod
    def prior(cls, rate: Floats, strength: float) -> "Belief":
        """Return the belief in positive rates that is worth `strength` units of time spent watching."""
        return cls(strength * rate, np.full_like(rate, strength))

    @property
    def rate(self) -> Floats:
        """The mean, in changes per unit of time."""
        return self.changes / self.time

    def sample(self, random: np.random.Generator) -> Floats:
        """Return one draw of every rate."""
        return random.standard_gamma(self.changes) / self.time

    def update(self, checked: Any, interval: Floats, changed: Flags, censored: bool = True) -> None:
        """Learn, in place, from checks of the elements that `checked` indexes, each `interval` > 0 after its last.

        A check shows that something changed, but not how often. Counting it as one change gives the paper's
        (m + κρ) / (t + κ), which cannot rise past one change an interval. With `censored` its likelihood is
        1 − exp(−λ · interval) instead, and the new belief is the Gamma with that posterior's mean and variance.
        """
        shape, time = self.changes[checked], self.time[checked]
        if censored:
            decay = np.log1p(interval / time)
            # The posterior is a difference of two Gammas, so its k-th moment is the prior's times mass[k] / mass[0].
            mass = [-np.expm1(-(shape + k) * decay) for k in range(3)]
            mean = shape / time * mass[1] / mass[0]
            matched = 1 / ((shape + 1) / time * mass[2] / mass[1] - mean)
            self.changes[checked] = np.where(changed, mean * matched, shape)
            self.time[checked] = np.where(changed, matched, time + interval)
        else:
            self.changes[checked], self.time[checked] = shape + changed, time + interval
