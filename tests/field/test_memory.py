import torch
from torch.nn import functional

from quorum.field.memory import learn, suspicion

WALL, DOG, CHAIR, STRANGER = range(4)
KINDS = torch.arange(3).repeat_interleave(4).repeat(9, 1)


def tokens(kinds, seed):
    noise = 0.05 * torch.randn(*kinds.shape, 32, generator=torch.Generator().manual_seed(seed))
    return functional.normalize(torch.eye(32)[kinds] + noise, dim=-1)


def suspicions(verdicts):
    """Return the suspicion of each kind in a new view, after views with these (moving kinds, weight)."""
    coefficients = learn(
        (tokens(KINDS, seed), torch.isin(KINDS, torch.tensor(moving)).float(), torch.full(KINDS.shape, weight))
        for seed, (moving, weight) in enumerate(verdicts)
    )
    return suspicion(tokens(torch.arange(4).repeat(50, 1), 99), coefficients).mean(0)


def test_a_thing_that_mostly_moves_is_suspected_even_though_it_paused():
    result = suspicions([([DOG], 1.0)] * 8 + [([], 1.0)] * 2)
    assert result[DOG] > 0.95
    assert result[[WALL, CHAIR, STRANGER]].max() < 0.05


def test_one_wrong_verdict_in_ten_is_forgiven():
    assert suspicions([([DOG], 1.0)] * 9 + [([DOG, CHAIR], 1.0)])[CHAIR] < 0.05


def test_verdicts_without_evidence_teach_nothing():
    assert suspicions([([DOG], 1.0)] + [([WALL], 0.0)] * 9)[WALL] < 0.05
    assert not suspicions([([DOG], 0.0)]).any()
