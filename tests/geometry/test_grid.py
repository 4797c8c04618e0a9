import torch
from hypothesis import given
from hypothesis import strategies as st

from quorum.geometry.camera import pixel_grid
from quorum.geometry.grid import fill, inside, resize, sample

sides = st.integers(2, 40)


def noise(*shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(sum(shape)))


@given(sides, sides)
def test_sampling_interpolates_between_integer_centres_and_repeats_the_border(height, width):
    ramps, position = pixel_grid(height, width).movedim(-1, 0)[None], 50 * noise(1, 2, 6, 7) - 5
    expected = torch.stack([position[:, 0].clamp(0, width - 1), position[:, 1].clamp(0, height - 1)], 1)
    torch.testing.assert_close(sample(ramps, position), expected, atol=1e-4, rtol=0)


def test_a_grid_reaches_half_a_cell_beyond_its_centres():
    position = torch.tensor([[-0.4, -0.4], [4.4, 2.4], [-0.6, 1], [4.6, 1], [1, 2.6], [torch.nan, 1]])
    assert inside(position, 3, 5).tolist() == [True, True, False, False, False, False]


def test_halving_averages_blocks_of_four():
    grids = noise(2, 3, 6, 8)
    torch.testing.assert_close(resize(grids, (3, 4)), grids.view(2, 3, 3, 2, 4, 2).mean((3, 5)))


@given(sides, sides)
def test_filling_keeps_trusted_cells_and_stays_within_their_range(height, width):
    trusted = noise(1, height, width) > 0.6
    trusted[0, 0, 0] = True
    values = torch.where(trusted, 2 + noise(2, height, width)[1], 50.0)
    filled = fill(values, trusted.float())
    torch.testing.assert_close(filled[trusted], values[trusted])
    assert 1.99 < filled.min() <= filled.max() < 3.05


def test_a_hole_is_filled_from_its_own_surroundings():
    truth, trust = torch.ones(1, 24, 32), torch.ones(1, 24, 32)
    truth[..., 16:], trust[:, 9:13, 3:7], trust[:, 9:13, 25:29] = 5, 0, 0
    torch.testing.assert_close(fill(truth * trust, trust), truth, atol=0.05, rtol=0)


def test_filling_without_any_trust_gives_the_mean():
    values = noise(1, 8, 8)
    torch.testing.assert_close(fill(values, 0 * values), values.mean().expand_as(values), atol=1e-3, rtol=0)
