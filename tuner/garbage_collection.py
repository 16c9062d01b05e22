"""Garbage collector settings for a process that millitune owns."""

import atexit
import gc
import os
import sys

COLLECTION_THRESHOLD = 100_000


def configure_gc() -> None:
    """Collect less often, and not at exit.

    The libraries create many long-lived objects on import. Traversing them repeatedly takes a third of a short
    command's time.
    """
    gc.set_threshold(COLLECTION_THRESHOLD)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    gc.freeze()
    if "triton" in sys.modules:
        # Triton, which torch imports for training, would report its uncollected types as leaks on standard error.
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
