"""Cooperative cancellation of a worker whose client has disconnected."""

from collections.abc import Callable
from contextvars import ContextVar

client_check: ContextVar[Callable[[], bool]] = ContextVar("client_check", default=lambda: True)
"""Returns whether the client that submitted the current task is still connected."""


class TaskCancelled(BaseException):
    """The client has disconnected. It is no `Exception`, so that it is not recorded as a failed trial."""


def raise_if_cancelled() -> None:
    if not client_check.get()():
        raise TaskCancelled
