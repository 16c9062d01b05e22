"""Running one task in this process, in several, or on a Dask cluster.

The task is a loop over a shared trial queue, so a worker that dies loses nothing: another reclaims its trial.
"""

import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from urllib.parse import urlsplit

from tuner.cluster import run_on_cluster
from tuner.errors import TunerError
from tuner.garbage_collection import configure_gc

type WorkerTask = Callable[[int], None]
"""Takes the worker's index."""

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


def run_workers(
    task: WorkerTask, job_count: int, scheduler: str | None, environment: Mapping[str, str], database_url: str = ""
) -> None:
    """Run `task` on a Dask cluster if `scheduler` is given, else in `job_count` processes with `environment` set."""
    if scheduler is not None:
        host = urlsplit(f"//{scheduler.split('://')[-1]}").hostname
        if database_url.startswith("sqlite") and host not in LOOPBACK_HOSTS:
            raise TunerError(
                f"`scheduler` {scheduler} is remote, and hosts cannot share SQLite: use a PostgreSQL `storage`"
            )
        run_on_cluster(task, scheduler)
    elif job_count == 1:
        task(0)
    else:
        _run_in_processes(task, job_count, dict(environment))


def _run_in_processes(task: WorkerTask, job_count: int, environment: dict[str, str]) -> None:
    # Forking after torch or a thread pool has run can hang the child.
    context = multiprocessing.get_context("spawn")
    pickled_task = pickle.dumps(task)
    processes = {}
    try:
        for index in range(job_count):
            connection, child_connection = context.Pipe()
            processes[connection] = context.Process(target=_run_child, args=(child_connection, index, environment))
            with _block_sigint():
                processes[connection].start()
            child_connection.close()
        for connection in processes:
            connection.send_bytes(pickled_task)
        _wait_for_children(list(processes))
    except EOFError, ConnectionError:
        raise TunerError(
            f"one of {job_count} worker processes died, possibly out of memory: run the command again with fewer `jobs`"
        ) from None
    finally:
        for connection, process in processes.items():
            connection.close()
            if process.pid:
                process.kill()
                process.join()


def _wait_for_children(connections: list[Connection]) -> None:
    """Wait until every child has finished, and re-raise the first error that one sends."""
    while connections:
        ready = wait(connections)
        connection = next(connection for connection in connections if connection in ready)
        connections.remove(connection)
        if error := connection.recv():
            raise error


@contextmanager
def _block_sigint() -> Iterator[None]:
    """Block SIGINT. A child inherits the mask, and so prints no traceback on Ctrl-C during its start-up."""
    if not hasattr(signal, "pthread_sigmask"):  # Windows
        yield
        return
    from multiprocessing.resource_tracker import ensure_running

    # Starting the resource tracker resets the mask, so it must start first.
    ensure_running()
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _run_child(connection: Connection, worker_index: int, environment: dict[str, str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.update(environment)
    configure_gc()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        pickled_task = connection.recv_bytes()
        try:
            pickle.loads(pickled_task)(worker_index)
        except Exception as error:
            connection.send(error)
        else:
            connection.send(None)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(0)
