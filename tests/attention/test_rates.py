import numpy as np
import pytest

from quorum.attention import Belief
from quorum.attention.history import recall
from quorum.mapping.objects import Observation


def watched(prior, strength, intervals, outcomes, censored):
    belief = Belief.prior(np.array([prior]), strength)
    for interval, changed in zip(intervals, outcomes, strict=True):
        belief.update(0, interval, changed, censored)
    return belief.rate.item()


def test_the_counted_rate_is_the_papers_formula():
    assert watched(0.1, 4, [1, 2, 3], [True, False, True], False) == pytest.approx((2 + 4 * 0.1) / (6 + 4))


@pytest.mark.parametrize("rate", [0.05, 0.4, 1.5])
def test_the_censored_rate_follows_the_exact_posterior_mean(rate):
    random = np.random.default_rng(0)
    intervals = random.integers(1, 4, 20)
    changed = random.poisson(rate * intervals) > 0
    grid = np.geomspace(1e-9, 50, 20000)
    chance = -np.expm1(-grid[:, None] * intervals)
    posterior = grid ** (2 * 0.3) * np.exp(-2 * grid) * np.where(changed, chance, 1 - chance).prod(1)
    assert watched(0.3, 2, intervals, changed, True) == pytest.approx(np.average(grid, weights=posterior), rel=0.06)


def test_counting_underestimates_a_fast_element_and_censoring_does_not():
    changed = np.random.default_rng(0).poisson(2.0, 1000) > 0
    assert watched(0.3, 2, [1] * 1000, changed, False) < 0.9
    assert watched(0.3, 2, [1] * 1000, changed, True) == pytest.approx(2.0, rel=0.1)


@pytest.mark.parametrize(
    ("statuses", "changes", "time", "age"),
    [
        ("unchanged displaced unchanged", 1, 3, 1),
        ("not_observed not_observed not_observed", 0, 0, 4),
        ("not_observed displaced not_observed", 1, 2, 2),
        ("- new unchanged", 0, 1, 1),
        ("removed removed new", 2, 3, 1),
    ],
)
def test_a_history_gives_changes_time_and_age(thing, statuses, changes, time, age):
    belief, ages = recall([thing(1, movability=0.8, statuses=statuses)], 4, censored=False)
    assert (belief.changes.item(), belief.time.item(), ages.item()) == pytest.approx((0.8 + changes, 2 + time, age))


def test_seeing_a_thing_move_counts_as_a_change(thing):
    moved, still = recall([thing(1, movability=0, observed=Observation(moving=True)), thing(2, movability=0)], 1)[
        0
    ].rate
    assert moved > 20 * still > 0
