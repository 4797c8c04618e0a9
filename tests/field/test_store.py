import torch
from torch.nn import functional as F

from quorum.field import store
from quorum.field.store import REFIT_INTERVAL, Field


def tokens(place, seed=0):
    """Return structure and language tokens that span four directions of their own for each place."""
    mixing = torch.randn(4, 48, generator=torch.Generator().manual_seed(100 + place))
    structure, language = (torch.randn(6, 8, 4, generator=torch.Generator().manual_seed(seed)) @ mixing).split(24, -1)
    return structure, F.normalize(language, dim=-1)


def decoding_error(field, frame, language):
    return float((field.decoder()(field.codes(frame)) - language).abs().max())


def test_the_first_keyframe_is_coded_at_once():
    field = Field(16)
    assert 7 not in field
    field.add(7, *tokens(0))
    codes = field.codes(7)
    assert 7 in field
    assert (codes.shape, codes.dtype) == ((6, 8, 16), torch.float32)
    assert codes.mean((0, 1)).abs().max() < 1e-3
    assert (codes.var((0, 1))[:8].diff() < 0).all()
    assert decoding_error(field, 7, tokens(0)[1]) < 2e-3


def test_a_place_first_seen_late_is_kept_and_so_are_the_old_ones():
    field = Field(16)
    for frame in range(41):
        field.add(frame, *tokens(0, frame))
    version = field.version
    field.add(99, *tokens(1))
    assert field.version == version + 1
    assert decoding_error(field, 99, tokens(1)[1]) < 2e-3
    assert max(decoding_error(field, frame, tokens(0, frame)[1]) for frame in range(41)) < 2e-3


def test_a_glance_at_a_new_place_outweighs_the_details_of_a_long_stay():
    field, random = Field(8), torch.Generator().manual_seed(0)
    for frame in range(400):
        structure, language = tokens(0, frame)
        field.add(frame, structure + 0.6 * torch.randn(6, 8, 24, generator=random), language)
    field.add(400, *tokens(1))
    assert F.cosine_similarity(field.decoder()(field.codes(400)), tokens(1)[1], dim=-1).mean() > 0.9


def test_equal_tokens_have_equal_codes_across_refits():
    field = Field(16)
    for frame, place in enumerate([0, 1, 0]):
        field.add(frame, *tokens(place))
        field.codes(0)  # a conversion made for one basis must not outlive it
    field.add(3, *tokens(2))
    assert field.version == 3
    assert F.cosine_similarity(field.codes(0), field.codes(2), dim=-1).min() > 0.99


def test_a_familiar_view_causes_no_refit():
    field = Field(16)
    for frame in range(REFIT_INTERVAL):
        field.add(frame, *tokens(0, frame))
    assert field.version == 1


def test_the_same_input_gives_the_same_codes():
    fields = Field(8), Field(8)
    for field in fields:
        for frame in range(5):
            field.add(frame, *tokens(frame))
    assert all(torch.equal(fields[0].codes(frame), fields[1].codes(frame)) for frame in range(5))


def test_old_codes_and_bases_go_to_disk_and_read_the_same(monkeypatch):
    def filled():
        field = Field(16)
        for frame in range(60):
            field.add(frame, *tokens(frame % 7, frame))
            if frame % 25 == 5:
                field.remove(frame - 1)
        return field

    expected, shelved, put = filled(), [], store.Shelf.put
    monkeypatch.setattr(store.Shelf, "put", lambda shelf, tensor: shelved.append(tensor.dim()) or put(shelf, tensor))
    monkeypatch.setattr(store, "HELD_KEYFRAMES", REFIT_INTERVAL)
    monkeypatch.setattr(store, "HELD_BASES", 2)
    field = filled()
    assert (shelved.count(3), shelved.count(2)) == (57 - REFIT_INTERVAL, field.version - 2)
    assert all(torch.equal(field.codes(frame), expected.codes(frame)) for frame in range(60) if frame in expected)
    torch.testing.assert_close(field.codes(0, 4), field.codes(0)[..., :4])
