"""Device selection, mixed precision, CUDA graphs and allocator settings for the networks."""

import ctypes
import gc
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from pipelines.core.kernels import get_thread_count

GRAPH_CAPTURE_WARNINGS = "The AccumulateGrad node's stream|Attempting to run cuBLAS|The CUDA Graph is empty"
"""torch emits these about the side stream and the backward graph that `make_graphed_callables` itself creates."""

# Parameter numbers of glibc's `mallopt`, from malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_MMAP_MAX = -4


def prepare_device() -> torch.device:
    """Set torch's thread count, and return the current CUDA device, or the CPU if there is none."""
    torch.set_num_threads(get_thread_count())
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


@contextmanager
def keep_freed_memory() -> Iterator[None]:
    """Stop glibc from returning freed memory to the system.

    By default it unmaps large tensors, and the page faults of the next step can cost more than the arithmetic.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        # `mallopt` disables glibc's dynamic thresholds for good, so set the upper limits that they would reach.
        libc.mallopt(M_MMAP_MAX, 2**16)
        libc.mallopt(M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(M_TRIM_THRESHOLD, 2**26)
        libc.malloc_trim(0)


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` multiplies bfloat16 natively. Emulation is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16", False))


def use_mixed_precision(device: torch.device, enabled: bool) -> torch.autocast:
    # CUDA graphs do not support autocast's weight cache, and no weight is used twice in a pass.
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled, cache_enabled=False)


def record_graphs(network: nn.Module, batch: Tensor, bfloat16: bool) -> None:
    """Capture training passes as CUDA graphs, because these small kernels are bound by launch overhead.

    This applies to a CUDA `batch` and a network with `get_static_module()`, which returns the submodule that takes the
    batch and whose tensor shapes do not depend on the data.
    """
    get_static_module = getattr(network, "get_static_module", None)
    if not batch.is_cuda or get_static_module is None:
        return
    warnings.filterwarnings("ignore", GRAPH_CAPTURE_WARNINGS)
    # Freeing an earlier network's graphs during the capture would invalidate it.
    gc.collect()
    with use_mixed_precision(batch.device, bfloat16):
        torch.cuda.make_graphed_callables(get_static_module().train(), (batch.clone(),))
