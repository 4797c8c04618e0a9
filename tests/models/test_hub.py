import pytest

from quorum.errors import QuorumError
from quorum.models import hub


def unreachable(*_, **__):
    raise ConnectionError


def test_a_missing_model_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    with pytest.raises(QuorumError, match="quorum weights fetch dinov2-small"):
        hub.fetch(hub.STRUCTURE_MODEL, hub.STRUCTURE_WEIGHTS)


def test_a_cached_model_needs_no_network(monkeypatch):
    path = hub.fetch(hub.STRUCTURE_MODEL, hub.STRUCTURE_WEIGHTS)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    assert hub.fetch(hub.STRUCTURE_MODEL, hub.STRUCTURE_WEIGHTS) == path


def test_a_damaged_checkpoint_is_named(tmp_path):
    (tmp_path / "broken.safetensors").write_bytes(b"half a download")
    with pytest.raises(QuorumError, match=r"broken\.safetensors is damaged"):
        hub.read_weights(tmp_path / "broken.safetensors")
