import pytest
import torch
from torch.nn import functional as F

from quorum.field.vocabulary import CATEGORIES
from quorum.mapping import naming
from quorum.models import LANGUAGE_MODEL, text_encoder

NAMES = [category.name for category in CATEGORIES]


def embedding(*names):
    return F.normalize(naming.category_embeddings(LANGUAGE_MODEL)[[NAMES.index(name) for name in names]].sum(0), dim=0)


def test_the_shipped_embeddings_are_those_of_the_table(monkeypatch):
    """If this fails, run `python -m quorum.mapping.naming`."""
    monkeypatch.setattr(naming, "text_encoder", lambda _: pytest.fail("the shipped embeddings are out of date"))
    shipped = naming.category_embeddings.__wrapped__(LANGUAGE_MODEL)
    fresh = text_encoder(LANGUAGE_MODEL).encode(naming.PROMPTS[::200])
    assert (shipped[::200] * fresh).sum(1).min() > 0.999


def test_another_model_embeds_the_table_itself(monkeypatch):
    class Other:
        def encode_cached(self, texts):
            return torch.eye(len(texts))

    monkeypatch.setattr(naming, "text_encoder", lambda _: Other())
    assert torch.equal(naming.category_embeddings.__wrapped__("other"), torch.eye(len(CATEGORIES)))


def test_a_clear_feature_takes_its_category_and_an_unclear_one_lies_between():
    assert naming.identify(embedding("fire hydrant"), LANGUAGE_MODEL) == ("fire hydrant", pytest.approx(0, abs=0.01))
    assert 0.4 < naming.identify(embedding("fire hydrant", "forklift"), LANGUAGE_MODEL)[1] < 0.6


def test_what_is_known_to_be_a_thing_is_never_called_a_surface():
    assert naming.is_surface(naming.identify(embedding("carpeted floor"), LANGUAGE_MODEL)[0])
    assert not naming.is_surface(naming.identify(embedding("carpeted floor"), LANGUAGE_MODEL, thing=True)[0])


def test_kinds_of_one_thing_are_kin_and_neighbours_are_not():
    kin = naming.kinship(LANGUAGE_MODEL)
    assert kin[NAMES.index("desk lamp"), NAMES.index("floor lamp")]
    assert not kin[NAMES.index("dining chair"), NAMES.index("dining table")]
