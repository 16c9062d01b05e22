"""Timing of calls within this process."""

from collections.abc import Callable
from time import perf_counter


def measure_min_seconds(
    function: Callable[[], object], repeat_count: int = 3, clock: Callable[[], float] = perf_counter
) -> float:
    """Return the shortest of `repeat_count` calls. The minimum excludes the first call's loading of kernels."""
    durations = []
    for _ in range(repeat_count):
        start_time = clock()
        function()
        durations.append(clock() - start_time)
    return min(durations)


def time_call[Value](function: Callable[[], Value]) -> tuple[float, Value]:
    """Return the seconds that one call takes, and its value."""
    start_time = perf_counter()
    value = function()
    return perf_counter() - start_time, value
