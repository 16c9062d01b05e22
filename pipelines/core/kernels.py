"""Compilation of Numba kernels, and the thread pool that runs them.

Kernels are serial and release the GIL, because Numba's parallel mode is unsafe in a process that also uses torch.
"""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import cast

import numba
from numba.core import event

THREADS_VARIABLE = "MILLITUNE_THREADS"

get_thread_time = time.perf_counter if sys.platform == "win32" else time.thread_time
"""Return this thread's CPU seconds. Windows resolves those only to 16 ms, so wall time is used there."""


def kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile `function` with Numba on its first call, and cache the machine code on disk."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    # Without a writable cache directory, every process compiles again.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)


def get_thread_count() -> int:
    """Return MILLITUNE_THREADS, or else the number of cores available to this process."""
    value = os.environ.get(THREADS_VARIABLE)
    return max(1, _count_available_cores() if value is None else int(value))


@contextmanager
def use_threads(count: int) -> Iterator[None]:
    """Set the thread count of this process, and of the processes that it starts, within the block."""
    previous_value = os.environ.get(THREADS_VARIABLE)
    os.environ[THREADS_VARIABLE] = str(count)
    try:
        yield
    finally:
        if previous_value is None:
            os.environ.pop(THREADS_VARIABLE, None)
        else:
            os.environ[THREADS_VARIABLE] = previous_value


@cache
def _count_available_cores() -> int:
    # Unlike os.process_cpu_count, joblib respects a container's CPU quota.
    from joblib import cpu_count

    return int(cpu_count())


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Yield `function(item)` in order. At most two results per thread are buffered, which bounds the memory."""
    thread_count = min(get_thread_count(), len(items))
    if thread_count <= 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(thread_count) as executor:
        yield from executor.map(function, items, buffersize=2 * thread_count)


@cache
def _log_compilation_once() -> None:
    logging.getLogger("millitune").info("Compiling kernels for this CPU. Each is compiled once and then cached.")


class _CompileListener(event.Listener):
    def on_start(self, _: event.Event) -> None:
        _log_compilation_once()

    def on_end(self, _: event.Event) -> None:
        pass


event.register("numba:compile", _CompileListener())
