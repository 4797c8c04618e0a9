import torch

from quorum.field.pca import Moments


def samples(seed, count=500):
    return torch.randn(count, 12, generator=torch.Generator().manual_seed(seed)) * torch.linspace(3, 0.1, 12) + 1


def fitted(dimensions, *batches):
    moments = Moments(12)
    for batch in batches:
        moments.add(batch)
    return moments.fit(dimensions)


def test_streamed_moments_give_the_components_of_a_batch_svd():
    data = samples(0)
    basis = fitted(4, *data.split(70))
    _, singular, directions = torch.linalg.svd(data - data.mean(0), full_matrices=False)
    torch.testing.assert_close((directions[:4] @ basis.components).abs(), torch.eye(4), atol=1e-3, rtol=0)
    assert abs(basis.lost - singular[4:].square().sum() / len(data)) < 1e-3
    assert basis.encode(data).mean(0).abs().max() < 1e-4


def test_a_weight_counts_like_repetition():
    moments = Moments(12)
    moments.add(samples(0), 0.1)
    moments.add(samples(1).flip(1), 0.2)
    repeated = fitted(4, samples(0), samples(1).flip(1), samples(1).flip(1))
    torch.testing.assert_close(vars(moments.fit(4)), vars(repeated), atol=1e-3, rtol=0)


def test_changing_basis_equals_decoding_and_encoding_again():
    old, new = fitted(5, samples(0)), fitted(5, samples(1).flip(1) - 2)
    codes = old.encode(samples(2))
    torch.testing.assert_close(new.change_from(old)(codes), new.encode(old.decode(codes)))


def test_constant_data_gives_finite_zero_codes():
    data = torch.ones(3, 12)
    assert fitted(4, data).encode(data).abs().max() == 0


def test_refitting_from_an_earlier_basis_finds_directions_that_it_lacked():
    random, spread = torch.Generator().manual_seed(0), 0.9 ** torch.arange(400.0)
    moments = Moments(400)
    moments.add(torch.randn(600, 400, generator=random) * spread)
    earlier = moments.fit(20)
    moments.add(torch.randn(600, 400, generator=random) * spread.flip(0))
    exact, quick = moments.fit(20), moments.fit(20, earlier)
    assert quick.components[-5:].square().sum() > 4.9
    assert exact.lost - 1e-4 < quick.lost < 1.02 * exact.lost
