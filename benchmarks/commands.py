"""Time and peak memory of whole commands, and a study beside an equivalent scikit-learn script."""

# mypy: allow-untyped-calls

import os
import random
import signal
import subprocess
import sys
from functools import partial
from time import perf_counter, sleep

import numpy as np
import optuna
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from benchmarks.harness import SCRIPT_DIRECTORY, BenchmarkContext, resolve_command
from benchmarks.markdown import format_duration, print_row, print_speedup
from benchmarks.reading import MILIPOINT_FRAME_COUNT, write_milipoint
from benchmarks.timing import measure_min_seconds, time_call
from millitune import Recognizer, Stream
from pipelines.combinations import FULL
from pipelines.config import PipelineConfig
from pipelines.core.kernels import use_threads
from pipelines.core.types import FloatArray
from pipelines.data.windows import Samples
from pipelines.inference.predict import measure_latency_ms
from studies.tuning.objectives.base import subsample_for_tuning
from tests import reference

BASELINE_WINDOWS_PER_TRIAL = 30
VALIDATION_FOLD_COUNT = 3
HISTOGRAM_BIN_COUNT = 8
COMMAND_LINES = (
    "millitune inspect",
    "tune segments",
    "tune dbscan",
    "tune kalman",
    "tune gate",
    "tune all",
    "ablate --models probe --folds 1",
    "millitune report",
    "millitune plot",
    "millitune apply",
    "millitune export {out}/model",
    "millitune predict {out}/model",
    "millitune track --pictures 0",
    # This is last, because the window that it saves would change the work of the other commands.
    "tune window",
)
LATENCY_STAGES = "static+ds+hg+km+zone+rivals"
LATENCY_FRAME_COUNT = 2000
LATENCY_WARM_UP_FRAME_COUNT = 100
INTERRUPT_COUNT = 50
INTERRUPTED_EXIT_CODE = 130
LONG_RUNNING_COMMAND_LINES = (
    "tune all --trials 9999",
    "ablate --models probe --seeds 99",
    "ablate --models temporal,dgcnn --stages none,hg --folds 1 --epochs 99",
)


def _print_usage(title: str, seconds: float, peak_megabytes: float) -> None:
    print_row(title, format_duration(seconds), f"{peak_megabytes:,.0f} MB")


def benchmark_study(context: BenchmarkContext) -> None:
    """Time `tune dbscan` on MARS against a scikit-learn script that scores the same trials."""
    context.remove_output("study")
    context.run_command("tune dbscan --trials 2 --out warm")
    measurement = context.run_command(
        f"tune dbscan {context.format_data_option('MARS')} --features x,y,z --stress none --out study --json"
    )
    storage = f"sqlite:///{context.work_directory}/study/studies.db"
    trials = optuna.load_study(study_name=measurement.parse_json()["name"], storage=storage).trials
    samples = subsample_for_tuning(context.create_workspace("MARS").partition.folds[0].training_set, FULL)
    configs = [PipelineConfig.paper().with_values(trial.params) for trial in trials]
    baseline_seconds = _estimate_script_seconds(samples, configs)
    print_speedup(f"`tune dbscan` on MARS, {len(trials)} trials", baseline_seconds, measurement.seconds)


def _estimate_script_seconds(samples: Samples, configs: list[PipelineConfig]) -> float:
    """Time the script on `BASELINE_WINDOWS_PER_TRIAL` windows per config, and extrapolate to all of `samples`."""
    rng = np.random.default_rng(0)
    encoding_seconds = 0.0
    for config in configs:
        indices = rng.integers(len(samples), size=BASELINE_WINDOWS_PER_TRIAL)
        windows = [reference.get_frames(samples.windows, index) for index in indices]
        start_time = perf_counter()
        features = [
            _compute_histograms(np.concatenate(frames)[reference.compute_keep_mask(frames, config)])
            for frames in windows
        ]
        encoding_seconds += (perf_counter() - start_time) * len(samples) / len(windows)
    training_count = len(samples) * (VALIDATION_FOLD_COUNT - 1) // VALIDATION_FOLD_COUNT
    inputs = np.resize(features, (training_count, len(features[0])))
    classifier = LinearDiscriminantAnalysis("lsqr", 0.05)
    fit_seconds = measure_min_seconds(lambda: classifier.fit(inputs, samples.labels[:training_count]))
    return encoding_seconds + VALIDATION_FOLD_COUNT * len(configs) * fit_seconds


def _compute_histograms(points: FloatArray) -> FloatArray:
    """Return the probe's features: histograms of the centred points in the three coordinate planes."""
    centred = (points - np.median(points, axis=0)).clip(-1, 1) if len(points) else points
    histograms = [
        np.histogram2d(centred[:, first_axis], centred[:, second_axis], HISTOGRAM_BIN_COUNT, [(-1, 1), (-1, 1)])[0]
        for first_axis, second_axis in ((0, 1), (0, 2), (1, 2))
    ]
    return np.sqrt(np.ravel(histograms) / max(len(points), 1))


