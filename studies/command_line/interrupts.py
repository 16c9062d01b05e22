"""Ctrl-C for the command line: the process exits immediately.

A KeyboardInterrupt waits for the running kernel, and can be lost inside it. Every store is crash-safe, so a thread that
receives the signal simply exits the process.
"""

import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from pipelines.core.files import remove_temporary_files

INTERRUPTED_EXIT_CODE = 130
SHOW_CURSOR_AND_CLEAR_LINE = "\x1b[?25h\r\x1b[K"

_interrupt_callback: Callable[[], None] | None = None


def set_interrupt_callback(callback: Callable[[], None] | None) -> None:
    """Set the function that runs on Ctrl-C, before the process exits."""
    global _interrupt_callback
    _interrupt_callback = callback


@contextmanager
def exit_on_interrupt() -> Iterator[None]:
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    threading.Thread(target=_wait_for_sigint, args=(receiver,), daemon=True).start()
    previous_descriptor = signal.set_wakeup_fd(sender.fileno())
    previous_handler = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        signal.set_wakeup_fd(previous_descriptor)
        sender.close()


def _wait_for_sigint(receiver: socket.socket) -> None:
    with receiver:
        while signal_numbers := receiver.recv(1):
            if signal_numbers[0] == signal.SIGINT:
                _exit_process()


def _exit_process() -> None:
    # A progress bar may have redirected both streams.
    sys.stdout = sys.__stdout__
    sys.stderr = sys.__stderr__
    with suppress(Exception):
        if sys.stderr and sys.stderr.isatty():
            print(SHOW_CURSOR_AND_CLEAR_LINE, end="", file=sys.stderr, flush=True)
        if _interrupt_callback:
            _interrupt_callback()
        print(end="", flush=True)
    remove_temporary_files()
    os._exit(INTERRUPTED_EXIT_CODE)
