"""Time one scheduling step, choosing and learning, on one core: python benchmarks/attention.py [ELEMENTS]."""

import sys
import time

import numpy as np

from quorum.attention.policies import POLICIES, Scheduler
from quorum.attention.rates import Belief
from quorum.evaluation.attention_world import BUDGET_SHARE, FASTEST, PRIOR_STEPS

STEPS = 100

if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    print("| Policy | Median ms | 95th percentile ms |\n| --- | --- | --- |")
    for policy in POLICIES:
        random = np.random.default_rng(0)
        prior, truth = FASTEST * random.uniform(0.01, 1, (2, count))
        belief = Belief.prior(prior, PRIOR_STEPS)
        scheduler = Scheduler(policy, random.lognormal(size=count), prior, belief, np.ones(count), random, truth)
        milliseconds = []
        for _ in range(STEPS):
            start = time.process_time()
            chosen = scheduler.choose(round(BUDGET_SHARE * count))
            scheduler.record(chosen, random.standard_exponential(len(chosen)) < truth[chosen] * scheduler.age[chosen])
            milliseconds.append(1000 * (time.process_time() - start))
        print(f"| {policy} | {np.median(milliseconds):.1f} | {np.percentile(milliseconds, 95):.1f} |")
