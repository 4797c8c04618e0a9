import math

import pytest
import torch

from quorum.field.residual import MIN_SIGMA, scale

ALL = torch.ones(20001, dtype=torch.bool)
COSINE = 1 - 0.2 * torch.randn(20001, generator=torch.Generator().manual_seed(0)).abs()


def test_estimates_the_deviation_of_the_residuals():
    assert scale(COSINE, ALL) == pytest.approx(0.2, rel=0.03)


def test_a_few_outliers_and_any_unusable_cells_hardly_count():
    cosine, usable = COSINE.clone(), torch.arange(20001) < 6000
    cosine[~usable], cosine[:300] = -1, -1
    assert scale(cosine, usable) == pytest.approx(0.2, rel=0.1)


def test_identical_views_do_not_make_the_term_infinitely_stiff():
    assert scale(torch.ones(20001), ALL) == MIN_SIGMA > 0


def test_without_usable_cells_the_term_is_slack():
    assert 1 <= scale(COSINE, ~ALL) < math.inf
