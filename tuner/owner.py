"""The process that runs a trial, and whether it is still alive."""

import os
import socket
import time
from typing import TypedDict

import psutil

HEARTBEAT_INTERVAL_SECONDS = 10.0
HEARTBEAT_TIMEOUT_SECONDS = 60.0
# The operating system reports start times against a clock that can be adjusted.
START_TIME_TOLERANCE_SECONDS = 5.0


class TrialOwner(TypedDict):
    """The stored `owner` attribute of a trial. Times are Unix timestamps."""

    host: str
    pid: int
    started: float
    heartbeat: float


def describe_current_process() -> TrialOwner:
    return TrialOwner(
        host=socket.gethostname(), pid=os.getpid(), started=psutil.Process().create_time(), heartbeat=time.time()
    )


def is_alive(owner: TrialOwner | None) -> bool:
    """Look up a process on this host. A process on another host is judged by its heartbeat alone."""
    if owner is None or time.time() - owner["heartbeat"] > HEARTBEAT_TIMEOUT_SECONDS:
        return False
    if owner["host"] != socket.gethostname():
        return True
    try:
        process = psutil.Process(owner["pid"])
        # The pid may have been reused.
        is_same_process = abs(process.create_time() - owner["started"]) < START_TIME_TOLERANCE_SECONDS
        return bool(is_same_process and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
