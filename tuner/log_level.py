"""Optuna's log level, which belongs to the calling program."""

from collections.abc import Iterator
from contextlib import contextmanager

import optuna


@contextmanager
def suppress_info_logs() -> Iterator[None]:
    """Hide Optuna's INFO messages within the block, and restore its log level afterwards."""
    previous_level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(previous_level, optuna.logging.WARNING))
    try:
        yield
    finally:
        optuna.logging.set_verbosity(previous_level)
