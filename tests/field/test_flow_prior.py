import pytest
import torch

from quorum.field.flow_prior import semantic_offset
from quorum.geometry.camera import pixel_grid

TOKENS = torch.randn(1, 12, 16, 96, generator=torch.Generator().manual_seed(0))
CELLS = pixel_grid(24, 32).movedim(-1, 0)[None]  # two cells to a token
UNSURE = torch.zeros(1, 24, 32)


@pytest.mark.parametrize("error", [0.0, 1.5])
def test_points_from_the_guess_to_where_the_tokens_went(device, error):
    inputs = TOKENS, TOKENS.roll((-1, 3), (1, 2)), CELLS + error, UNSURE
    offset = semantic_offset(*(tensor.to(device) for tensor in inputs))[0, :, 2:, :26].cpu()
    assert (offset + error - torch.tensor([6.0, -2.0])[:, None, None]).abs().max() < 1e-3


def test_a_confident_guess_is_moved_less():
    offsets = [semantic_offset(TOKENS, TOKENS.roll(2, 2), CELLS, UNSURE + c)[0, 0, 10, 10] for c in (0, 1, 1000)]
    assert offsets == pytest.approx([4, 2, 0], abs=0.01)


def test_a_twin_far_from_the_guess_is_ignored():
    assert semantic_offset(TOKENS, TOKENS.roll(8, 2), CELLS, UNSURE).abs().max() <= 8


def test_there_is_no_offset_without_a_similar_token_in_reach():
    assert not semantic_offset(TOKENS.abs(), -TOKENS.abs(), CELLS, UNSURE).any()
    assert not semantic_offset(TOKENS, TOKENS, CELLS + 100, UNSURE).any()
