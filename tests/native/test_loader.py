import pytest

from quorum import QuorumError
from quorum.native import loader


@pytest.mark.parametrize(("device_type", "remedy"), [("cpu", "compiler"), ("cuda", "nvcc.*--device cpu")])
def test_a_missing_library_says_how_to_get_it(monkeypatch, device_type, remedy):
    monkeypatch.setattr(loader, "backend_name", lambda _: "absent")
    loader.library.cache_clear()
    assert not loader.built(device_type)
    with pytest.raises(QuorumError, match=f"no {device_type} kernels.*{remedy}"):
        loader.library(device_type)


@pytest.mark.parametrize(
    ("capability", "build"), [("AVX512", "cpu_avx512"), ("AVX2", "cpu_avx2"), ("DEFAULT", "cpu"), ("SVE256", "cpu")]
)
def test_the_build_suits_the_processor(monkeypatch, capability, build):
    monkeypatch.setattr("torch.backends.cpu.get_cpu_capability", lambda: capability)
    assert loader.backend_name("cpu") == build