def benchmark_commands(context: BenchmarkContext) -> None:
    """Print each command's time on the simulated data and on MMActivity, and its peak memory on MMActivity."""
    help_run = min((context.run_command("tune --help") for _ in range(3)), key=lambda run: run.seconds)
    _print_usage("`--help`", help_run.seconds, help_run.peak_megabytes)
    for name in ("kernels", "cold", "simulated", "mmactivity"):
        context.remove_output(name)
    empty_kernel_cache = {"NUMBA_CACHE_DIR": str(context.work_directory / "kernels")}
    cold_run = context.run_command("tune dbscan --out cold", environment=empty_kernel_cache)
    _print_usage("`tune dbscan`, compiling", cold_run.seconds, cold_run.peak_megabytes)

    for line in COMMAND_LINES:
        trial_option = "--trials 6" if line.startswith("tune") else ""
        context.run_command(f"{line.format(out='warm')} {trial_option} --out warm")
    data_option = context.format_data_option("MMActivity")
    for line in COMMAND_LINES:
        simulated_run = context.run_command(f"{line.format(out='simulated')} --out simulated")
        mmactivity_run = context.run_command(f"{line.format(out='mmactivity')} {data_option} --out mmactivity")
        print_row(
            f"`{line.format(out='runs')}`",
            format_duration(simulated_run.seconds),
            format_duration(mmactivity_run.seconds),
            f"{mmactivity_run.peak_megabytes:,.0f} MB",
        )


def benchmark_scaling(context: BenchmarkContext) -> None:
    """Measure commands on generated data of MiliPoint's layout, at a tenth of its size and at its full size."""
    for frame_count in (MILIPOINT_FRAME_COUNT // 10, MILIPOINT_FRAME_COUNT):
        data_name = f"milipoint-{frame_count}"
        output_name = f"{data_name}-runs"
        write_milipoint(context.work_directory / data_name, frame_count)
        context.remove_output(output_name)
        for line in ("millitune inspect", "tune dbscan", "ablate --models probe --folds 1"):
            run = context.run_command(f"{line} --data {data_name} --stride 1 --out {output_name}")
            _print_usage(f"`{line}`, {frame_count:,} frames", run.seconds, run.peak_megabytes)
        script = SCRIPT_DIRECTORY / "preprocess_all_windows.py"
        run = context.run_process([sys.executable, script, data_name, output_name])
        _print_usage(f"Every window, {frame_count:,} frames", float(run.stdout), run.peak_megabytes)


def benchmark_latency(context: BenchmarkContext) -> None:
    """Print the median and 99th percentile of `Stream.push` and then of `live.push`, in ms on one thread."""
    for dataset_name in ("MARS", "MMActivity"):
        options = f"{context.format_data_option(dataset_name)} --out live"
        context.run_command(f"ablate --models temporal --stages {LATENCY_STAGES} --epochs 1 --folds 1 {options}")
        context.run_command(f"millitune export live/{dataset_name} {options}")
        recognizer = Recognizer.load(context.work_directory / "live" / dataset_name)
        dataset = context.load_dataset(dataset_name)
        stream = Stream(recognizer.pipeline.config, recognizer.window, LATENCY_STAGES, dataset.channels)
        offsets = dataset.offsets[: LATENCY_FRAME_COUNT + 1]
        frames = np.split(dataset.points[: offsets[-1]], offsets[1:-1])
        with use_threads(1):
            stream_ms = [1000 * time_call(partial(stream.push, frame))[0] for frame in frames]
            live_ms = measure_latency_ms(recognizer, dataset, LATENCY_FRAME_COUNT)
        stream_percentiles = np.percentile(stream_ms[LATENCY_WARM_UP_FRAME_COUNT:], [50, 99])
        latencies = (*stream_percentiles, live_ms["median"], live_ms["p99"])
        print_row(dataset_name, *(f"{milliseconds:.2f}" for milliseconds in latencies))


def benchmark_interrupts(context: BenchmarkContext) -> None:
    """Send SIGINT after random delays, on one thread and on all, and time how long the commands take to exit."""
    rng = random.Random(0)
    exit_durations = []
    for index in range(INTERRUPT_COUNT):
        line = LONG_RUNNING_COMMAND_LINES[index % len(LONG_RUNNING_COMMAND_LINES)]
        line += f" --seed {100 * index} --out interrupts"
        thread_count = os.cpu_count() if index % 2 else 1
        with subprocess.Popen(
            resolve_command(line),
            cwd=context.work_directory,
            env=os.environ | {"MILLITUNE_THREADS": str(thread_count)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            sleep(rng.uniform(0.2, 6))
            process.send_signal(signal.SIGINT)
            seconds, (_, stderr) = time_call(process.communicate)
        exit_durations.append(seconds)
        if process.returncode != INTERRUPTED_EXIT_CODE or "Traceback" in stderr:
            print(f"`{line}` exited with status {process.returncode}: {stderr}")
    print(f"The slowest of {len(exit_durations)} commands exited after {format_duration(max(exit_durations))}.")
