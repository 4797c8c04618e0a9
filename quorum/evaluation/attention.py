"""The attention paper's experiments, repeated over independent scenes for confidence intervals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from quorum.attention.policies import Policy
from quorum.attention.rates import Belief, Floats
from quorum.errors import QuorumError
from quorum.evaluation import attention_world as world
from quorum.evaluation.attention_theory import check_theory

HETEROGENEITY = (0.0, 0.25, 0.5, 0.75, 1.0)

# A policy, and where its belief comes from. "censored" and "counted" are learnt on one realisation by checking the
# oldest first within the budget, then frozen and scored on another. "online" starts at the prior and learns as it goes.
SCHEDULES: dict[str, tuple[Policy, str]] = {
    "oldest": ("oldest", "prior"),
    "recency": ("recency", "prior"),
    "sqrt_prior": ("sqrt", "prior"),
    "sqrt_memory": ("sqrt", "censored"),
    "sqrt_oracle": ("sqrt", "truth"),
    "whittle_prior": ("prior", "prior"),
    "whittle_counted": ("whittle", "counted"),
    "whittle_memory": ("whittle", "censored"),
    "whittle_online": ("whittle", "online"),
    "thompson_online": ("thompson", "online"),
    "whittle_oracle": ("oracle", "prior"),
}
COMPARISONS = {  # a schedule, and the one that it should beat
    "memory_over_prior": ("whittle_memory", "whittle_prior"),
    "memory_over_prior_sqrt": ("sqrt_memory", "sqrt_prior"),
    "memory_over_recency": ("whittle_memory", "recency"),
    "censored_over_counted": ("whittle_memory", "whittle_counted"),
    "whittle_over_sqrt": ("whittle_oracle", "sqrt_oracle"),
}


@dataclass(frozen=True)
class Experiment:
    """One kind of scene, and the schedules that compete in it."""

    process: world.Process = "poisson"
    task: bool = False
    schedules: tuple[str, ...] = ("recency", "sqrt_oracle", "whittle_prior", "whittle_memory", "whittle_oracle")


EXPERIMENTS = {
    "poisson": Experiment(schedules=tuple(SCHEDULES)),
    "language": Experiment(task=True),
    "bursty": Experiment("bursty"),
    "periodic": Experiment("periodic"),
}


def evaluate_attention(scenes: int = 8, seed: int = 0) -> dict[str, Any]:
    """Return the results as JSON values. A series has a `mean` and the half-width `ci95` for each heterogeneity."""
    if scenes < 2:
        raise QuorumError("A confidence interval needs at least 2 scenes.")
    experiments = {}
    for name, experiment in EXPERIMENTS.items():
        runs = [run_experiment(experiment, h, scenes, seed) for h in HETEROGENEITY]
        staleness = {schedule: np.stack([run[schedule] for run in runs]) for schedule in experiment.schedules}
        gains = {
            comparison: interval(100 * (1 - staleness[better] / staleness[worse]))
            for comparison, (better, worse) in COMPARISONS.items()
            if better in staleness and worse in staleness
        }
        experiments[name] = {"staleness": {key: interval(s) for key, s in staleness.items()}, "gain_percent": gains}
    sizes = {"elements": world.ELEMENTS, "max_rate": world.FASTEST, "steps": world.STEPS, "budget": world.BUDGET}
    return {
        "settings": sizes | {"scenes": scenes, "seed": seed},
        "heterogeneity": list(HETEROGENEITY),
        "experiments": experiments,
        "theory": check_theory(np.random.default_rng(seed)),
    }


def run_experiment(experiment: Experiment, heterogeneity: float, count: int, seed: int) -> dict[str, Floats]:
    """Return each schedule's staleness (count,). All meet the same changes, so their differences are paired."""
    random = np.random.default_rng(seed)
    scenes = world.Scenes.draw(count, heterogeneity, experiment.task, random)
    past, future = (scenes.realise(experiment.process, random) for _ in range(2))
    beliefs = {"truth": Belief.prior(scenes.rate, 1)}
    for source in {"censored", "counted"} & {SCHEDULES[name][1] for name in experiment.schedules}:
        learner = scenes.scheduler("oldest", None, random)
        world.simulate(learner, past, scenes.importance, learn=True, censored=source == "censored")
        beliefs[source] = learner.belief
    staleness = {}
    for name in experiment.schedules:
        policy, source = SCHEDULES[name]
        scheduler = scenes.scheduler(policy, beliefs.get(source), random)
        staleness[name] = world.simulate(scheduler, future, scenes.importance, learn=source == "online")
    return staleness


def interval(samples: Floats) -> dict[str, list[float]]:
    """Return the means of the rows of (series, scenes), with the half-widths of Student's 95% intervals."""
    count = samples.shape[1]
    half = stdtrit(count - 1, 0.975) * samples.std(1, ddof=1) / np.sqrt(count)
    return {"mean": samples.mean(1).tolist(), "ci95": half.tolist()}
