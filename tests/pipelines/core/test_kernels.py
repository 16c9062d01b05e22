import os

import pytest

from pipelines.core.kernels import THREADS_VARIABLE, get_thread_count, map_in_threads, use_threads


@pytest.mark.parametrize("thread_count", [1, 3])
def test_map_in_threads_preserves_order(thread_count):
    with use_threads(thread_count):
        assert list(map_in_threads(str, range(50))) == [str(number) for number in range(50)]


def test_map_in_threads_bounds_pending_work():
    started_items = []
    with use_threads(2):
        results = map_in_threads(started_items.append, range(100))
        next(results)
        results.close()
    assert len(started_items) <= 2 * 2 + 1


def test_use_threads_restores_unset_variable(monkeypatch):
    monkeypatch.delenv(THREADS_VARIABLE, raising=False)
    with use_threads(7):
        assert get_thread_count() == 7
    assert THREADS_VARIABLE not in os.environ
