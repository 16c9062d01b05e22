"""Progress and remaining time, on standard error. Silent unless the `millitune` logger is enabled for INFO."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from tuner.errors import TunerError

log = logging.getLogger("millitune")

POLL_INTERVAL_SECONDS = 1.0
LOG_INTERVAL_SECONDS = 10.0


def format_duration(seconds: float) -> str:
    """Round an estimate to a readable precision."""
    if seconds < 90:
        return f"{max(5, 5 * round(seconds / 5))} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"


@contextmanager
def monitor_progress(label: str, total: int, count_finished: Callable[[], int]) -> Iterator[None]:
    """Show a progress bar on a terminal, or else log a line periodically.

    `count_finished` is polled, so the work of other processes counts too.
    """
    if not log.isEnabledFor(logging.INFO):
        yield
        return
    bar = _create_progress_bar()
    start_time = time.monotonic()
    initial_count = count_finished()
    task = bar.add_task(label, total=total, completed=initial_count, remaining="")
    stop_event = threading.Event()

    def poll_progress() -> None:
        count = initial_count
        last_log_time = start_time
        while not stop_event.wait(POLL_INTERVAL_SECONDS):
            with suppress(TunerError):
                count = count_finished()
            now = time.monotonic()
            remaining = _format_remaining_time(now - start_time, count - initial_count, max(total - count, 0))
            bar.update(task, completed=count, remaining=remaining, refresh=True)
            if bar.disable and now - last_log_time > LOG_INTERVAL_SECONDS:
                log.info("%s: %d of %d %s", label, count, total, remaining)
                last_log_time = now

    if bar.disable:
        log.info("%s: %d of %d", label, initial_count, total)
    thread = threading.Thread(target=poll_progress, daemon=True)
    with bar:
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()


def _create_progress_bar() -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(20),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[remaining]}"),
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,
        disable=not sys.stderr.isatty(),
    )


def _format_remaining_time(elapsed_seconds: float, finished_count: int, remaining_count: int) -> str:
    if finished_count <= 0:
        return ""
    return f"(about {timedelta(seconds=round(elapsed_seconds / finished_count * remaining_count))} left)"
