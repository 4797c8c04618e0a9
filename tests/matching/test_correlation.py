import pytest
import torch

from quorum.matching.correlation import Correlation, correlate
from quorum.native import indices

SOURCE, TARGET = [0, 2, 1], [1, 0, 1]


def scene(channels, height, width):
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(3, channels, height, width, generator=generator)
    spread = torch.rand(3, 2, height, width, generator=generator)
    return features, spread * (torch.tensor([width, height])[:, None, None] + 16) - 8


def lookup(features, position, device):
    correlation = Correlation(features.to(device), indices(SOURCE, device), indices(TARGET, device))
    return correlation(position.to(device)).cpu()


@pytest.mark.parametrize("size", [(128, 8, 8), (37, 11, 19)])
def test_the_droid_lookup_equals_the_full_volume(kernel_device, size):
    features, position = scene(*size)
    position[:, :, 0] = position[:, :, 0].round()
    expected = correlate(features[SOURCE], features[TARGET], position)
    torch.testing.assert_close(lookup(features, position, kernel_device), expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize("wild", [torch.nan, torch.inf, -torch.inf, 1e30, -200.0])
def test_the_droid_lookup_is_zero_at_wild_positions(kernel_device, wild):
    features, position = scene(16, 8, 9)
    position[:, 0, :4], position[:, 1, 4:] = wild, wild
    assert not lookup(features, position, kernel_device).any()


def test_the_droid_lookup_refuses_a_grid_smaller_than_its_pyramid():
    with pytest.raises(ValueError, match="8 cells a side"):
        lookup(*scene(4, 7, 9), "cpu")
