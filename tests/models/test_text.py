import pytest
import torch

from quorum.errors import QuorumError
from quorum.models import TextEncoder, hub
from quorum.models.text import BATCH, cache_folder


@pytest.fixture(scope="module")
def encoder():
    return TextEncoder()


@pytest.fixture
def counting(monkeypatch, tmp_path):
    """An encoder with an empty cache, whose `calls` lists what it really had to encode."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    encoder = TextEncoder()
    encoder.calls = []
    encoder.encode = lambda texts: encoder.calls.append(texts) or torch.full((len(texts), 768), float(len(texts[0])))
    return encoder


def test_embeddings_match_open_clip(encoder):
    model = pytest.importorskip("open_clip.model")
    config = {"context_length": 64, "vocab_size": 256000, "width": 768, "heads": 12, "no_causal_mask": True}
    config |= {"proj_bias": True, "pool_type": "last", "norm_kwargs": {"eps": 1e-6}}
    with torch.device("meta"):
        tower = model._build_text_tower(768, config | {"act_kwargs": {"approximate": "tanh"}})
    tower.load_state_dict(hub.read_weights(hub.fetch(hub.LANGUAGE_MODEL, hub.LANGUAGE_WEIGHTS), "text."), assign=True)
    texts = ["a photo of a chair", "ein rotes Buch, 键盘"]
    with torch.no_grad():
        expected = torch.nn.functional.normalize(tower.eval()(encoder.tokenize(texts)))
    torch.testing.assert_close(encoder.encode(texts), expected, atol=1e-5, rtol=0)


def test_case_and_punctuation_are_dropped_and_ids_padded(encoder):
    assert encoder.tokenize([" A_Chair! "]).tolist() == [[235250, 9205, 1] + 61 * [0]]


def test_a_large_batch_agrees_with_a_single_text(encoder):
    batch = encoder.encode([f"{count} chairs" for count in range(BATCH + 1)])
    assert batch[-1] @ encoder.encode([f"{BATCH} chairs"])[0] > 0.999
    assert encoder.encode([]).shape == (0, 768)


def test_text_beyond_the_context_is_refused(encoder):
    with pytest.raises(QuorumError, match="too long"):
        encoder.encode(["chair " * 70])


def test_each_vocabulary_is_encoded_once(counting):
    results = [counting.encode_cached(texts) for texts in (["dog"], ["horse"], ["dog"])]
    assert counting.calls == [["dog"], ["horse"]]
    assert [int(result[0, 0]) for result in results] == [3, 5, 3]


def test_a_damaged_cache_entry_is_replaced(counting):
    expected = counting.encode_cached(["dog"])
    (entry,) = cache_folder().iterdir()
    entry.write_bytes(entry.read_bytes()[:50])
    assert all(torch.equal(counting.encode_cached(["dog"]), expected) for _ in range(2))
    assert len(counting.calls) == 2


def test_an_unwritable_cache_is_no_error(counting):
    cache_folder().parent.write_text("a file in the way")
    assert counting.encode_cached(["dog"]).shape == (1, 768)
