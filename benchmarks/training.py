"""Seconds per training step at `--size paper`, beside the same networks on PyG's layers in float32.

millitune's networks run as they do in training: as graphs on CUDA, and reusing freed memory on a CPU. The baselines do
neither. On a CPU, a second baseline also reuses freed memory, which isolates the speedup of the layers.
"""

from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from statistics import geometric_mean, median
from time import perf_counter

import torch
from torch import Tensor, nn

from benchmarks.baseline_models import as_baseline
from benchmarks.markdown import print_speedup
from millitune import build
from pipelines.classifiers.sampling import CLOUD_SAMPLERS
from pipelines.classifiers.training.hardware import (
    has_bfloat16,
    keep_freed_memory,
    prepare_device,
    record_graphs,
    use_mixed_precision,
)
from pipelines.classifiers.training.schedules import BATCH_SIZE
from pipelines.model_settings import PAPER_MODELS

CLASS_COUNT = 49
XYZ_DEVIATIONS_METRES = (0.25, 0.2, 0.45)
"""The standard deviations of the generated clouds. They determine how many points PointNet++'s ball queries return."""
TIMED_STEPS_BY_DEVICE = {"cpu": 3, "cuda": 20}


@dataclass(frozen=True)
class StepTiming:
    model_name: str
    variant: str
    """`float32` or `bfloat16`, or `layers-only` for float32 against the baseline that reuses freed memory."""
    baseline_seconds: float
    seconds: float


def measure_networks() -> Iterator[StepTiming]:
    """Time each network in each precision that the device supports."""
    device = prepare_device()
    torch.manual_seed(0)
    shape = (1 + TIMED_STEPS_BY_DEVICE[device.type], BATCH_SIZE, CLOUD_SAMPLERS["paper"].points, 3)
    batches = (torch.randn(shape) * torch.tensor(XYZ_DEVIATIONS_METRES)).to(device)
    precisions = ("float32", "bfloat16") if has_bfloat16(device) else ("float32",)
    networks = {name: build(name, classes=CLASS_COUNT, size="paper") for name in PAPER_MODELS}
    # All baselines run first, because `keep_freed_memory` changes the allocator's thresholds permanently.
    baseline_seconds = {
        name: measure_step_seconds(as_baseline(network).to(device), batches) for name, network in networks.items()
    }
    for name, network in networks.items():
        with keep_freed_memory():
            seconds_by_precision = {}
            for precision in precisions:
                use_bfloat16 = precision == "bfloat16"
                network_copy = deepcopy(network).to(device)
                record_graphs(network_copy, batches[0], use_bfloat16)
                seconds_by_precision[precision] = measure_step_seconds(network_copy, batches, use_bfloat16)
                yield StepTiming(name, precision, baseline_seconds[name], seconds_by_precision[precision])
            if device.type == "cpu":
                layer_seconds = measure_step_seconds(as_baseline(network), batches)
                yield StepTiming(name, "layers-only", layer_seconds, seconds_by_precision["float32"])


def measure_step_seconds(network: nn.Module, batches: Tensor, use_bfloat16: bool = False) -> float:
    """Return the median time of a training step. The first batch is excluded, because it initializes kernels."""
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    labels = torch.arange(BATCH_SIZE, device=batches.device) % CLASS_COUNT
    durations = []
    for clouds in batches:
        start_time = perf_counter()
        with use_mixed_precision(clouds.device, use_bfloat16):
            logits = network(clouds)
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits.float(), labels).backward()
        optimizer.step()
        torch.get_device_module(clouds.device).synchronize()
        durations.append(perf_counter() - start_time)
    return median(durations[1:])


def main() -> None:
    speedups_by_variant = defaultdict(list)
    for timing in measure_networks():
        print_speedup(f"Training {timing.model_name}, {timing.variant}", timing.baseline_seconds, timing.seconds)
        speedups_by_variant[timing.variant].append(timing.baseline_seconds / timing.seconds)
    for variant, speedups in speedups_by_variant.items():
        print(f"Geometric mean, {variant}: {geometric_mean(speedups):.1f}×")


if __name__ == "__main__":
    main()
