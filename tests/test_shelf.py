from pathlib import Path

import pytest
import torch

from quorum import shelf


def resident_bytes():
    return 4096 * int(Path("/proc/self/statm").read_text().split()[1])


def test_tensors_come_back_equal_across_files_and_after_their_shelf_is_gone(monkeypatch):
    monkeypatch.setattr(shelf, "BLOCK", 4096)
    torch.manual_seed(0)
    kinds = [torch.float16, torch.uint8, torch.float64, torch.bool, torch.bfloat16]
    tensors = [(9 * torch.rand(n, 3, 37)).to(kind).mT for n, kind in zip([1, 0, 20, 3, 7], kinds, strict=True)]
    store = shelf.Shelf()
    kept = [store.put(tensor) for tensor in tensors]
    del store
    shelf.release()
    assert all(a.dtype == b.dtype and torch.equal(a, b) for a, b in zip(kept, tensors, strict=True))


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux")
def test_what_was_read_leaves_memory_on_release(tmp_path):
    with shelf.scratch_in(tmp_path):
        kept = shelf.Shelf().put(torch.ones(25_000_000))
    assert kept.min() == 1
    before = resident_bytes()
    shelf.release()
    assert before - resident_bytes() > 0.9 * kept.nbytes
    assert not list(tmp_path.iterdir())
