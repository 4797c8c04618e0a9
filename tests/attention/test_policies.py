import json

import numpy as np
import pytest

from quorum.attention import Belief, Scheduler
from quorum.attention.policies import whittle_index
from quorum.cli import eval_attention
from quorum.errors import QuorumError
from quorum.evaluation import attention, attention_world
from quorum.evaluation.attention_theory import check_theory


def scheduler(policy, importance=(1, 1, 1), prior=(1, 1, 1), believed=(1, 1, 1), age=(1, 1, 1), truth=None):
    importance, prior, believed, age = np.array([importance, prior, believed, age], float)
    return Scheduler(policy, importance, prior, Belief.prior(believed, 10), age, np.random.default_rng(0), truth)


@pytest.mark.parametrize(("rate", "age"), [(0.01, 1), (0.12, 7), (1.5, 3)])
def test_the_whittle_index_is_the_price_at_which_two_periods_cost_the_same(rate, age):
    price = whittle_index(np.array(rate), np.array(age))
    now, later = ((np.sum(1 - np.exp(-rate * np.arange(period))) + price) / period for period in (age, age + 1))
    assert now == pytest.approx(later)


def test_what_never_changes_is_worth_nothing():
    assert whittle_index(np.zeros(1), np.array([50.0])) == pytest.approx(0, abs=1e-5)


def test_the_square_root_policy_checks_in_proportion_to_the_root():
    policy, counts = (
        scheduler("sqrt", importance=[1] * 98 + [4, 4], prior=[1] * 100, believed=[1] * 99 + [4], age=[1] * 100),
        np.zeros(100),
    )
    for step in range(6000):
        chosen = policy.choose(1)
        counts[chosen] += step >= 2000  # by when the ages have spread out
        policy.record(chosen, None)
    assert counts[-2:] / counts[:-2].mean() == pytest.approx([2, 4], rel=0.06)


def test_each_policy_goes_by_what_it_is_meant_to_know():
    rates = {"prior": (0.5, 0.1, 0.1), "believed": (0.1, 0.5, 0.1), "truth": np.array([0.1, 0.1, 0.5])}
    assert [scheduler(name, **rates).choose(1).item() for name in ("prior", "whittle", "oracle")] == [0, 1, 2]
    ages = {"age": (3, 2, 1), "importance": (1, 2, 1)}
    assert [scheduler(name, **ages).choose(1).item() for name in ("oldest", "recency")] == [0, 1]
    thompson = scheduler("thompson", **rates)
    counts = np.bincount([thompson.choose(1).item() for _ in range(300)], minlength=3)
    assert counts.argmax() == 1
    assert counts.min() > 0


def test_both_propositions_and_the_variance_identity_hold():
    checks = check_theory(np.random.default_rng(3))
    assert len(checks) == 4
    for pair in checks.values():
        assert pair["numerical"] == pytest.approx(pair["closed_form"], rel=0.02)
    assert checks["proposition_2_simulated"]["numerical"] > 1.1 * checks["proposition_1_simulated"]["numerical"]


def test_checking_in_turn_leaves_the_staleness_of_the_papers_formula():
    random, rate, ones = np.random.default_rng(0), 0.08, np.ones((2, 10 * attention_world.BUDGET))
    scenes = attention_world.Scenes(rate * ones, rate * ones, ones, ones)
    found = attention_world.simulate(scenes.scheduler("oldest", None, random), scenes.realise("poisson", random), ones)
    assert found == pytest.approx([1 - (1 - np.exp(-10 * rate)) / (10 * rate)] * 2, rel=0.03)


@pytest.mark.parametrize("process", ["bursty", "periodic"])
def test_other_processes_keep_the_mean_rate_but_cluster_their_changes(process):
    random, rate = np.random.default_rng(0), np.full((1, 3000), 0.02)
    changes = attention_world.Scenes(rate, rate, rate, rate).realise(process, random)
    assert changes.mean() == pytest.approx(0.02, rel=0.08)
    assert changes[1:][changes[:-1]].mean() > 1.3 * changes.mean()


def test_the_evaluation_shows_the_papers_trends(run_command, monkeypatch, tmp_path):
    monkeypatch.setattr(attention, "HETEROGENEITY", (0.0, 1.0))
    results = json.loads(run_command(eval_attention.command, "-o", tmp_path / "new", "--scenes", 3, "--json"))
    gains = results["experiments"]["poisson"]["gain_percent"]
    alike, unlike = gains["memory_over_prior"]["mean"]
    assert alike < 1
    assert unlike > max(4, gains["memory_over_prior"]["ci95"][1])
    assert min(gains["whittle_over_sqrt"]["mean"]) > 2
    assert (tmp_path / "new/attention.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(QuorumError, match="already exists"):
        run_command(eval_attention.command, "-o", tmp_path / "new")
