import threading

import pytest
import torch

from quorum import passes


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_results_keep_their_order_and_items_are_drawn_only_a_few_ahead(threads):
    drawn, second = [], threading.Event()

    def square(n):
        assert second.wait(30) if n == 0 else not second.set()  # so the first ends after the second has begun
        return n * n

    results = passes.each(square, (drawn.append(n) or n for n in range(100)))
    assert next(results) == 0
    assert len(drawn) < 10
    assert list(results) == [n * n for n in range(1, 100)]
    assert torch.get_num_threads() == 2


def test_a_failure_reaches_the_caller_and_torch_gets_its_threads_back(threads):
    with pytest.raises(ZeroDivisionError):
        list(passes.each(lambda n: 1 / n, [2, 1, 0, 3]))
    assert torch.get_num_threads() == 2


def test_a_stack_on_disk_keeps_what_was_written_through_releases(monkeypatch):
    monkeypatch.setattr(passes, "IN_MEMORY", 0)
    grids = torch.arange(200 * 35).view(200, 5, 7).half()
    assert torch.equal(passes.stacked(grids, grids.shape, torch.float16), grids)
