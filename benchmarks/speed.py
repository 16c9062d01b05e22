"""Time each feature beside its baseline: python -m benchmarks.speed DATA [PART ...]"""

from benchmarks import commands, kernels, reading, tuning
from benchmarks.harness import BenchmarkContext, BenchmarkPart, run_parts


def benchmark_training(context: BenchmarkContext) -> None:
    # Only this part needs torch and PyG, which are slow to import.
    from benchmarks import training

    training.main()


PARTS: dict[str, BenchmarkPart] = {
    "pipeline": kernels.benchmark_pipeline,
    "dbscan": kernels.benchmark_dbscan,
    "kalman": kernels.benchmark_kalman,
    "reading": reading.benchmark_reading,
    "study": commands.benchmark_study,
    "commands": commands.benchmark_commands,
    "scaling": commands.benchmark_scaling,
    "latency": commands.benchmark_latency,
    "training": benchmark_training,
    "interrupts": commands.benchmark_interrupts,
    "pruning": tuning.benchmark_pruning,
}

if __name__ == "__main__":
    run_parts(PARTS, __doc__)
