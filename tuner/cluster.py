"""Running a task on every worker of a Dask cluster."""

import logging
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from tuner.cancellation import TaskCancelled, client_check
from tuner.errors import TunerError

CONNECT_TIMEOUT_SECONDS = 10


def run_on_cluster(task: Callable[[int], None], address: str) -> None:
    """Call `task(worker_index)` once on each worker of the scheduler at `address`, and wait for all of them."""
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError:
        raise TunerError("`scheduler` needs the cluster extra: pip install '.[cluster]'") from None
    # Dask logs a traceback for each failure that is reported below in one line.
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except OSError, ValueError:
        raise TunerError(f"no Dask scheduler responds at {address}: start one with `dask scheduler`") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_SECONDS)
        except TimeoutError:
            raise TunerError(f"the Dask scheduler at {address} has no worker: start one with `dask worker`") from None
        futures = [
            client.submit(_run_task, task, index, client.id, pure=False, workers=[worker], allow_other_workers=True)
            for index, worker in enumerate(client.nthreads())
        ]
        try:
            for future in as_completed(futures, loop=client.loop):
                future.result()
        except KilledWorker:
            raise TunerError("several Dask workers died, possibly out of memory: see their logs") from None
        except CancelledError:
            raise TunerError(f"lost the Dask scheduler at {address}: run the command again to resume") from None


def _run_task(task: Callable[[int], None], worker_index: int, client_id: str) -> None:
    from distributed import get_client

    # Dask cannot stop a running task, so the task polls for its client.
    with suppress(TaskCancelled), client_check.set(lambda: get_client().run_on_scheduler(_is_connected, client_id)):
        task(worker_index)


def _is_connected(client_id: str, dask_scheduler: Any) -> bool:
    # Dask evaluates these annotations, so they cannot name a class that is imported lazily.
    return client_id in dask_scheduler.clients
