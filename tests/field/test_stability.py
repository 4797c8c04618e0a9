import pytest
import torch

from quorum.field.stability import Affinity, alpha, stability


def verdict(agreement, say=None):
    agreement = torch.tensor(agreement)[:, None, None]
    return float(stability(agreement, torch.ones_like(agreement) if say is None else torch.tensor(say)[:, None, None]))


def test_stability_is_the_mean_less_its_share_of_the_variance():
    assert verdict([1.0, 1.0, 1.0]) == pytest.approx(1, abs=1e-5)
    assert verdict([0.0, 0.0, 0.0]) == 0
    assert verdict([0.5, 0.5, 0.5, 0.5]) == pytest.approx(0.5, abs=1e-5)
    assert verdict([1.0, 1.0, 0.0, 0.0]) == pytest.approx(0.5 * 0.75, abs=1e-5)


def test_a_view_without_a_say_changes_nothing():
    assert verdict([0.9, 0.7, 0.0], [1.0, 1.0, 0.0]) == pytest.approx(verdict([0.9, 0.7]))
    assert verdict([1.0, 1.0], [0.0, 0.0]) == 0


@pytest.mark.parametrize("stable_alpha", [0.0, 2.0])
def test_the_kernel_softens_steadily_from_stable_cells_to_movers(stable_alpha):
    shapes = alpha(torch.linspace(0, 1, 101), stable_alpha)
    assert (shapes[:35] == -2).all()
    assert (shapes[76:] == stable_alpha).all()
    assert 0 <= shapes.diff().min() <= shapes.diff().max() < 0.11


def scene(left):
    """Return the tokens of a thing before a wall, and its mask."""
    mask = torch.zeros(24, 32, dtype=torch.bool)
    mask[6:18, left : left + 10] = True
    return torch.eye(2)[mask.long()], mask


def test_votes_spread_over_a_thing_and_stop_at_its_outline():
    tokens, mask = scene(8)
    votes = mask * (torch.rand(24, 32, generator=torch.Generator().manual_seed(0)) < 0.8)
    pooled = Affinity.between(tokens, tokens).pool(votes[None].float())[0]
    assert pooled[mask].min() > 0.5
    assert pooled[~mask].max() < 0.01


def test_a_verdict_follows_a_thing_into_the_next_view():
    (before, was), (after, now) = scene(8), scene(13)
    carried = Affinity.between(after, before).pool(was[None].float())[0]
    assert carried[now].min() > 0.95
    assert carried[~now].max() < 0.05


def test_a_grid_of_very_few_tokens_can_be_pooled():
    tokens = torch.eye(6).view(2, 3, 6)
    planes = torch.arange(6.0).view(1, 2, 3)
    torch.testing.assert_close(Affinity.between(tokens, tokens).pool(planes), planes, atol=0.02, rtol=0)
